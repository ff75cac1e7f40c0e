"""The evaluation map: three stations on a double-track line."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from crl_envs.flatland.rail import EAST, Rail, track
from crl_envs.flatland.scenario import City, Map, Traffic

HEIGHT, WIDTH = 9, 118
_UPPER, _LOWER = 4, 5
# Each station's column, and how many platform loops lie above and below the line.
_STATIONS = ((13, 2, 1), (59, 2, 1), (105, 0, 1))
_HALF_LOOP = 4


@dataclass(frozen=True)
class Corridor(Traffic):
    """The family of scenarios on the corridor."""

    def draw_map(self, rng: np.random.Generator) -> Map:
        """Return the corridor, which is always the same."""
        return _network()


@cache
def _network() -> Map:
    grid = np.zeros((HEIGHT, WIDTH), np.uint16)
    line = slice(_UPPER, _LOWER + 1)
    grid[line] = track("EW")
    grid[line, 0], grid[line, -1] = track("E"), track("W")
    cities = []
    for column, above, below in _STATIONS:
        _add_loops(grid, column, _UPPER, -1, above)
        _add_loops(grid, column, _LOWER, 1, below)
        for throat in (column - _HALF_LOOP - 3, column + _HALF_LOOP + 2):
            grid[line, throat] |= np.array([track("SW"), track("NE")], np.uint16)
            grid[line, throat + 1] |= np.array([track("ES"), track("NW")], np.uint16)
        cities.append(City([(row, column) for row in range(_UPPER - above, _LOWER + below + 1)], EAST))
    return Map(Rail(grid), cities)


def _add_loops(grid: np.ndarray, column: int, line_row: int, outward: int, count: int) -> None:
    """Add platform loops beside the line, and beyond the last of them a siding with a buffer stop."""
    away, back = ("S", "N") if outward > 0 else ("N", "S")
    west, east = column - _HALF_LOOP, column + _HALF_LOOP
    for number in range(count + 1):
        row = line_row + outward * number
        if number:
            grid[row, west + 1 : east] = track("EW")
            grid[row, west] |= track(back + "E")
            grid[row, east] |= track(back + "W")
        if number < count:
            grid[row, west] |= track("NS" if number else "W" + away)
            grid[row, east] |= track("NS" if number else "E" + away)
    grid[row, column + 2] |= track("E" + away)
    grid[row + outward, column - 1 : column + 3] = track("E"), track("EW"), track("EW"), track(back + "W")
