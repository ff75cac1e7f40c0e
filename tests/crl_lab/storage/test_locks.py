"""A second trainer is refused and a killed run resumes, whatever the file system's `flock` does."""

import errno
import fcntl
import os
import shutil
import time

import pytest

from crl_lab import CrlError, train
from crl_lab.storage import locks
from crl_lab.storage.logs import Logs


@pytest.fixture(params=["working", "node-local", errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def file_system(request, monkeypatch):
    """Except where `flock` works, each trainer seems to be on a node of its own."""

    def flock(*_):
        if request.param != "node-local":
            raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(locks, "_RENEWAL_SECONDS", 0.02)
    if request.param != "working":
        monkeypatch.setattr(fcntl, "flock", flock)
        monkeypatch.setattr(locks, "_machine", lambda: os.urandom(8).hex())
    return request.param


def leave_a_lease(folder, seconds_ago=0):
    """As a process does that is killed."""
    with locks.hold(folder) as lease:
        pass
    lease.path.touch()
    os.utime(lease.path, (time.time() - seconds_ago,) * 2)
    return lease.path


def test_a_second_trainer_is_refused_and_disturbs_nothing(file_system, tmp_path):
    with locks.hold(tmp_path) as first:
        assert locks.is_held(tmp_path)
        with pytest.raises(CrlError, match="another process is training"), locks.hold(tmp_path):
            pass
        first.confirm()
    assert not locks.is_held(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [".lock"]


def test_a_lease_that_has_expired_is_taken_without_waiting(file_system, tmp_path, capsys):
    left = leave_a_lease(tmp_path, locks.LEASE_SECONDS + 1)
    assert not locks.is_held(tmp_path)
    with locks.hold(tmp_path):
        assert not left.exists()
    assert "Waiting" not in capsys.readouterr().err


def test_a_fresh_lease_is_waited_for_unless_flock_shows_that_its_process_ended(
    file_system, tmp_path, capsys, monkeypatch
):
    left = leave_a_lease(tmp_path, -3600)  # That node's clock is ahead.
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.1)
    with locks.hold(tmp_path):
        assert not left.exists()
    assert ("Waiting" in capsys.readouterr().err) == (file_system != "working")


def test_a_trainer_that_has_lost_its_lease_writes_no_more(toy_run, monkeypatch):
    (toy_run / "summary.json").unlink()
    for folder in toy_run.glob("checkpoints/4*"):
        shutil.rmtree(folder)
    log, written = Logs.training, []

    def log_and_lose_the_lease(*arguments):
        log(*arguments)
        next(toy_run.glob(".lease-*")).unlink()
        written.extend(path.read_bytes() for path in sorted(toy_run.glob("*.csv")))

    monkeypatch.setattr(Logs, "training", log_and_lose_the_lease)
    with pytest.raises(CrlError, match="has taken over"):
        train(toy_run / "config.yaml", toy_run, progress=False, checkpoint_seconds=0)
    assert [path.read_bytes() for path in sorted(toy_run.glob("*.csv"))] == written
    assert not list(toy_run.glob("checkpoints/4*"))
