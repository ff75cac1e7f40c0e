"""Maps that are made to bring about rare cases."""

from dataclasses import dataclass

import numpy as np

from crl_envs.flatland.rail import EAST, NORTH, SOUTH, WEST, Rail, exit_table, track
from crl_envs.flatland.scenario import Scenario, Train, exact_speed

SPEEDS = (1, 1, 0.8, 0.6, 0.5, 0.4, 1 / 3, 0.2, 2 / 3, 0.73)
_SIDES = "NESW"
_PIECES = [
    track(*("".join(_SIDES[(_SIDES.index(side) + turn) % 4] for side in link) for link in links.split()))
    for links in ("N", "NS", "NE", "NS NE", "NS NW", "NE NW", "NS EW", "NS EW NE", "NS EW NE SW")
    for turn in range(4)
]


@dataclass(frozen=True)
class Circuit:
    """A loop without a switch, with a train on every cell that is bound for the cell behind it."""

    train_count: int = 8

    def draw(self, rng: np.random.Generator) -> Scenario:
        """Draw a scenario, with random speeds and a random order of the trains."""
        width = self.train_count // 2
        grid = np.full((2, width), track("EW"), np.uint16)
        grid[:, 0], grid[:, -1] = (track("ES"), track("NE")), (track("SW"), track("NW"))
        places = [((0, column), EAST if column else NORTH) for column in range(width)]
        places += [((1, width - 1 - back), WEST if back else SOUTH) for back in range(width)]
        speeds = rng.choice([1, 1, 1, 1, 1, 1, 0.5], len(places)).tolist()
        trains = [
            Train(places[index][0], places[index][1], places[index - 1][0], exact_speed(speeds[index]), 0, 10)
            for index in rng.permutation(len(places)).tolist()
        ]
        return Scenario(Rail(grid), tuple(trains), 40)


@dataclass(frozen=True)
class Jumble:
    """Random links between cells, made of any piece that fits. `gaps` cells then get any piece at all."""

    train_count: int = 8
    gaps: int = 0

    def draw(self, rng: np.random.Generator) -> Scenario:
        """Draw a scenario, with random track and random trains."""
        pieces, (height, width) = np.array([0, *_PIECES], np.uint16), rng.integers(3, 9, 2).tolist()
        down, right = rng.random((2, height, width)) < rng.uniform(0.55, 0.9)
        down[-1] = right[:, -1] = False
        right[0, 0] = True
        links = np.stack([np.roll(down, 1, 0), right, down, np.roll(right, 1, 1)], -1)
        fits = (links[:, :, None] == exit_table(pieces).any(1)).all(-1)
        grid = pieces[(fits * (1 + rng.random(fits.shape))).argmax(-1)]
        grid.flat[rng.integers(grid.size, size=self.gaps)] = rng.choice(pieces[1:], self.gaps)
        places = np.argwhere(exit_table(grid).any(-1))
        trains = []
        for start, target in rng.choice(places, (self.train_count, 2)).tolist():
            speed = exact_speed(rng.choice(SPEEDS).item())
            departure, allowance = rng.integers(12, size=2).tolist()
            trains.append(
                Train(tuple(start[:2]), start[2], tuple(target[:2]), speed, departure, departure + allowance)
            )
        return Scenario(Rail(grid), tuple(trains), 60)
