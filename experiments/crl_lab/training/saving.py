"""When to save, and saving beside the training."""

import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from crl_lab.errors import writing_to
from crl_lab.storage.checkpoints import Checkpoints, Marks
from crl_lab.training.memory import bytes_of

# Saves within a task take at most this share of the time.
_MOST_SHARE = 0.025
# On a CPU, a larger state is saved in place while training waits, since a copy would halve what fits.
_MOST_COPIED = 256 << 20


class RunRows(NamedTuple):
    """The rows of a state that belong to one run, and where to save them.

    `confirm` raises a `CrlError` if this process may no longer write to that run.
    """

    checkpoints: Checkpoints
    rows: slice
    logs: Marks
    confirm: Callable[[], None] = lambda: None


class Saver:
    """A context manager that writes checkpoints on a thread of its own, one at a time.

    A failed write is raised by the next call, or on leaving.

    Args:
        seconds: The least time between checkpoints. With 0, one is always due.
        keep: The steps whose checkpoints are never pruned.
    """

    def __init__(self, seconds: float, keep: Collection[int]) -> None:
        self.seconds_spent = 0.0
        self._seconds, self._keep = seconds, keep
        self._due = time.monotonic() + seconds
        self._on_cpu = jax.default_backend() == "cpu"
        self._thread = ThreadPoolExecutor(1, "checkpoints")
        self._writing: Future[None] | None = None

    def __enter__(self) -> "Saver":
        return self

    def __exit__(self, failure: Any, *_: object) -> None:
        self._thread.shutdown()
        if failure is None:
            self.wait()

    def is_due(self) -> bool:
        """Return whether it is time for another checkpoint."""
        if self._writing and self._writing.done():
            self.wait()
        return not self._seconds or (not self._writing and time.monotonic() >= self._due)

    def save(self, step: int, state: Any, parts: Sequence[RunRows]) -> None:
        """Begin to write the checkpoints of `step`, once the previous ones are written."""
        self.wait()
        state, began = jax.block_until_ready(state), time.monotonic()
        in_place = self._on_cpu and bytes_of(state) > _MOST_COPIED
        arrays = jax.device_get(state)
        if self._on_cpu and not in_place:  # These are views of memory that training will reuse.
            arrays = jax.tree.map(np.array, arrays)
        self._writing = self._thread.submit(self._write, step, arrays, parts, time.monotonic() - began)
        if in_place:
            self.wait()

    def wait(self) -> None:
        """Wait for the write in progress, and raise its failure if it had one."""
        writing, self._writing = self._writing, None
        if writing:
            began = time.monotonic()
            writing.result()
            if not self._on_cpu:  # There, all of the writing has been counted.
                self.seconds_spent += time.monotonic() - began

    def _write(self, step: int, arrays: Any, parts: Sequence[RunRows], copying: float) -> None:
        began = time.monotonic()
        for checkpoints, rows, logs, confirm in parts:
            confirm()
            with writing_to(checkpoints.path):
                checkpoints.draft(step, jax.tree.map(lambda x, rows=rows: x[rows], arrays), logs)
        # All at once, so that runs which trained together also resume together.
        for part in parts:
            part.confirm()
            part.checkpoints.commit(step)
        for part in parts:
            part.checkpoints.prune(self._keep)
        now = time.monotonic()
        cost = copying + (now - began) * self._on_cpu  # There, writing takes the training's cores.
        self.seconds_spent += cost
        self._due = now + max(self._seconds, cost / _MOST_SHARE)
