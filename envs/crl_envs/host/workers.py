"""Starting worker processes, talking to them, and making sure that they end."""

import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import joblib

from crl_envs.host.simulator import CLOSING_SECONDS, HostError, Outputs

WORKERS_VARIABLE, TIMEOUT_VARIABLE = "CRL_HOST_WORKERS", "CRL_HOST_TIMEOUT"
DEFAULT_TIMEOUT = 120
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def most_workers() -> int:
    """Return the limit on workers, by default the cores that this process's affinity and quota allow."""
    return _count_from(WORKERS_VARIABLE, joblib.cpu_count())


def _count_from(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip() or str(default)
    if not (text.isdecimal() and len(text) < 8 and int(text) > 0):
        raise HostError(f"{variable} is {text[:40]!r}: should be a whole number from 1 to 9999999, or unset")
    return int(text)


class Worker:
    """A worker process. Unlike one from multiprocessing, it does not import the user's script again."""

    def __init__(self) -> None:
        self.simulators = 0
        self._timeout = _count_from(TIMEOUT_VARIABLE, DEFAULT_TIMEOUT)
        self._socket, channel = socket.socketpair()
        self._lifeline, lifeline = socket.socketpair()
        with channel, lifeline:
            descriptors = [channel.fileno(), lifeline.fileno()]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "crl_envs.host.worker", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=2,  # A simulator's prints must not end up in our JSON.
                pass_fds=descriptors,
                env=os.environ
                | _ONE_THREAD
                | {"PYTHONPATH": os.pathsep.join(sys.path), "JAX_PLATFORMS": "cpu"}
                | {"PYTHONHASHSEED": "0"},
                start_new_session=True,  # Ctrl-C is for the parent to handle.
            )
        self._replies = self._socket.makefile("rb")

    def pin(self, core: int) -> None:
        """Keep the worker on one core, so that it does not interrupt us while we write to the others."""
        with suppress(OSError):  # Only speed depends on it.
            os.sched_setaffinity(self._process.pid, [core])
            os.sched_setscheduler(self._process.pid, os.SCHED_BATCH, os.sched_param(0))

    def send(self, requests: Sequence[tuple[Any, ...]]) -> None:
        """Send a batch of requests without waiting for the reply."""
        self._socket.settimeout(self._timeout * (1 + len(requests) // 32))
        try:
            self._socket.sendall(pickle.dumps(requests, pickle.HIGHEST_PROTOCOL))
        except OSError as error:
            raise self._explain(error) from error

    def receive(self) -> list[Outputs]:
        """Wait for the reply to the last batch, and raise a `HostError` if the worker failed."""
        try:
            reply = pickle.load(self._replies)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise self._explain(error) from error
        if isinstance(reply, HostError):
            raise reply
        return reply

    def ask_to_stop(self) -> None:
        """Make the worker close its simulators and end, as it would if this process had died."""
        for end in (self._replies, self._socket, self._lifeline):
            end.close()

    def stop(self) -> None:
        """Ask the worker to end, and kill it if it takes too long."""
        self.ask_to_stop()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(CLOSING_SECONDS)
        finally:
            self._process.kill()
            self._process.wait()

    def _explain(self, error: Exception) -> HostError:
        name = f"simulator process {self._process.pid}"
        if isinstance(error, TimeoutError):
            return HostError(
                f"{name} gave no answer in {self._socket.gettimeout():.0f} seconds, and was stopped. "
                f"If its steps really take that long, set {TIMEOUT_VARIABLE} to more seconds."
            )
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        return HostError(
            f"{name} died with status {self._process.returncode}. "
            f"If the system killed it for lack of memory, lower --seeds or {WORKERS_VARIABLE}."
        )


def share_cores(workers: Sequence[Worker]) -> None:
    """Pin each worker to a core if they fill all cores. With fewer, separate runs would pick the same."""
    if sys.platform == "linux" and len(cores := os.sched_getaffinity(0)) == len(workers):
        for worker, core in zip(workers, cores, strict=True):
            worker.pin(core)
