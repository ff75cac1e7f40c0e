"""Signals, failed saves and damaged checkpoints."""

import errno
import json
import shutil
import signal
import time
from contextlib import suppress

import pytest

from crl_lab import CrlError, load_run, train
from crl_lab.signals import Stopped, postponing_stops, raising_stopped
from crl_lab.storage import checkpoints
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.storage.logs import Logs
from crl_lab.training import saving
from helpers import files_of

SETTINGS = {"preset": "minigrid-expansion", "method": "toy", "scale": "smoke", "tasks": [{}, {}]}
RESULTS = ("evaluations.csv", "training.csv", "summary.json")


@pytest.fixture(scope="module")
def whole(toy, tmp_path_factory):
    return train(SETTINGS, tmp_path_factory.mktemp("whole"), progress=False).path


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A background job ignores it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def same_results(run, other):
    return all((run / name).read_bytes() == (other / name).read_bytes() for name in RESULTS)


def test_signals_save_and_a_failed_save_keeps_the_last_good_one(whole, crl, tmp_path, monkeypatch):
    command, saved = (
        ["train", whole / "config.yaml", "--out", "run"],
        Checkpoints(tmp_path / "run/checkpoints"),
    )
    log, save = Logs.training, checkpoints.save_arrays

    def signal_within_each_task(logs, step, *rest):
        if number := {800: signal.SIGINT, 2400: signal.SIGTERM}.get(step):
            signal.raise_signal(number)
        log(logs, step, *rest)

    def fill_the_disk(folder, *rest):
        save(folder, *rest)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Logs, "training", signal_within_each_task)
        for expected, step in ((130, 800), (143, 2400)):
            status, _, errors = crl(*command)
            assert (status, saved.steps()[-1]) == (expected, step)
            assert f"Saved at step {step:,}." in errors
            assert "Run the same command again to resume" in errors
        patch.setattr(checkpoints, "save_arrays", fill_the_disk)
        status, _, errors = crl(*command)
    assert status == 1
    assert "No space left on device" in errors
    assert not (tmp_path / "run/summary.json").exists()
    assert saved.newest_intact(pytest.fail)[0] == 2400
    assert crl(*command)[0] == 0
    assert same_results(tmp_path / "run", whole)
    assert sorted(int(path.name) for path in saved.path.iterdir()) == [0, 1600, 2400, 3200]


def test_a_second_ctrl_c_does_not_wait():
    reached = []
    with pytest.raises(KeyboardInterrupt), postponing_stops():
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
            reached.append(True)
    assert len(reached) == 1


def test_a_stop_outlasts_a_failed_save(capsys):
    with pytest.raises(Stopped), raising_stopped(), postponing_stops():
        signal.raise_signal(signal.SIGTERM)
        raise CrlError("the disk is full")
    assert "error: the disk is full" in capsys.readouterr().err


def test_a_stop_that_python_discards_is_raised_again():
    with pytest.raises(Stopped), raising_stopped():
        with suppress(Stopped):
            signal.raise_signal(signal.SIGTERM)
        time.sleep(60)
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_more_signals_do_not_cut_the_way_out_short():
    with pytest.raises(Stopped) as raised, raising_stopped():
        try:
            signal.raise_signal(signal.SIGUSR2)
        finally:
            signal.raise_signal(signal.SIGTERM)
    assert raised.value.signal == signal.SIGUSR2


def change_a_logs_length(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["logs"]["training"][0] -= 1
    (folder / "manifest.json").write_text(json.dumps(manifest))


def largest_file(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


def flip_bits(folder):
    path = largest_file(folder)
    path.write_bytes(bytes(byte ^ (index % 997 == 500) for index, byte in enumerate(path.read_bytes())))


def replace_with_earlier(folder):
    shutil.copytree(folder.with_name("1600"), folder, dirs_exist_ok=True)


@pytest.mark.parametrize(
    "damage",
    [
        flip_bits,
        replace_with_earlier,
        change_a_logs_length,
        lambda folder: (folder / "_METADATA").unlink(),
        lambda folder: (folder / "manifest.json").write_text("[]"),
        lambda folder: largest_file(folder).write_bytes(b""),
    ],
)
def test_a_damaged_checkpoint_opens_the_one_before(whole, tmp_path, capsys, damage):
    run = shutil.copytree(whole, tmp_path / "run")
    damage(run / "checkpoints/3200")
    before, restored = files_of(run), load_run(run)
    assert (restored.step, restored.finished) == (1600, False)
    assert "3200 is damaged. Falling back to step 1,600" in capsys.readouterr().err
    assert files_of(run) == before


def test_training_goes_on_from_the_one_before_and_keeps_what_it_replaces(whole, tmp_path, capsys):
    run = shutil.copytree(whole, tmp_path / "run")
    flip_bits(run / "checkpoints/3200")
    train(SETTINGS, run, progress=False)
    assert "Falling back to step 1,600" in capsys.readouterr().err
    assert same_results(run, whole)
    assert same_results(run / "checkpoints/3200.damaged-1", whole)
    assert load_run(run).finished


def test_slow_saves_become_rare(monkeypatch, tmp_path):
    now = [0.0]
    monkeypatch.setattr(saving, "time", type("Clock", (), {"monotonic": lambda: now[0]}))

    class Slow(Checkpoints):
        def draft(self, step, *_):
            (self.path / f"{step}.partial").mkdir()
            now[0] += 10

    with saving.Saver(30, keep=()) as saver:
        for step in range(5000):
            now[0] += 1
            if saver.is_due():
                saver.save(step, {}, [saving.RunRows(Slow(tmp_path), slice(1), {})])
                saver.wait()
    assert 0.01 < 1 - 5000 / now[0] < 0.03
