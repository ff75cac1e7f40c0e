"""A hosted simulator that counts, and misbehaves on request. Workers import this, so it stays light."""

import os
import time
from dataclasses import dataclass

import numpy as np

DIE, HANG, RAISE, PREPARE, FINISH = -1, -2, -3, -4, -5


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
    can_prepare: bool = False
    preparing: bool = False

    def prepare(self):
        """Lasts until a step ends it, and then fails."""
        self.can_prepare, self.preparing = False, True
        while self.preparing:
            pass
        raise ZeroDivisionError("on request")

    def step(self, action, restart):
        if action == [DIE]:
            os._exit(3)
        if action == [HANG]:
            os.write(1, b"hanging\n")
            time.sleep(600)
        if action == [RAISE]:
            raise ZeroDivisionError("on request")
        if action == [PREPARE]:
            self.can_prepare = True
        elif action == [FINISH]:
            self.total, self.preparing = int(self.preparing), False
        else:
            self.total += action[0]
        return (np.array([self.total, self.seed, os.getpid()], np.int32),)
