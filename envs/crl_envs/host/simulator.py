"""What a simulator must offer to run behind the bridge."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

# An array may be shorter on its first axis than the bridge was told. Zeros fill the rest.
Outputs = tuple[np.ndarray, ...]
# How long a worker has to close its simulators when the run ends.
CLOSING_SECONDS = 10


class HostError(RuntimeError):
    """A simulator or its worker failed. The message names the cause and the fix."""


class DrivingError(HostError):
    """A reference policy cannot drive an episode, and would fail on it again."""


class Simulator(Protocol):
    """One environment in a worker. If it has a method `close`, that is called once, however the run ends."""

    @property
    def can_prepare(self) -> bool:
        """Whether `prepare` has anything to do. A call of it, even one that fails, makes this false."""

    def step(self, action: list[int], restart: bool) -> Outputs:
        """Take an action, and begin a new episode if this one ends and `restart` is true."""

    def prepare(self) -> None:
        """Do slow work that a later step would need, such as making the next map.

        Steps may interrupt it, this simulator's too. Results must not depend on how far it got.
        """


class Setup(Protocol):
    """A hashable recipe for simulators, which is pickled to the workers."""

    def start(self, seed: list[int]) -> tuple[Simulator, Outputs]:
        """Start a simulator. All its randomness, in later episodes too, must come from `seed`."""


class Batch(Protocol):
    """Simulators that have threads of their own, and so need no worker."""

    def close(self) -> None:
        """End all the simulators."""

    def step(
        self, rows: Sequence[int], actions: Sequence[Sequence[int]], restarts: Sequence[bool], /
    ) -> list[Outputs]:
        """Step the simulators numbered `rows`, as `Simulator.step` steps one."""


class BatchSetup(Protocol):
    """A hashable recipe for batches."""

    def start_batch(self, seeds: Sequence[Sequence[int]]) -> tuple[Batch, list[Outputs]]:
        """Start a simulator for each seed. What one does must not depend on the others in its batch."""
