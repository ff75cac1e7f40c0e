"""Giving each simulator its own copy of NumPy's and Python's global random generators."""

import random
from collections.abc import Sequence

import numpy as np


class GlobalGenerators:
    """A context in which `np.random` and `random` draw from this object's own streams.

    A worker holds many simulators. With one shared stream, each one's draws would depend on its neighbours.
    Leaving does not put the earlier streams back, since a worker has no others.
    """

    def __init__(self, seed: Sequence[int]) -> None:
        self._numpy = np.random.MT19937(np.random.SeedSequence(list(seed)))
        self._python = random.Random(repr(list(seed))).getstate()

    def __enter__(self) -> None:
        np.random.set_bit_generator(self._numpy)
        random.setstate(self._python)

    def __exit__(self, *_: object) -> None:
        self._python = random.getstate()
