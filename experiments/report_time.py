"""How long `crl report` takes on 1,000 runs: a figure of docs/reference/performance.md.

It trains one run, and copies its logs as if they were 10 seeds of each of 100 learning rates.
"""

import json
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import crl_lab

RATES, SEEDS = np.geomspace(1e-5, 1e-2, 100).round(8).tolist(), range(10)


def copy_logs(source: Path, folder: Path) -> None:
    """Write the 1,000 runs. They differ only in their seeds and their learning rates."""
    record, summary = (json.loads((source / f"{name}.json").read_text()) for name in ("run", "summary"))
    del summary["log_digests"]
    logs = {path.name: pd.read_csv(path) for path in source.glob("*.csv")}
    for rate, seed in product(RATES, SEEDS):
        (run := folder / str(rate) / f"seed-{seed}").mkdir(parents=True)
        record["changes"]["learner.learning_rate"] = record["config"]["learner"]["learning_rate"] = rate
        record["config"]["first_seed"] = seed
        for name, contents in {"run": record, "summary": summary}.items():
            (run / f"{name}.json").write_text(json.dumps(contents | {"seeds": [seed]}))
        for name, log in logs.items():
            log.assign(seed=seed).to_csv(run / name, index=False)


def main(folder: Path) -> None:
    crl_lab.train("minigrid-complete", folder / "source", learner="ppo", method="ft")
    copy_logs(folder / "source", folder / "runs")
    began = time.perf_counter()
    command = [sys.executable, "-m", "crl_lab", "report", f"{folder}/runs", "--out", f"{folder}/report"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - began
    reported = pd.read_csv(folder / "report/seeds.csv").query("metric == 'continual_return'")
    print(f"crl report took {seconds:.0f} s on {len(reported):,} runs.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
