"""What the compiled simulator tabulates about one rail network, on the host.

Only cells with track are kept, in reading order. A *place* here is 4 × such a cell's number + a heading.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from crl_envs.flatland.native.branches import NOWHERE, Branches
from crl_envs.flatland.rail import CROSSING, FORWARD, OFFSETS, Cell, Rail, exit_table

# A route is 4 × the distance to the target + the exit to take. An unreachable target's distance is −1.
STAY = 2
_TURNS = np.array([-1, 0, 1, 2])
_DISTANCES_AT_ONCE = 1 << 22


def number_cells(rail: Rail, starts: Collection[Cell]) -> np.ndarray:
    """Return each kept cell's number, or `NOWHERE`. An extra last row and column stand for off the map."""
    kept = rail.grid != 0
    kept[tuple(np.array(list(starts)).T)] = True
    numbers = np.full((rail.height + 1, rail.width + 1), NOWHERE)
    numbers[:-1, :-1][kept] = np.arange(kept.sum())
    return numbers


class Network:
    """The tables of one rail network. The cells in `starts` are kept even if they have no track.

    Attributes:
        positions: Each cell's row and column.
        exits: Per place, where its two exits lead, from left to right. `NOWHERE` if absent or broken off.
        actions: The action that takes each. A place's only exit counts as forward, and an absent one has 0.
        oncoming: Bit h says that a train with heading h would come the other way.
        halts: The moves to the next place that has two exits or lies before a junction, up to 256.
    """

    def __init__(self, rail: Rail, starts: Collection[Cell]) -> None:
        self._numbers = number_cells(rail, starts)
        kept = self._numbers[:-1, :-1] >= 0
        self.positions = np.argwhere(kept)
        self.size = 4 * len(self.positions)

        bits, places = rail.grid[kept], np.arange(self.size)[:, None]
        leaves = exit_table(bits).reshape(-1, 4)
        self._has_track, directions = leaves.any(1), (places + _TURNS) % 4
        beyond = self.positions[places >> 2] + np.array(OFFSETS)[directions]
        ahead = 4 * self._numbers[beyond[..., 0], beyond[..., 1]] + directions
        ahead = np.where((ahead >= 0) & self._has_track[ahead], ahead, NOWHERE)
        offered, count = leaves[places, directions], leaves.sum(1)
        turns = np.argsort(~offered, axis=1, kind="stable")[:, :2]
        self.exits = np.where(offered, ahead, NOWHERE)[places, turns]
        self.actions = (
            np.where(count[:, None] == 1, FORWARD, FORWARD + _TURNS[turns]) * offered[places, turns]
        )
        self.oncoming = (offered[:, :3] << (directions[:, :3] + 2) % 4).sum(1)

        links = count.reshape(-1, 4).sum(1).repeat(4)
        ends = (count > 1) | (links == 1)
        unusable = ~ends & (links > 2) & (bits != CROSSING).repeat(4)
        self.branches = Branches(np.where(ends, NOWHERE, self.exits[:, 0]), ends, unusable)
        onward = self.exits[:, 0]
        self.halts = _moves_to((count > 1) | (onward < 0) | (links > 2)[onward], onward)

    def cell(self, position: Cell) -> int:
        """Return the number of the cell at a row and column."""
        return int(self._numbers[position])

    def routes(self, targets: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield the route from every place to each target cell. Ties go left, as in Flatland's predictor."""
        linked, side = np.nonzero(self.exits >= 0)
        tracked = np.flatnonzero(self._has_track)
        # The search runs backwards, from an extra node per cell.
        tails = np.concatenate([self.exits[linked, side], self.size + (tracked >> 2)]).astype(np.int32)
        heads = np.concatenate([linked, tracked]).astype(np.int32)
        graph = csr_array((np.ones(len(tails)), (tails, heads)), shape=(self.size * 5 // 4,) * 2)
        at_once = max(1, _DISTANCES_AT_ONCE // self.size)
        for first in range(0, len(targets), at_once):
            found = dijkstra(graph, indices=self.size + np.array(targets[first : first + at_once]))
            distances = np.where(found < np.inf, found - 1, -1).astype(np.int32)[:, : self.size]
            goes_left = (self.exits[:, 0] >= 0) & (distances[:, self.exits[:, 0]] == distances - 1)
            yield from 4 * distances + np.where(distances > 0, ~goes_left, np.int32(STAY))


def _moves_to(flagged: np.ndarray, onward: np.ndarray) -> np.ndarray:
    moves, reached = (~flagged).astype(int), np.where(flagged, np.arange(len(onward)), onward)
    for _ in range(8):
        moves, reached = moves + moves[reached], reached[reached]
    return moves
