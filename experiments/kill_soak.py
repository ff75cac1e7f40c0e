"""Kill training with SIGKILL at random moments, and check that it ends with an unbroken run's bytes.

Only a CPU promises that, so beside an accelerator set JAX_PLATFORMS=cpu.
"""

import argparse
import math
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import crl_lab
from crl_lab.config.plugins import loaded_plugins
from crl_lab.storage.arrays import load_arrays
from crl_lab.storage.checkpoints import Checkpoints

LEARNERS: dict[str, dict[str, Any]] = {
    "impala": {"preset": "minigrid-expansion", "method": "online-ewc"},
    "dqn": {"env": "flatland", "method": "dqn-ewc", "tasks": [{"env": {"map": "pathfinding"}}] * 3},
}
_CHUNK = 320


class Kills(NamedTuple):
    total: int
    in_a_save: int


def settings(run: dict[str, Any], kills: int) -> dict[str, Any]:
    """Long enough for a few checkpoints between kills."""
    evaluation = {"interval": _CHUNK, "tasks": []}
    steps = _CHUNK * (kills + 2)
    return run | {
        "scale": "smoke",
        "seeds": 2,
        "steps_per_task": steps,
        "evaluation": evaluation,
    }


def kill_and_resume(whole: Path, out: Path, kills: int, seed: int) -> Kills:
    """Train the run `whole` again in `out`. Kills take turns: in a save, between saves, in start-up."""
    command = [sys.executable, "-m", "crl_lab", "train", str(whole / "config.yaml"), "--out", str(out)]
    command += ["--checkpoint-seconds", "0", *(f"--plugin={plugin}" for plugin in loaded_plugins())]
    checkpoints, rng, in_a_save = Checkpoints(out / "checkpoints"), random.Random(seed), 0
    last_step = crl_lab.load_results(whole).boundaries[-1]

    def newest() -> int:
        return max(checkpoints.steps(), default=-1)

    def saving() -> bool:
        return any(checkpoints.path.glob("*.partial*"))

    def frozen_in_a_save(process: subprocess.Popen[bytes]) -> bool:
        """On a busy machine, a save can end between seeing it and the kill."""
        if not saving():
            return False
        time.sleep(rng.uniform(0, 0.01))
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.05)
        if not (caught := saving()):
            process.send_signal(signal.SIGCONT)
        return caught

    steps, start_up = sorted(rng.sample(range(0, last_step - 4 * _CHUNK, _CHUNK), kills)), 0.0
    for number, step in enumerate(steps):
        at_a_save, in_start_up, step = number % 3 == 0, number % 3 == 2, max(step, newest() + 1)
        began = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            deadline = began + rng.uniform(0, start_up) if in_start_up else math.inf
            while process.poll() is None and time.monotonic() < deadline:
                if newest() >= step and (not at_a_save or frozen_in_a_save(process)):
                    break
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.15))
            process.kill()
        start_up = time.monotonic() - began  # Most of a process's life here.
        if process.returncode != -signal.SIGKILL:
            raise RuntimeError(f"the run ended with status {process.returncode} before kill {number + 1}")
        in_a_save += saving()
    subprocess.run(command, check=True, capture_output=True)
    return Kills(kills, in_a_save)


def differing_files(whole: Path, broken: Path) -> list[str]:
    """Among the logs, the summary and the last checkpoint's arrays."""

    def contents(run: Path) -> dict[str, bytes]:
        last = run / "checkpoints" / str(Checkpoints(run / "checkpoints").steps()[-1])
        files = {path.name: path.read_bytes() for path in [*run.glob("*.csv"), run / "summary.json"]}
        return files | {name: array.tobytes() for name, array in load_arrays(last).items()}

    found = contents(broken)
    return [name for name, expected in contents(whole).items() if found.get(name) != expected]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=25, help="for each learner")
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for learner, run in LEARNERS.items():
            whole, broken = Path(folder, learner), Path(folder, f"{learner}-killed")
            crl_lab.train(settings(run, arguments.kills), whole, progress=False)
            kills = kill_and_resume(whole, broken, arguments.kills, arguments.seed)
            if differing := differing_files(whole, broken):
                sys.exit(f"{learner}: these differ from the unbroken run's: {', '.join(differing)}")
            print(
                f"{learner}: the same bytes after {kills.total} kills, {kills.in_a_save} in a save",
                flush=True,
            )


if __name__ == "__main__":
    main()
