"""The maps of the CDE paper's three skills."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from crl_envs.flatland.rail import EAST, WEST, Rail, track
from crl_envs.flatland.scenario import City, Line, Map, Scenario, Traffic, draw_line

LADDER_WIDTH = 24


@dataclass(frozen=True, kw_only=True)
class Pathfinding(Traffic):
    """A square in which nearly every cell is a switch. Start and target are any two cells."""

    size: int

    def draw_map(self, rng: np.random.Generator) -> Map:
        """Return the square, which is always the same."""
        return Map(_lattice(self.size))

    def draw_on(self, network: Map, rng: np.random.Generator) -> Scenario:
        """Draw a start and a reachable target for each train."""
        rail = network.rail
        rail.trim_distances(32 << 20)
        lines: list[Line] = []
        while len(lines) < self.train_count:
            start, target = map(tuple, rng.integers(self.size, size=(2, 2)).tolist())
            lines += filter(None, [draw_line(rail, start, target, EAST, rng)])
        return self.schedule(rail, lines, 4, rng)


@lru_cache(maxsize=8)
def _lattice(size: int) -> Rail:
    even = np.add.outer(range(size), range(size)) % 2 == 0
    grid = np.where(even, track("EW", "NS", "NE", "SW"), track("EW", "NS", "NW", "ES")).astype(np.uint16)
    grid[0], grid[-1] = track("ES", "SW"), track("NE", "NW")
    grid[:, 0], grid[:, -1] = track("NE", "ES"), track("NW", "SW")
    grid[0, 0], grid[0, -1], grid[-1, 0], grid[-1, -1] = map(track, ("ES", "SW", "NE", "NW"))
    return Rail(grid)


@dataclass(frozen=True)
class Ladder(Traffic):
    """The Malfunction map: all trains make one trip, over parallel tracks of growing length."""

    def draw_map(self, rng: np.random.Generator) -> Map:
        """Return the parallel tracks, of which there are two more than trains."""
        return Map(_ladder(self.train_count + 2))

    def draw_on(self, network: Map, rng: np.random.Generator) -> Scenario:
        """Draw the direction of the trip that all trains make."""
        west, east = (0, 0), (0, LADDER_WIDTH - 1)
        line = Line(west, WEST, east) if rng.integers(2) else Line(east, EAST, west)
        return self.schedule(network.rail, [line] * self.train_count, 2, rng)


@lru_cache(maxsize=8)
def _ladder(tracks: int) -> Rail:
    grid = np.zeros((tracks, LADDER_WIDTH), np.uint16)
    grid[:, 2:-2] = track("EW")
    grid[:, 1], grid[:, -2] = track("NS", "NE"), track("NS", "NW")
    grid[0, :2], grid[0, -2:] = (track("E"), track("EW", "SW")), (track("EW", "ES"), track("W"))
    grid[-1, 1], grid[-1, -2] = track("NE"), track("NW")
    return Rail(grid)


@dataclass(frozen=True, kw_only=True)
class Lanes(Traffic):
    """The Deadlock map: lanes with random crossovers, and stations at the ends of the first two."""

    width: int
    lanes: int
    link_probability: float

    def draw_map(self, rng: np.random.Generator) -> Map:
        """Draw the crossovers between the lanes."""
        last = self.width - 1
        cities = [City([(row, end), (row, last - end)], EAST) for row in (1, 2) for end in (0, last)]
        return Map(self._draw_rail(rng), cities)

    def _draw_rail(self, rng: np.random.Generator) -> Rail:
        straight = track("EW")
        grid = np.zeros((self.lanes + 1, self.width), np.uint16)
        grid[1:] = straight
        grid[1:, 0], grid[1:, -1] = track("E"), track("W")
        for row in range(1, self.lanes):
            linked = (grid[row] == straight) & (rng.random(self.width) < self.link_probability)
            if row == 1 and not linked.any():  # One crossover connects all the stations.
                linked[rng.integers(1, self.width - 1)] = True
            takes_eastbound_down = rng.random(self.width) < 1 - np.arange(self.width) / self.width
            for side, when_down, when_up in ((row, "SW", "ES"), (row + 1, "NE", "NW")):
                links = np.where(takes_eastbound_down, track(when_down), track(when_up)).astype(np.uint16)
                grid[side, linked] |= links[linked]
        return Rail(grid)
