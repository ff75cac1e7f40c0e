"""Keeping a second trainer out of a run's folder, on any file system.

`flock` is exact, and ends with its process. But some cluster file systems lack it, and on others it holds
only within one node. So each trainer also creates a lease: a file of its own that it touches every few
seconds. A newcomer creates its lease before it looks for others, so two cannot both miss each other.
"""

import errno
import fcntl
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from crl_lab.errors import CrlError
from crl_lab.messages import notify

LEASE_SECONDS = 60.0
_RENEWAL_SECONDS = 3.0
_POLL_SECONDS = 0.05
# Long enough that a look at `is_held` turns nobody away.
_FLOCK_SECONDS = 0.5
_FLOCK_FILE, _LEASE_PREFIX = ".lock", ".lease-"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class Lease:
    """This process's right to write in a run's folder."""

    path: Path

    def confirm(self) -> None:
        """Renew the lease before a write. A process that was suspended may have lost it meanwhile."""
        try:
            os.utime(self.path)
        except FileNotFoundError:
            raise CrlError(
                f"another process has taken over {self.path.parent}, or the folder was moved, so this one "
                "stops. If no other is training there, run the same command again."
            ) from None


@contextmanager
def hold(folder: Path) -> Iterator[Lease]:
    """Hold `folder` for training, or raise a `CrlError` if a living process does."""
    with ExitStack() as held:
        descriptor = os.open(folder / _FLOCK_FILE, os.O_RDWR | os.O_CREAT, 0o666)
        held.callback(os.close, descriptor)
        try:
            prefix = _flock(descriptor, fcntl.LOCK_EX, _FLOCK_SECONDS)
        except BlockingIOError:
            raise _in_use(folder) from None
        lease = Lease(folder / f"{prefix or _LEASE_PREFIX}{secrets.token_hex(8)}")
        held.callback(lease.path.unlink, missing_ok=True)
        lease.path.touch()
        held.enter_context(_renewing(lease))
        for other in set(folder.glob(f"{_LEASE_PREFIX}*")) - {lease.path}:
            if not (prefix and other.name.startswith(prefix)):
                _await_expiry(other, lease)
            other.unlink(missing_ok=True)
        yield lease


def is_held(folder: Path) -> bool:
    """Return whether a process seems to be training in `folder`. This neither waits nor writes."""
    try:
        with (folder / _FLOCK_FILE).open("rb") as file:
            prefix = _flock(file.fileno(), fcntl.LOCK_SH, 0)
    except BlockingIOError:
        return True
    except OSError:
        prefix = None
    return any(
        time.time() - (_renewed_at(lease) or 0) < LEASE_SECONDS
        for lease in folder.glob(f"{_LEASE_PREFIX}*")
        if not (prefix and lease.name.startswith(prefix))
    )


def _flock(descriptor: int, kind: int, seconds: float) -> str | None:
    """Take the lock, or raise `BlockingIOError` if it is still taken after `seconds`.

    Returns:
        How the leases begin of trainers that took the lock on this machine. Since it was free, those have
        ended. None if the file system has no `flock`.
    """
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EACCES):
                return None
            if time.monotonic() >= deadline:
                raise BlockingIOError from error
            time.sleep(_POLL_SECONDS)
        else:
            return f"{_LEASE_PREFIX}{_machine()}@"


def _machine() -> str:
    """Identify the running kernel. Containers can share a host name, or get a new one at each start."""
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else socket.gethostname()


@contextmanager
def _renewing(lease: Lease) -> Iterator[None]:
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(_RENEWAL_SECONDS):
            with suppress(OSError):  # The trainer meets the same failure at its next write.
                os.utime(lease.path)

    threading.Thread(target=renew, name="lease", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _await_expiry(other: Path, own: Lease) -> None:
    """Return when the lease `other` has expired or is gone, and raise a `CrlError` if it is renewed."""
    if (renewed := _renewed_at(other)) is None:
        return
    # Both times come from the file system, whose clock may not be this machine's.
    left = min(LEASE_SECONDS, LEASE_SECONDS - ((_renewed_at(own.path) or renewed) - renewed))
    if left > 0:
        notify(f"Waiting up to {left:.0f} s to see whether another process still trains in {other.parent}.")
    deadline = time.monotonic() + left
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if (latest := _renewed_at(other)) is None:
            return
        if latest != renewed:
            raise _in_use(other.parent)


def _renewed_at(lease: Path) -> float | None:
    try:
        with lease.open("rb") as file:  # Opening it makes NFS ask the server, where `stat` may use a cache.
            return os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return None
    except PermissionError:  # It is another user's.
        return lease.stat().st_mtime


def _in_use(folder: Path) -> CrlError:
    return CrlError(f"another process is training in {folder}. Wait for it, or choose another --out.")
