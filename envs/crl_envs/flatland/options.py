"""Flatland's options, as users write them."""

from dataclasses import replace
from fractions import Fraction
from typing import Annotated, Any, Literal, Self, cast, get_args

import jax
from pydantic import BeforeValidator, Field, model_serializer, model_validator

from crl_envs.flatland.host.hosted import HostedFlatland
from crl_envs.flatland.host.mirror import as_seen
from crl_envs.flatland.host.mirrored import ListedScenarios, MirroredFlatland, MirrorParams, MirrorSetup
from crl_envs.flatland.host.simulator import FlatlandSetup
from crl_envs.flatland.maps.corridor import Corridor
from crl_envs.flatland.maps.skills import LADDER_WIDTH, Ladder, Lanes, Pathfinding
from crl_envs.flatland.maps.sparse import Sparse
from crl_envs.flatland.maps.splits import ScenarioList
from crl_envs.flatland.maps.varied import Varied
from crl_envs.flatland.measures import REFERENCES
from crl_envs.flatland.native import Flatland, FlatlandParams, Penalties, make_pool
from crl_envs.flatland.native.controls import Controls
from crl_envs.flatland.observation import Layout, Observation
from crl_envs.flatland.scenario import (
    MAX_SIDE,
    MAX_TRAINS,
    Malfunctions,
    Scenario,
    ScenarioSource,
    Traffic,
    check_size,
)
from crl_envs.host.bridge import register, registered
from crl_envs.options import TimedOptions
from crl_envs.split import Split
from crl_jax.environment import Environment
from crl_jax.names import canonical, unknown_name
from crl_jax.options import AnySpelling, Count, Options

MIXED_SPEEDS = (0.8, 0.6, 0.4, 0.2)


def _traffic(trains: int, speeds: tuple[float, ...], rate: float, *duration: int) -> dict[str, Any]:
    return {"trains": trains, "speeds": speeds, "malfunction_rate": rate, "malfunction_duration": duration}


_SPARSE_LAYOUT = {"width": 64, "height": 64, "cities": 8, "rails_between_cities": 3, "rail_pairs_in_city": 4}
# Each kind's options, with the values of its last stage in the paper.
_KINDS: dict[str, dict[str, Any]] = {
    "pathfinding": {"size": 32, **_traffic(1, (1.0,), 0.0, 0, 0)},
    "malfunction": _traffic(8, MIXED_SPEEDS, 1 / 100, 100, 100),
    "deadlock": {
        "width": 32,
        "lanes": 4,
        "link_probability": 0.5,
        **_traffic(16, MIXED_SPEEDS, 1 / 64, 1, 10),
    },
    "sparse": _SPARSE_LAYOUT | _traffic(14, MIXED_SPEEDS, 1 / 1000, 10, 30),
    "varied": _SPARSE_LAYOUT | _traffic(32, (1.0, 1.0, 0.8, 0.6, 0.5, 0.4, 1 / 3, 0.25, 0.2), 1 / 200, 5, 50),
    "corridor": _traffic(7, (1.0,), 1 / 1000, 10, 30),
}
_SOURCES = {
    "pathfinding": Pathfinding,
    "malfunction": Ladder,
    "deadlock": Lanes,
    "sparse": Sparse,
    "varied": Varied,
    "corridor": Corridor,
}


def _read_ratio(value: Any) -> Any:
    """Let `1/64` be a number, as the paper writes it."""
    try:
        return float(Fraction(value.replace(" ", ""))) if "/" in value and len(value) < 40 else value
    except (TypeError, ValueError, ZeroDivisionError, AttributeError):
        return value


Ratio = Annotated[float, BeforeValidator(_read_ratio)]
Side = Annotated[Count, Field(ge=3, le=MAX_SIDE)]
Backend = Literal["native", "host"]
Implementation = Literal["native", "hosted", "mirrored"]
PoolSize = Annotated[Count, Field(ge=1, le=1_000_000)]
Penalty = Annotated[float, Field(ge=0, le=1e6)]
Few = Annotated[Count, Field(ge=1, le=16)]


class MapOptions(Options):
    """A family of scenarios. Each option's default depends on `kind`, and is None if that kind lacks it."""

    kind: str
    """The kind of map: `pathfinding`, `malfunction`, `deadlock`, `sparse`, `varied` or `corridor`."""
    size: Annotated[Count, Field(ge=2, le=256)] | None = None
    """The length of a `pathfinding` map's side, in cells."""
    width: Side | None = None
    """The width in cells of a `deadlock`, `sparse` or `varied` map."""
    height: Side | None = None
    """The height in cells of a `sparse` or `varied` map."""
    lanes: Annotated[Count, Field(ge=2, le=100)] | None = None
    """The number of parallel tracks on a `deadlock` map."""
    link_probability: Annotated[Ratio, Field(ge=0, le=1)] | None = None
    """The chance of a crossover between two neighbouring lanes of a `deadlock` map, in each column."""
    cities: Annotated[Count, Field(ge=2, le=200)] | None = None
    """The largest number of cities on a `sparse` or `varied` map."""
    rails_between_cities: Few | None = None
    """The largest number of tracks that connect two cities on a `sparse` or `varied` map."""
    rail_pairs_in_city: Few | None = None
    """The largest number of pairs of parallel tracks within a city on a `sparse` or `varied` map."""
    trains: Annotated[Count, Field(ge=1, le=MAX_TRAINS)]
    """The number of trains."""
    speeds: Annotated[tuple[Annotated[Ratio, Field(ge=0.01, le=1)], ...], Field(min_length=1, max_length=100)]
    """The speeds, in cells a step, that each train draws its own from. They can be written as `1/2`."""
    malfunction_rate: Annotated[Ratio, Field(ge=0, le=1)]
    """The rate at which each train breaks down, per step. A fraction such as `1/64` is allowed."""
    malfunction_duration: tuple[Annotated[Count, Field(ge=0)], Annotated[Count, Field(le=100_000)]]
    """The shortest and longest draw for a breakdown, which lasts one step more than the draw."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        given = {"kind": given} if isinstance(given, str) else given
        if not isinstance(given, dict):
            return given
        if "kind" not in given:
            raise ValueError(f"needs a kind. Choose from: {', '.join(_KINDS)}")
        if (kind := canonical(str(given["kind"]))) not in _KINDS:
            raise ValueError(unknown_name("kind", kind, _KINDS))
        for key, value in given.items():
            if key in cls.model_fields and key not in ("kind", *_KINDS[kind]):
                raise ValueError(f"a {kind} map has no {key}. Its options: {', '.join(_KINDS[kind])}")
            if value is None:
                raise ValueError(f"{key} is empty; give it a value")
        return _KINDS[kind] | given | {"kind": kind}

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.malfunction_duration[0] > self.malfunction_duration[1]:
            raise ValueError("malfunction_duration should be [shortest, longest], in that order")
        rows = self.size or self.height or self.lanes or self.trains
        check_size(rows * (self.size or self.width or LADDER_WIDTH), self.trains)
        return self

    @model_serializer(mode="wrap")
    def _only_its_own(self, serialise: Any) -> dict[str, Any]:
        return {key: value for key, value in serialise(self).items() if value is not None}

    def idle_options(self) -> dict[str, str]:
        """Return the options that can have no effect, given the others, each with the reason."""
        idle = {}
        if not self.malfunction_rate and any(self.malfunction_duration):
            idle["malfunction_duration"] = "no train breaks down while the map's malfunction_rate is 0"
        if (self.width, self.lanes) == (3, 2):
            idle["link_probability"] = "two lanes of width 3 always have their only possible crossover"
        return idle

    def build(self) -> Traffic:
        """Return the family of scenarios that these options describe."""
        layout = {key: getattr(self, key) for key in _KINDS[self.kind] if key not in _KINDS["corridor"]}
        malfunctions = Malfunctions(self.malfunction_rate, *self.malfunction_duration)
        return _SOURCES[self.kind](self.trains, self.speeds, malfunctions, **layout)


class FlatlandOptions(TimedOptions):
    """Flatland's train scheduling, compiled or in flatland-rl (the `flatland` extra)"""

    headline_metrics = ("completion", "score", "normalised_reward")
    backend_choices = get_args(Backend)

    backend: Annotated[Backend, AnySpelling] = "native"
    """The simulator for the whole run: `native` is compiled in JAX, and `host` is flatland-rl itself."""
    observation: Annotated[Observation, AnySpelling] = "compact"
    """What each train observes.

    `compact` is Flatland's tree in 165 numbers, and `paper` is the same tree in the CDE paper's 935. `routes`
    describes the train's two best routes and the traffic on them, in 182 numbers.
    """
    action_mask: bool = True
    """Whether a train is offered only one action for each different outcome."""
    choices_only: bool = False
    """Whether a train is asked only before it departs, takes a switch or enters a junction.

    Elsewhere it goes on, as does a train whose deadlock is already certain.
    """
    route_actions: bool = False
    """Whether the actions are `shortest`, `detour` and `stop`, in place of Flatland's five.

    They take the exit on the shortest path, the other exit, or neither.
    """
    wait_steps: Annotated[Count, Field(ge=1, le=100)] = 1
    """A train that stands, or is ready to depart, is asked only once in this many steps."""
    progress_reward: bool = True
    """Whether the reward includes the paper's −0.05 for a step closer to the target and −1 for any other."""
    lateness_penalty: bool = False
    """Whether the reward includes Flatland's own penalty for lateness. The time limit is then terminal."""
    delay_penalty: Penalty = 0.0
    """The penalty for each step by which a train's earliest possible arrival slips."""
    overdue_penalty: Penalty = 0.0
    """The penalty that a train pays once, when it can no longer arrive within the time limit."""
    deadlock_penalty: Penalty = 0.0
    """The penalty that a train pays once, when it is certain to be caught in a deadlock."""
    standing_penalty: Penalty = 0.0
    """The penalty for each step that a train stands on the map, unless it is broken or deadlocked."""
    pool_size: PoolSize = 2048
    """The number of scenarios that each stage trains on."""
    evaluation_pool_size: PoolSize = 1024
    """The number of other scenarios that each task's evaluation draws from."""
    map: MapOptions = MapOptions.model_validate("sparse")
    """The maps to play on: the name of a kind, or a mapping with `kind` beside that kind's options."""

    @property
    def label(self) -> str:
        """The default name of a task, which is its kind of map."""
        return self.map.kind.capitalize()

    @property
    def agents(self) -> int:
        """The number of trains."""
        return self.map.trains

    @property
    def implementation(self) -> Implementation:
        """Which of the three implementations these options select.

        - "native" is the compiled simulator.
        - "hosted" is flatland-rl, with the paper's observations and rewards computed beside it on the host.
          It draws a new scenario for each episode.
        - "mirrored" is flatland-rl too, but its trains are copied to the device at each step, where the
          compiled code computes the observations and rewards. Its scenarios are those of the pools.

        `backend: host` is "hosted" unless an option asks for something that only the compiled code computes.
        """
        if self.backend == "native":
            return "native"
        return "mirrored" if self._compiled_only_options else "hosted"

    @property
    def simulator_package(self) -> str | None:
        """The module of flatland-rl on the host back end, and None on the compiled one."""
        return "flatland" if self.backend == "host" else None

    @property
    def backend_note(self) -> str | None:
        """A sentence that says which of its two implementations the host back end uses, and why."""
        if self.implementation == "native":
            return None
        if self.implementation == "hosted":
            return (
                "The host back end is hosted: observations and rewards are computed beside flatland-rl, "
                "and each episode draws a new scenario."
            )
        return (
            f"The host back end is mirrored, because of {', '.join(self._compiled_only_options)}: compiled "
            "code computes observations and rewards from flatland-rl's trains, and scenarios come from pools."
        )

    def idle_options(self) -> dict[str, str]:
        """Return the options that can have no effect, given the others, each with the reason."""
        idle = {f"map.{name}": reason for name, reason in self.map.idle_options().items()}
        if self.implementation == "hosted":
            reason = "the host back end draws a new scenario for each episode"
            idle |= dict.fromkeys(("pool_size", "evaluation_pool_size"), reason)
        # A lone train is also stuck where the track breaks off, which flatland-rl's own maps do not rule out.
        if self.map.trains == 1 and self.map.kind not in ("sparse", "varied"):
            idle["deadlock_penalty"] = "a deadlock takes two trains, and the map has one"
        return idle

    def scenarios(self, split: Split = "training") -> ScenarioList:
        """Describe the list of scenarios for training or for evaluation. Its `draw` generates them."""
        size = self.pool_size if split == "training" else self.evaluation_pool_size
        return ScenarioList(self.map.build(), split, size)

    @property
    def controls(self) -> Controls:
        """What the trains observe, when they are asked, and what their actions mean."""
        return Controls(self.observation, self.choices_only, self.route_actions, self.wait_steps)

    def build(self, agents: int = 1, split: Split = "training") -> tuple[Environment, Any]:
        """Return the environment and its parameters, generating the pool of scenarios if it needs one."""
        env, params = self.plan(agents, split)
        slots = max(agents, self.agents)
        return env, jax.tree.map(
            lambda x: make_pool(x.draw(), slots) if isinstance(x, ScenarioList) else x, params
        )

    def plan(self, agents: int, split: Split) -> tuple[Environment, Any]:
        """Return what `build` does, but with a `ScenarioList` in place of the pool."""
        if self.implementation == "hosted":
            return self._hosted(self.map.build(), max(agents, self.agents))
        return self._pooled(
            self.scenarios(split), ListedScenarios(self.scenarios(split)), max(agents, self.agents)
        )

    def build_for(self, scenario: Scenario, agents: int = 1) -> tuple[Environment, Any]:
        """Return an environment and parameters that play one given scenario in place of `map`."""
        agents = max(agents, scenario.train_count)
        if self.implementation == "hosted":
            return self._hosted(scenario, agents)
        pool = make_pool([as_seen(scenario) if self.backend == "host" else scenario], agents)
        return self._pooled(pool, scenario, agents)

    def references(self, env: Environment, params: Any) -> dict[str, tuple[Environment, Any]]:
        """Return, by name, an environment and parameters in which each reference policy drives."""

        def driven(setup: Any, name: str) -> int:
            return register(replace(registered(int(setup)), reference=name))

        if isinstance(env, Flatland):
            return {name: (replace(env, driver=name), params) for name in REFERENCES}
        if isinstance(env, MirroredFlatland):
            return {name: (env, params._replace(setup=driven(params.setup, name))) for name in REFERENCES}
        return {name: (env, driven(params, name)) for name in REFERENCES}

    @property
    def _penalties(self) -> Penalties | None:
        given = self.delay_penalty, self.overdue_penalty, self.deadlock_penalty, self.standing_penalty
        return Penalties(*given) if any(given) else None

    @property
    def _compiled_only_options(self) -> list[str]:
        """The options that ask for other observations, controls or rewards than the paper's."""
        names = ["choices_only", "route_actions", "wait_steps", "progress_reward"]
        names += [f"{cause}_penalty" for cause in ("delay", "overdue", "deadlock", "standing")]
        changed = [
            name for name in names if getattr(self, name) != FlatlandOptions.model_fields[name].default
        ]
        return changed if self.observation in get_args(Layout) else ["observation", *changed]

    def _hosted(self, source: ScenarioSource, agents: int) -> tuple[Environment, Any]:
        env = HostedFlatland(agents, cast(Layout, self.observation))
        return env, env.params_of(FlatlandSetup(source, self.action_mask, self.lateness_penalty))

    def _pooled(self, pool: Any, source: ListedScenarios | Scenario, agents: int) -> tuple[Environment, Any]:
        env = Flatland(agents, self.observation, None, self.choices_only, self.route_actions, self.wait_steps)
        params = FlatlandParams(
            pool, self.action_mask, self.progress_reward, self.lateness_penalty, penalties=self._penalties
        )
        if self.backend == "native":
            return env, params
        has_stops = isinstance(source, Scenario) and any(train.stops for train in source.trains)
        return MirroredFlatland(env, has_stops), MirrorParams(register(MirrorSetup(source, agents)), params)
