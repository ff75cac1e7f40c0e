"""A scenario as flatland-rl's own `RailEnv`, and back."""

import math
import pickle
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
from flatland.core.env_observation_builder import ObservationBuilder
from flatland.envs.malfunction_generators import (
    FileMalfunctionGen,
    Malfunction,
    MalfunctionProcessData,
    NoMalfunctionGen,
    ParamMalfunctionGen,
)
from flatland.envs.persistence import RailEnvPersister
from flatland.envs.rail_env import RailEnv
from flatland.envs.rail_generators import rail_from_grid_transition_map
from flatland.envs.rail_grid_transition_map import RailGridTransitionMap
from flatland.envs.rail_trainrun_data_structures import Waypoint
from flatland.envs.timetable_utils import Line, Timetable

from crl_envs.flatland.files import stored_scenario
from crl_envs.flatland.rail import Rail
from crl_envs.flatland.scenario import Malfunctions, Scenario, Train, UnsupportedScenarioError
from crl_envs.flatland.stored import ScenarioFileError

_MAPS_BETWEEN_CLEARINGS = 16
_maps_made = count(1)


class Breakdowns:
    """Flatland's distribution, without its 8 MB table of draws. Every policy meets the same breakdowns."""

    def __init__(self, malfunctions: Malfunctions, rng: np.random.Generator) -> None:
        self._malfunctions, self._rng = malfunctions, rng
        self._probability = -math.expm1(-malfunctions.rate)

    def generate(self, _: Any) -> Malfunction | None:
        if self._rng.random() >= self._probability:
            return None
        return Malfunction(
            int(self._rng.integers(self._malfunctions.shortest, self._malfunctions.longest + 1)) + 1
        )

    def get_process_data(self) -> MalfunctionProcessData:
        return MalfunctionProcessData(*self._malfunctions)


class _NoObservation(ObservationBuilder):
    def get_many(self, handles: Any = None) -> dict[int, Any]:
        return {}


def make_rail_env(scenario: Scenario, rng: np.random.Generator, observer: Any = None) -> RailEnv:
    """Already reset. `rng` draws the malfunctions, and `observer` is a Flatland observation builder."""
    rail, trains = scenario.rail, scenario.trains
    # Flatland would take longer to find these than to play the episode.
    distances = np.stack([rail.distances(train.target) for train in trains]).reshape(-1, *rail.grid.shape, 4)
    extras = {"distance_map": distances, "level_free_positions": set(scenario.level_free)}
    line = Line(dict(enumerate(map(_waypoints, trains))), [train.speed for train in trains])
    timetable = Timetable(
        [[train.earliest_departure, *(s.earliest_departure for s in train.stops), None] for train in trains],
        [[None, *(s.latest_arrival for s in train.stops), train.latest_arrival] for train in trains],
        scenario.time_limit,
    )
    env = RailEnv(
        rail.width,
        rail.height,
        rail_generator=rail_from_grid_transition_map(_transition_map(rail), extras),
        line_generator=lambda *_: line,
        timetable_generator=lambda *_: timetable,
        number_of_agents=len(trains),
        obs_builder_object=observer or _NoObservation(),
        malfunction_generator=Breakdowns(scenario.malfunctions, rng),
        acceleration_delta=scenario.acceleration,
        braking_delta=-scenario.braking,
        random_seed=0,
    )
    env.reset()
    return env


def scenario_of(env: RailEnv) -> Scenario:
    """The episode that `env` was last reset to, from its start, without its rewards and observations."""
    if not env.agents:
        raise ValueError("the environment has no trains yet; reset it first")
    if not env.remove_agents_at_target:
        raise UnsupportedScenarioError("neither back end supports remove_agents_at_target=False. Leave it on")
    try:
        scenario = stored_scenario(pickle.dumps(RailEnvPersister.get_full_state(env)))
    except ScenarioFileError as error:
        raise UnsupportedScenarioError(f"the environment {error}") from None
    return replace(
        scenario,
        malfunctions=_malfunctions_of(env.malfunction_generator, scenario.malfunctions),
        acceleration=Fraction(env.acceleration_delta),
        braking=-Fraction(env.braking_delta),
    )


def _malfunctions_of(generator: Any, stored: Malfunctions) -> Malfunctions:
    """Flatland stores only its own generator's parameters. Any other would pass for no breakdowns at all."""
    if isinstance(generator, Breakdowns):
        return Malfunctions(*generator.get_process_data())
    if type(generator) not in (ParamMalfunctionGen, NoMalfunctionGen, FileMalfunctionGen):
        raise UnsupportedScenarioError(
            "neither back end supports a custom malfunction generator. Use ParamMalfunctionGen"
        )
    return stored


def _waypoints(train: Train) -> list[list[Waypoint]]:
    stops = [[Waypoint(*platform) for platform in stop.platforms] for stop in train.stops]
    return [[Waypoint(train.start, train.heading)], *stops, [Waypoint(train.target, None)]]


@lru_cache(maxsize=4)
def _transition_map(rail: Rail) -> RailGridTransitionMap:
    if next(_maps_made) % _MAPS_BETWEEN_CLEARINGS == 0:
        # Flatland caches millions of answers by map, which keeps every old map alive.
        for owner in RailGridTransitionMap.__mro__:
            for member in vars(owner).values():
                if hasattr(member, "cache_clear"):
                    member.cache_clear()
    return RailGridTransitionMap(rail.width, rail.height, grid=rail.grid)
