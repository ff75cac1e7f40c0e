"""The command as its own process, on the fully optimised path."""

import os
import random
import signal
import subprocess
import sys
import time

CRL = [sys.executable, "-m", "crl_lab"]
TRAIN = [*CRL, "train", "minigrid-expansion", "--scale", "smoke", "--seeds", "2"]
TRAIN += ["--set", "steps_per_task=8000", "learner.learning_rate=0.01", "--checkpoint-seconds", "0", "--out"]
# Only a CPU promises the same bytes.
ON_CPU = {"JAX_PLATFORMS": "cpu"}


def start(folder):
    return subprocess.Popen([*TRAIN, folder], env=os.environ | ON_CPU, stderr=subprocess.PIPE, text=True)


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def test_a_killed_run_ends_with_the_same_bytes_as_an_unbroken_one(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    with start(whole) as process:
        assert process.wait() == 0, process.stderr.read()

    def saved(step):
        return any(path.name.isdecimal() and int(path.name) >= step for path in broken.glob("checkpoints/*"))

    generator = random.Random(0)
    moments = [
        (signal.SIGKILL, lambda: saved(1600) and any(broken.glob("checkpoints/*partial*")), 0),
        (signal.SIGKILL, lambda: saved(8000), generator.uniform(0, 0.3)),
        (signal.SIGINT, lambda: saved(14_400), generator.uniform(0, 0.1)),
    ]
    for stop, condition, delay in moments:
        with start(broken) as process:
            wait_for(process, condition)
            time.sleep(delay)
            process.send_signal(stop)
            errors = process.communicate()[1]
        assert process.returncode == (130 if stop == signal.SIGINT else -stop), errors
    assert "again to resume" in errors
    assert "Traceback" not in errors
    with start(broken) as process:
        errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert "Resuming" in errors
    assert "steps/s" in errors
    for name in ("evaluations.csv", "training.csv", "summary.json"):
        assert (broken / name).read_bytes() == (whole / name).read_bytes()


def test_help_imports_nothing_heavy():
    for arguments in (["--help"], ["train", "--help"]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", *CRL[1:], *arguments], capture_output=True, text=True
        )
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0
        assert "usage: crl" in done.stdout
        assert "crl_lab.cli" in imported
        assert not imported & {"jax", "numpy", "pydantic"}
