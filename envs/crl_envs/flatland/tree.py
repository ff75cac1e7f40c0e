"""Flatland's tree observation of depth 3, on the host, with a predicted-conflict feature that works.

In flatland-rl 4.3 that feature never fires. The other ten equal `TreeObsForRailEnv`'s.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import inf
from typing import NamedTuple

import numpy as np

from crl_envs.flatland.rail import CROSSING, FORWARD, Rail
from crl_envs.flatland.scenario import Scenario

DEPTH = 3
# No cell offers more than two exits, so the tree is binary: node i has the children 2i + 1 and 2i + 2.
NODES = 2 ** (DEPTH + 1) - 1
FEATURES = 11
HORIZON = 30
_MISSING = (-inf,) * FEATURES + (FORWARD,)


def due_times(speed: Fraction) -> list[int]:
    """Return the step at which Flatland expects a train to have covered each distance, with its rounding."""
    time_per_cell = 1.0 / float(speed)
    return [int(distance * time_per_cell) for distance in range(HORIZON + 1)]


def predicted_moves(speed: Fraction) -> list[int]:
    """Return how many moves Flatland's predictor expects a train to have made by each step."""
    return [min(time // (speed.denominator // speed.numerator), HORIZON - 1) for time in range(HORIZON + 1)]


class TrainView(NamedTuple):
    """What the tree needs of one train. `place` is its start while it waits, and its target after arrival."""

    place: int
    on_map: bool
    arrived: bool
    speed: float
    broken_for: int


class _Branch(NamedTuple):
    """The track up to the next facing switch or buffer stop. With neither, it is `endless`."""

    places: list[int]
    cells: list[int]
    cell_set: frozenset[int]
    unusable_switch: float
    other_targets: list[int]
    endless: bool


class _Forecast(NamedTuple):
    """A train's expected cell and heading at each time, on its shortest route."""

    cells: list[int]
    headings: list[int]


class TreeObserver:
    """Computes the trains' trees in one episode. Call `update` after each step, and then `observe`."""

    def __init__(self, scenario: Scenario) -> None:
        self._rail, self._trains = scenario.rail, scenario.trains
        self._targets = [self._rail.place(train.target, 0) >> 2 for train in self._trains]
        self._target_set = set(self._targets)
        self._due_times = [due_times(train.speed) for train in self._trains]
        self._moves = [predicted_moves(train.speed) for train in self._trains]
        self._branches: dict[int, _Branch] = {}
        self._forecasts: dict[int, tuple[int, _Forecast]] = {}
        self._routes: dict[tuple[int, int], int] = {}

    def update(self, views: Sequence[TrainView]) -> None:
        """Take in where all trains are now, and predict their routes."""
        self._views = views
        self._occupants = {view.place >> 2: view for view in views if view.on_map}
        self._expected: list[_Forecast] = []
        if len(views) > 1:
            self._expected = [self._forecast(train, view.place) for train, view in enumerate(views)]
        self._cells_at = list(zip(*(forecast.cells for forecast in self._expected), strict=True))

    def observe(self, train: int) -> np.ndarray:
        """Return a train's tree: each node's 11 features and the action to it. Missing nodes have −inf."""
        view, distances = self._views[train], self._rail.distances(self._trains[train].target)
        nodes = [_MISSING] * NODES
        nodes[0] = (0, 0, 0, 0, 0, 0, distances[view.place], 0, 0, view.broken_for, view.speed, FORWARD)
        pending = [(0, view.place, 0)]
        for parent, end, travelled in pending:
            for node, (action, place) in enumerate(self._rail.exits(end), start=2 * parent + 1):
                if place is None:
                    continue
                branch = self._branches.get(place) or self._walk(place)
                nodes[node] = (*self._features(train, branch, travelled + 1, distances), action)
                if node < NODES // 2 and not branch.endless and self._targets[train] not in branch.cell_set:
                    pending.append((node, branch.places[-1], travelled + len(branch.places)))
        return np.array(nodes, np.float32)

    def _features(self, train: int, branch: _Branch, first: int, distances: np.ndarray) -> tuple[float, ...]:
        """Compute a node's features, where the branch's first cell is `first` cells from the train."""
        target, places = self._targets[train], branch.places
        unusable_switch = branch.unusable_switch
        if target in branch.cell_set:
            last = branch.cells.index(target)
            places = places[: last + 1]
            own_target = length = float(first + last)
            unusable_switch = unusable_switch if unusable_switch < last else inf
        else:
            own_target, length = inf, inf if branch.endless else first + len(places) - 1
        other_target = inf
        for index in branch.other_targets:
            if index < len(places) and branch.cells[index] != target:
                other_target = first + index
                break

        other_train, same, opposite, broken_for, speed = inf, 0, 0, 0, 1.0
        if not branch.cell_set.isdisjoint(self._occupants):
            for distance, place in enumerate(places, start=first):
                if other := self._occupants.get(place >> 2):
                    other_train, broken_for = min(other_train, distance), max(broken_for, other.broken_for)
                    if other.place == place:
                        same, speed = same + 1, min(speed, other.speed)
                    else:
                        opposite += 1
        conflict = self._first_conflict(train, places, first) if self._expected else inf
        ahead = (own_target, other_target, other_train, conflict, first + unusable_switch, length)
        return (*ahead, distances[places[-1]], same, opposite, broken_for, speed)

    def _first_conflict(self, train: int, places: Sequence[int], first: int) -> float:
        dues, cells_at = self._due_times[train], self._cells_at
        own = self._expected[train].cells
        for distance, place in enumerate(places, start=first):
            if distance > HORIZON or (due := dues[distance]) > HORIZON:
                break
            cell = place >> 2
            # Only the first of these times at which another train is expected there counts.
            for time in (due, due - 1, due + (due < HORIZON)):
                if cells_at[time].count(cell) > (own[time] == cell):
                    if self._is_head_on(place, time):
                        return distance
                    break
        return inf

    def _is_head_on(self, place: int, time: int) -> bool:
        for view, forecast in zip(self._views, self._expected, strict=True):
            if forecast.cells[time] == place >> 2:
                heading = forecast.headings[time]
                if view.arrived or (heading != place & 3 and self._rail.may_leave(place, (heading + 2) % 4)):
                    return True
        return False

    def _forecast(self, train: int, place: int) -> _Forecast:
        if train not in self._forecasts or self._forecasts[train][0] != place:
            route, moves = [place], self._moves[train]
            for _ in range(moves[-1]):
                route.append(self._next_on_route(train, route[-1]))
            timed = [route[count] for count in moves]
            self._forecasts[train] = place, _Forecast([p >> 2 for p in timed], [p & 3 for p in timed])
        return self._forecasts[train][1]

    def _next_on_route(self, train: int, place: int) -> int:
        key = self._targets[train], place
        if key not in self._routes:
            exit = self._rail.best_exit(place, self._trains[train].target)
            self._routes[key] = place if exit is None or exit.place is None else exit.place
        return self._routes[key]

    def _walk(self, start: int) -> _Branch:
        places, unusable_switch, endless = _follow(self._rail, start)
        cells = [place >> 2 for place in places]
        targets = [index for index, cell in enumerate(cells) if cell in self._target_set]
        self._branches[start] = _Branch(places, cells, frozenset(cells), unusable_switch, targets, endless)
        return self._branches[start]


def _follow(rail: Rail, place: int) -> tuple[list[int], float, bool]:
    """Return a branch's places, the index of its first trailing switch, and whether it has no proper end."""
    places, seen, unusable_switch = [], set(), inf
    while True:
        places.append(place)
        if place in seen:
            return places, unusable_switch, True
        seen.add(place)
        exits, bits = rail.exits(place), rail.cells[place >> 2]
        if len(exits) > 1 or bits.bit_count() == 1:
            return places, unusable_switch, False
        if bits.bit_count() > 2 and bits != CROSSING:
            unusable_switch = min(unusable_switch, len(places) - 1)
        if not exits or exits[0].place is None:
            return places, unusable_switch, True
        place = exits[0].place
