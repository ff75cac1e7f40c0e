"""A rail network in Flatland's encoding, and the routes through it.

A cell is 16 bits: bit 15 − (4 × heading + exit) lets a train with that heading leave that way. A *place* is
a cell and a heading, numbered (row × width + column) × 4 + heading.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

NORTH, EAST, SOUTH, WEST = range(4)
OFFSETS = ((-1, 0), (0, 1), (1, 0), (0, -1))
ACTIONS = ("nothing", "left", "forward", "right", "stop")
NOTHING, LEFT, FORWARD, RIGHT, STOP = range(5)

Cell = tuple[int, int]


def track(*links: str) -> int:
    """Return the bits of a cell with these two-way links between sides, as "EW". One letter is a dead end."""
    bits = 0
    for link in links:
        sides = ["NESW".index(side) for side in link]
        for entry, exit in ((sides[0], sides[-1]), (sides[-1], sides[0])):
            bits |= 1 << 15 - (4 * ((entry + 2) % 4) + exit)
    return bits


CROSSING = track("NS", "EW")


def exit_table(grid: np.ndarray) -> np.ndarray:
    """Return whether a train may leave a cell, indexed by row, column, heading and exit."""
    return (grid[..., None] >> np.arange(15, -1, -1) & 1).astype(bool).reshape(*grid.shape, 4, 4)


class Exit(NamedTuple):
    """A way out of a cell.

    Attributes:
        action: The action that takes it. A cell's only exit counts as forward.
        place: Where it leads, or None if the track breaks off.
    """

    action: int
    place: int | None


class Rail:
    """A grid of track, and the routes through it. It caches its answers, so `grid` must not change."""

    def __init__(self, grid: np.ndarray) -> None:
        self.grid = grid
        self.height, self.width = grid.shape
        self.cells: list[int] = grid.ravel().tolist()
        self._exits: dict[int, tuple[Exit, ...]] = {}
        self._distances: dict[Cell, np.ndarray] = {}

    @cached_property
    def key(self) -> tuple[int, int, bytes]:
        """The height, the width and the cells, as a hashable value that is equal for equal grids."""
        return self.height, self.width, self.grid.astype("<u2").tobytes()

    def place(self, cell: Cell, heading: int) -> int:
        """Return the number of the place with this cell and heading."""
        return (cell[0] * self.width + cell[1]) * 4 + heading

    def may_leave(self, place: int, direction: int) -> bool:
        """Return whether a train at `place` may leave its cell in `direction`."""
        return bool(self.cells[place >> 2] >> 15 - (4 * (place & 3) + direction) & 1)

    def has_track(self, cell: Cell, heading: int) -> bool:
        """Return whether a cell is on the map, and has an exit for a train with this heading."""
        inside = 0 <= cell[0] < self.height and 0 <= cell[1] < self.width
        return inside and bool(self.cells[cell[0] * self.width + cell[1]] >> 12 - 4 * heading & 15)

    def exits(self, place: int) -> tuple[Exit, ...]:
        """Return the exits from a place, ordered from left to right."""
        if place not in self._exits:
            row, column = divmod(place >> 2, self.width)
            found = []
            for turn in (-1, 0, 1, 2):
                heading = (place + turn) % 4
                if self.may_leave(place, heading):
                    cell = row + OFFSETS[heading][0], column + OFFSETS[heading][1]
                    ahead = self.place(cell, heading) if self.has_track(cell, heading) else None
                    found.append(Exit(FORWARD + turn, ahead))
            self._exits[place] = (Exit(FORWARD, found[0].place),) if len(found) == 1 else tuple(found)
        return self._exits[place]

    def distances(self, target: Cell) -> np.ndarray:
        """Return the fewest moves from each place to `target`, or infinity where there is no route."""
        if target not in self._distances:
            ends = [self.place(target, heading) for heading in range(4) if self.has_track(target, heading)]
            self._distances[target] = dijkstra(self._backwards, indices=ends, min_only=True).astype("float32")
        return self._distances[target]

    def leads_to(self, start: int, end: int) -> bool:
        """Return whether a train can get from the place `start` to the place `end`."""
        return bool(np.isfinite(dijkstra(self._backwards, indices=end)[start]))

    def trim_distances(self, most_bytes: int) -> None:
        """Drop the cached distances if they exceed `most_bytes`, as they can on track that is reused."""
        if len(self._distances) * 4 * self.grid.size * np.float32().nbytes > most_bytes:
            self._distances.clear()

    def best_exit(self, place: int, target: Cell) -> Exit | None:
        """Return the first move of a shortest route, if any. Ties go left, as in Flatland's predictor."""
        distances = self.distances(target)
        if distances[place] == np.inf:
            return None
        nearer = distances[place] - 1
        return next(
            (e for e in self.exits(place) if e.place is not None and distances[e.place] == nearer), None
        )

    @cached_property
    def _backwards(self) -> csr_array:
        railed = np.flatnonzero(self.grid)
        index, heading, direction = np.nonzero(exit_table(self.grid.ravel()[railed]))
        ahead = np.column_stack(np.divmod(railed[index], self.width)) + np.array(OFFSETS)[direction]
        inside = ((ahead >= 0) & (ahead < self.grid.shape)).all(axis=1)
        ends = ((ahead[:, 0] * self.width + ahead[:, 1]) * 4 + direction)[inside].astype(np.int32)
        starts = (railed[index] * 4 + heading)[inside].astype(np.int32)
        return csr_array((np.ones(len(ends)), (ends, starts)), shape=(4 * self.grid.size,) * 2)
