"""Converting a scenario to flatland-rl's own `RailEnv`, and back."""

import math
import pickle
import sys
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
from flatland.core.effects_generator import (
    EffectsGenerator,
    find_all_effects_generators,
    make_multi_effects_generator,
)
from flatland.core.env_observation_builder import ObservationBuilder
from flatland.envs.malfunction_effects_generators import (
    ConditionalMalfunctionEffectsGenerator,
    IntermediateStopMalfunctionEffectsGenerator,
    MalfunctionEffectsGenerator,
    on_map_state_condition,
)
from flatland.envs.malfunction_generators import (
    FileMalfunctionGen,
    Malfunction,
    MalfunctionParameters,
    NoMalfunctionGen,
    ParamMalfunctionGen,
)
from flatland.envs.persistence import RailEnvPersister
from flatland.envs.rail_env import RailEnv
from flatland.envs.rail_generators import rail_from_grid_transition_map
from flatland.envs.rail_grid_transition_map import RailGridTransitionMap
from flatland.envs.rail_trainrun_data_structures import Waypoint
from flatland.envs.timetable_utils import Line, Timetable

from crl_envs.flatland.files.loading import stored_scenario
from crl_envs.flatland.files.plain_data import ScenarioFileError
from crl_envs.flatland.rail import Rail
from crl_envs.flatland.scenario import (
    MAX_TIME,
    ExtraMalfunctions,
    Malfunctions,
    Scenario,
    Train,
    UnsupportedScenarioError,
)

_MAPS_BETWEEN_CLEARINGS = 16
_maps_made = count(1)


class Breakdowns(ParamMalfunctionGen):
    """Draws breakdowns as Flatland does, without its 8 MB table. Every policy meets the same breakdowns."""

    def __init__(self, malfunctions: Malfunctions, rng: np.random.Generator) -> None:
        super().__init__(MalfunctionParameters(*malfunctions))
        self._malfunctions, self._rng = malfunctions, rng
        self._probability = -math.expm1(-malfunctions.rate)

    def generate(self, _: Any) -> Malfunction | None:
        """Draw whether one train breaks down in this step, and for how long."""
        if self._rng.random() >= self._probability:
            return None
        return Malfunction(
            int(self._rng.integers(self._malfunctions.shortest, self._malfunctions.longest + 1)) + 1
        )


class _NoObservation(ObservationBuilder):
    def get_many(self, handles: Any = None) -> dict[int, Any]:
        return {}


def make_rail_env(scenario: Scenario, rng: np.random.Generator, observer: Any = None) -> RailEnv:
    """Return a scenario as a `RailEnv` that has been reset. `observer` is a Flatland observation builder."""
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
        # Only the extra malfunctions use this seed. How often they draw depends on the policy, so they must
        # not share `rng`'s stream.
        random_seed=int(rng.spawn(1)[0].integers(2**32)),
    )
    if extra := scenario.extra_malfunctions:
        env.effects_generator = make_multi_effects_generator(
            *(_effects_generator(source) for source in extra if not source.after_ordinary),
            env.effects_generator,
            *(_effects_generator(source) for source in extra if source.after_ordinary),
        )
    env.reset()
    return env


def scenario_of(env: RailEnv) -> Scenario:
    """Return the scenario that a `RailEnv` was last reset to, without its rewards and observation builder."""
    if not env.agents:
        raise ValueError("the environment has no trains yet; reset it first")
    if not env.remove_agents_at_target:
        raise UnsupportedScenarioError("neither back end supports remove_agents_at_target=False. Leave it on")
    _check_describable(env)
    try:
        scenario = stored_scenario(pickle.dumps(RailEnvPersister.get_full_state(env)))
    except ScenarioFileError as error:
        raise UnsupportedScenarioError(f"the environment {error}") from None
    return replace(
        scenario, acceleration=Fraction(env.acceleration_delta), braking=-Fraction(env.braking_delta)
    )


def scenario_seen_in(env: RailEnv) -> Scenario:
    """Return what an agent is shown of an episode: its track, timetable and ordinary malfunctions.

    Unlike `scenario_of`, this is not enough to simulate the episode, so `env` may have any effects.
    """
    rail, trains = Rail(env.rail.grid.astype(np.uint16)), []
    for number, agent in enumerate(env.agents):
        (start, heading), (target, _) = agent.initial_configuration, min(agent.targets)
        if any(cell != target for cell, _ in agent.targets):
            raise UnsupportedScenarioError(f"train {number} has several target cells. Give it only one")
        departure = int(agent.earliest_departure or 0)
        arrival = sys.maxsize if agent.latest_arrival is None else int(agent.latest_arrival)
        trains.append(Train(start, int(heading), target, agent.speed_counter.max_speed, departure, arrival))
    return Scenario(rail, tuple(trains), int(env._max_episode_steps or MAX_TIME), ordinary_malfunctions(env))


def ordinary_malfunctions(env: RailEnv) -> Malfunctions:
    """Return the parameters of the breakdowns that can strike any train at any step, where they are known."""
    effects = find_all_effects_generators(env.effects_generator, MalfunctionEffectsGenerator)
    known = [
        e.malfunction_generator for e in effects if isinstance(e.malfunction_generator, ParamMalfunctionGen)
    ]
    active = [Malfunctions(*generator.get_process_data()) for generator in known if generator.MFP[0]]
    return active[-1] if active else Malfunctions()


def _check_describable(env: RailEnv) -> None:
    """Refuse the code that Flatland leaves out of a saved state, where it would pass for no effect at all."""
    generators = [env.malfunction_generator]
    for effect in find_all_effects_generators(env.effects_generator, EffectsGenerator):
        if isinstance(effect, MalfunctionEffectsGenerator):
            generators.append(effect.malfunction_generator)
        elif type(effect) is EffectsGenerator and any(vars(effect).values()):
            raise UnsupportedScenarioError(
                "neither back end supports an effects generator with callbacks. Play the environment itself, "
                "with crl_lab.rail_policy.RailPolicy"
            )
    if {*map(type, generators)} - {ParamMalfunctionGen, NoMalfunctionGen, FileMalfunctionGen, Breakdowns}:
        raise UnsupportedScenarioError(
            "neither back end supports a custom malfunction generator. Use ParamMalfunctionGen"
        )


def _effects_generator(source: ExtraMalfunctions) -> EffectsGenerator:
    if source.condition == "at stops":
        return IntermediateStopMalfunctionEffectsGenerator(*source.malfunctions, source.earliest)
    condition = on_map_state_condition if source.condition == "on the map" else None
    return ConditionalMalfunctionEffectsGenerator(
        *source.malfunctions, source.earliest, source.most, condition
    )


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
