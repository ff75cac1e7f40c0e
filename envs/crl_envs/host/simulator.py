"""What a simulator must offer to run behind the bridge."""

from typing import Protocol

import numpy as np

# An array may be shorter on its first axis than the bridge was told. Zeros fill the rest.
Outputs = tuple[np.ndarray, ...]


class HostError(RuntimeError):
    """A simulator or its worker failed. The message names the cause and the fix."""


class DrivingError(HostError):
    """A reference policy cannot drive an episode, and would fail on it again."""


class Simulator(Protocol):
    def step(self, action: list[int], restart: bool) -> Outputs: ...


class Setup(Protocol):
    """A hashable recipe for simulators, which is pickled to the workers."""

    def start(self, seed: list[int]) -> tuple[Simulator, Outputs]:
        """All its randomness, in later episodes too, must come from `seed`."""
