"""A hosted simulator that counts, and misbehaves on request. Workers import this, so it stays light."""

import os
import time
from dataclasses import dataclass

import numpy as np

DIE, HANG, RAISE = -1, -2, -3


@dataclass(frozen=True)
class CounterSetup:
    first: int = 0

    def start(self, seed):
        counter = Counter(self.first, seed[0])
        return counter, counter.step([0], True)


@dataclass
class Counter:
    total: int
    seed: int

    def step(self, action, restart):
        if action == [DIE]:
            os._exit(3)
        if action == [HANG]:
            os.write(1, b"hanging\n")
            time.sleep(600)
        if action == [RAISE]:
            raise ZeroDivisionError("on request")
        self.total += action[0]
        return (np.array([self.total, self.seed, os.getpid()], np.int32),)
