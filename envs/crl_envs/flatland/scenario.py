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
    """How often trains break down, and for how long.

    At each step a train breaks with probability 1 − exp(−rate), for `shortest` + 1 to `longest` + 1 steps.
    """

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
    """A train's trip, without its speed and timetable."""

    start: Cell
    heading: int
    target: Cell


class Stop(NamedTuple):
    """An intermediate stop, which a train may make at any of `platforms`. Each is a cell and a heading."""

    platforms: tuple[tuple[Cell, int], ...]
    earliest_departure: int
    latest_arrival: int


class Train(NamedTuple):
    """One train's trip, speed and timetable."""

    start: Cell
    heading: int
    target: Cell
    speed: Fraction
    earliest_departure: int
    latest_arrival: int
    stops: tuple[Stop, ...] = ()


@dataclass(frozen=True, eq=False)
class Scenario:
    """One map with its trains, which is everything that is fixed when an episode starts.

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
        """The number of trains."""
        return len(self.trains)

    @property
    def trains_without_route(self) -> int:
        """The number of trains that cannot reach their targets."""
        rail = self.rail
        return sum(math.isinf(rail.distances(t.target)[rail.place(t.start, t.heading)]) for t in self.trains)

    def draw(self, rng: np.random.Generator) -> "Scenario":
        """Return the scenario itself, so that it can serve as a `ScenarioSource`."""
        return self


class ScenarioSource(Protocol):
    """A family of scenarios with equally many trains. It must be hashable and picklable."""

    @property
    def train_count(self) -> int:
        """The largest number of trains in a scenario."""

    def draw(self, rng: np.random.Generator) -> Scenario:
        """Draw one scenario."""


class NoScenarioError(ValueError):
    """The options allow no scenario."""


class UnsupportedScenarioError(ValueError):
    """The compiled simulator cannot run a scenario. The message names the feature."""


def check_supported(scenario: Scenario) -> None:
    """Raise an `UnsupportedScenarioError` if the scenario has features that only the host back end runs."""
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
    """Describe what is wrong with a train's start or target, or return None if nothing is.

    A start across the track is allowed. As in Flatland, such a train never departs, and has no route.
    """
    on_map = all(
        0 <= row < rail.height and 0 <= column < rail.width for row, column in (train.start, train.target)
    )
    if not (on_map and 0 <= train.heading < 4):
        return f"has the start or the target of train {number} off the map. Move it."
    if not rail.cells[rail.place(train.target, 0) >> 2]:
        return f"has no track at the target of train {number}. Move its target."
    return None


def check_size(cells: int, trains: int) -> None:
    """Raise a `ValueError` if a map's cells times its trains would take too much memory."""
    if cells * trains > MAX_CELLS_TIMES_TRAINS:
        raise ValueError(
            f"{cells:,} cells × {trains:,} trains is over {MAX_CELLS_TIMES_TRAINS:,}. "
            "Use fewer trains or a smaller map"
        )


@lru_cache(maxsize=256)
def exact_speed(speed: float) -> Fraction:
    """Return a speed as Flatland reads it: 1/k if it is within 0.01 of that, or else its decimal value."""
    nearest = Fraction(1, round(1 / speed))
    return nearest if speed < 1 and abs(nearest - speed) <= 0.01 + 1e-5 * speed else Fraction(str(speed))


def draw_line(rail: Rail, start: Cell, target: Cell, axis: int, rng: np.random.Generator) -> Line | None:
    """Draw a heading along `axis` from which `target` can be reached, or return None if there is none."""
    distances = rail.distances(target)
    headings = [h for h in (axis % 2, axis % 2 + 2) if 0 < distances[rail.place(start, h)] < np.inf]
    return Line(start, headings[rng.integers(len(headings))], target) if headings else None


class City(NamedTuple):
    """A station. Trains start at its even platforms and end at its odd ones, counted cyclically."""

    platforms: Sequence[Cell]
    axis: int


class Map(NamedTuple):
    """A rail network and its cities, without trains."""

    rail: Rail
    cities: Sequence[City] = ()


def lines_between(rail: Rail, cities: Sequence[City], count: int, rng: np.random.Generator) -> list[Line]:
    """Draw trips for pairs of trains in opposite directions, as Flatland's sparse line generator does.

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
        """Draw a map, and then a scenario on it."""
        return self.draw_on(self.draw_map(rng), rng)

    def draw_map(self, rng: np.random.Generator) -> Map:
        """Draw a map. Each subclass defines this."""
        raise NotImplementedError

    def draw_on(self, network: Map, rng: np.random.Generator) -> Scenario:
        """Draw a scenario on a given map, with trips between its cities."""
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
