"""All that is fixed when an episode starts, and Flatland's rules for drawing lines and timetables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple, Protocol

import numpy as np

from crl_envs.flatland.rail import Cell, Rail

MAX_SIDE, MAX_TRAINS, MAX_TIME = 1000, 5000, 100_000
# Flatland keeps a distance map of the whole grid for each train.
MAX_CELLS_TIMES_TRAINS = 100_000_000


class Malfunctions(NamedTuple):
    """Per step, a train breaks with probability 1 − exp(−rate), for `shortest` + 1 to `longest` + 1 steps."""

    rate: float = 0.0
    shortest: int = 0
    longest: int = 0


Condition = Literal["anywhere", "on the map", "at stops"]


class ExtraMalfunctions(NamedTuple):
    """A further source of breakdowns, such as delays at stops. In flatland-rl it is an effects generator.

    Attributes:
        condition: Where a train must be for it to strike. At stops, the train must also be standing.
        earliest: The first step at which it can strike.
        most: How many breakdowns it may cause in an episode, if there is a limit.
        after_ordinary: Whether it draws after the scenario's ordinary malfunctions. If two sources strike a
            train in one step, the first decides how long for.
    """

    malfunctions: Malfunctions
    condition: Condition = "anywhere"
    earliest: int = 0
    most: int | None = None
    after_ordinary: bool = False


class Line(NamedTuple):
    start: Cell
    heading: int
    target: Cell


class Stop(NamedTuple):
    """A call on the way, at any one of `platforms`, which are cells with headings."""

    platforms: tuple[tuple[Cell, int], ...]
    earliest_departure: int
    latest_arrival: int


class Train(NamedTuple):
    start: Cell
    heading: int
    target: Cell
    speed: Fraction
    earliest_departure: int
    latest_arrival: int
    stops: tuple[Stop, ...] = ()


@dataclass(frozen=True, eq=False)
class Scenario:
    """One map with its trains.

    Attributes:
        level_free: The crossings where one track bridges the other.
        acceleration, braking: The speed that a train gains or loses in a step.
        extra_malfunctions: The sources of breakdowns beside `malfunctions`.
    """

    rail: Rail
    trains: tuple[Train, ...]
    time_limit: int
    malfunctions: Malfunctions = Malfunctions()  # noqa: RUF009
    level_free: frozenset[Cell] = frozenset()
    acceleration: Fraction = Fraction(1)
    braking: Fraction = Fraction(1)
    extra_malfunctions: tuple[ExtraMalfunctions, ...] = ()

    @property
    def train_count(self) -> int:
        return len(self.trains)

    @property
    def trains_without_route(self) -> int:
        rail = self.rail
        return sum(math.isinf(rail.distances(t.target)[rail.place(t.start, t.heading)]) for t in self.trains)

    def draw(self, rng: np.random.Generator) -> "Scenario":
        return self


class ScenarioSource(Protocol):
    """A family of scenarios with equally many trains. It must be hashable and picklable."""

    @property
    def train_count(self) -> int: ...

    def draw(self, rng: np.random.Generator) -> Scenario: ...


class NoScenarioError(ValueError):
    """The options allow no scenario."""


class UnsupportedScenarioError(ValueError):
    """The compiled simulator cannot run a scenario. The message names the feature."""


def check_supported(scenario: Scenario) -> None:
    fastest = max(train.speed for train in scenario.trains)
    features = {
        "intermediate stops": any(train.stops for train in scenario.trains),
        "level-free crossings": scenario.level_free,
        "delays at stops and other extra malfunctions": scenario.extra_malfunctions,
        "gradual acceleration": scenario.acceleration < fastest,
        "gradual braking": scenario.braking < fastest,
    }
    if used := [name for name, found in features.items() if found]:
        raise UnsupportedScenarioError(
            f"the compiled simulator does not support {' or '.join(used)}. "
            'Use the host back end: --backend host, or in Python backend="host"'
        )


def misplacement(number: int, train: Train, rail: Rail) -> str | None:
    """One that starts across the track is no fault: as in Flatland, it never departs, and has no route."""
    on_map = all(
        0 <= row < rail.height and 0 <= column < rail.width for row, column in (train.start, train.target)
    )
    if not (on_map and 0 <= train.heading < 4):
        return f"has the start or the target of train {number} off the map. Move it."
    if not rail.cells[rail.place(train.target, 0) >> 2]:
        return f"has no track at the target of train {number}. Move its target."
    return None


def check_size(cells: int, trains: int) -> None:
    if cells * trains > MAX_CELLS_TIMES_TRAINS:
        raise ValueError(
            f"{cells:,} cells × {trains:,} trains is over {MAX_CELLS_TIMES_TRAINS:,}. "
            "Use fewer trains or a smaller map"
        )


@lru_cache(maxsize=256)
def exact_speed(speed: float) -> Fraction:
    """As Flatland reads it: within 0.01 of 1/k it is 1/k, and otherwise its decimal value."""
    nearest = Fraction(1, round(1 / speed))
    return nearest if speed < 1 and abs(nearest - speed) <= 0.01 + 1e-5 * speed else Fraction(str(speed))


def draw_line(rail: Rail, start: Cell, target: Cell, axis: int, rng: np.random.Generator) -> Line | None:
    """A heading along `axis` from which the target can be reached, if the trip is possible and not empty."""
    distances = rail.distances(target)
    headings = [h for h in (axis % 2, axis % 2 + 2) if 0 < distances[rail.place(start, h)] < np.inf]
    return Line(start, headings[rng.integers(len(headings))], target) if headings else None


class City(NamedTuple):
    """Trains start at even platforms and end at odd ones, counted round and round."""

    platforms: Sequence[Cell]
    axis: int


class Map(NamedTuple):
    rail: Rail
    cities: Sequence[City] = ()


def lines_between(rail: Rail, cities: Sequence[City], count: int, rng: np.random.Generator) -> list[Line]:
    """Pairs of trains in opposite directions, as Flatland's sparse line generator draws them.

    A pair is drawn again if a train would start on its target or could not reach it.
    """

    def between(origin: City, goal: City) -> Line | None:
        start = origin.platforms[2 * int(rng.integers(10)) % len(origin.platforms)]
        target = goal.platforms[(2 * int(rng.integers(10)) + 1) % len(goal.platforms)]
        return draw_line(rail, start, target, origin.axis, rng)

    lines: list[Line] = []
    for _ in range(100 + 20 * count):
        first, second = (cities[index] for index in rng.permutation(len(cities))[:2].tolist())
        if (there := between(first, second)) and (back := between(second, first)):
            lines += [there, back]
        if len(lines) >= count:
            return lines[:count]
    raise NoScenarioError("its stations are not connected")


@dataclass(frozen=True)
class Traffic:
    """A family of maps with trains. Each train's speed is one entry of `speeds`, drawn uniformly."""

    train_count: int
    speeds: tuple[float, ...] = (1.0,)
    malfunctions: Malfunctions = Malfunctions()  # noqa: RUF009

    def draw(self, rng: np.random.Generator) -> Scenario:
        return self.draw_on(self.draw_map(rng), rng)

    def draw_map(self, rng: np.random.Generator) -> Map:
        raise NotImplementedError

    def draw_on(self, network: Map, rng: np.random.Generator) -> Scenario:
        rail, cities = network
        return self.schedule(rail, lines_between(rail, cities, self.train_count, rng), len(cities), rng)

    def schedule(self, rail: Rail, lines: Sequence[Line], cities: int, rng: np.random.Generator) -> Scenario:
        """Give the lines speeds, and Flatland's standard timetable."""
        speeds = [
            exact_speed(self.speeds[index]) for index in rng.integers(len(self.speeds), size=len(lines))
        ]
        times = [
            (int(rail.distances(line.target)[rail.place(line.start, line.heading)]) + 1) / speed
            for line, speed in zip(lines, speeds, strict=True)
        ]
        margin = sum(times) / len(times) * 0.2
        ceiling = 3 * int(8 * (rail.width + rail.height + len(lines) / cities))
        limit = min(int(math.ceil(max(times) * 1.5) + margin), ceiling)
        trains = []
        for line, speed, time in zip(lines, speeds, times, strict=True):
            allowance = math.ceil(time * 1.3 + margin)
            departure = int(rng.integers(max(limit - int(limit * 0.05) - allowance, 1)))
            trains.append(Train(*line, speed, departure, departure + allowance))
        return Scenario(rail, tuple(trains), limit, self.malfunctions)
