"""The command as its own process. The test of learning takes the fully optimised path."""

import os
import random
import signal
import subprocess
import sys
import time

from crl_lab import load_results

CRL = [sys.executable, "-m", "crl_lab"]
TRAIN = [*CRL, "train", "minigrid-expansion", "--scale", "smoke", "--seeds", "2"]
TRAIN += ["--set", "steps_per_task=8000", "learner.learning_rate=0.01", "--checkpoint-seconds", "0", "--out"]
# Only a CPU promises the same bytes.
ON_CPU = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "true"}


def start(folder):
    return subprocess.Popen([*TRAIN, folder], env=os.environ | ON_CPU, stderr=subprocess.PIPE, text=True)


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def test_a_killed_run_ends_with_the_same_bytes_as_an_unbroken_one(tmp_path):
    # A background job ignores Ctrl-C, and would pass that on to the runs.
    signal.signal(signal.SIGINT, signal.default_int_handler)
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


def test_aacl_learns_minigrid_and_keeps_it(tmp_path):
    options = [
        "steps_per_task=160000",
        "learner.learning_rate=2e-3",
        "tasks.1.steps=16000",
        "tasks.2.steps=64000",
    ]
    subprocess.run([*CRL, "train", "minigrid-contraction", "--out", tmp_path, "--set", *options], check=True)
    untrained, after_first, _, final = load_results(tmp_path).matrix[0]
    assert untrained.max() < 0.3
    assert after_first[0] > 0.9
    assert final.min() > 0.9


def test_a_full_disk_gets_a_short_error(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")  # Its files would be cut short too.
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    done = subprocess.run(
        ["sh", "-c", 'ulimit -f 20; exec "$@"', "sh", *TRAIN, tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "cannot write to" in done.stderr
    assert "Traceback" not in done.stderr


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
