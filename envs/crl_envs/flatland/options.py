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
    """A family of scenarios. Options that its `kind` does not have are None."""

    kind: str
    size: Annotated[Count, Field(ge=2, le=256)] | None = None
    width: Side | None = None
    height: Side | None = None
    lanes: Annotated[Count, Field(ge=2, le=100)] | None = None
    link_probability: Annotated[Ratio, Field(ge=0, le=1)] | None = None
    cities: Annotated[Count, Field(ge=2, le=200)] | None = None
    rails_between_cities: Few | None = None
    rail_pairs_in_city: Few | None = None
    trains: Annotated[Count, Field(ge=1, le=MAX_TRAINS)]
    speeds: Annotated[tuple[Annotated[Ratio, Field(ge=0.01, le=1)], ...], Field(min_length=1, max_length=100)]
    malfunction_rate: Annotated[Ratio, Field(ge=0, le=1)]
    malfunction_duration: tuple[Annotated[Count, Field(ge=0)], Annotated[Count, Field(le=100_000)]]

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
        layout = {key: getattr(self, key) for key in _KINDS[self.kind] if key not in _KINDS["corridor"]}
        malfunctions = Malfunctions(self.malfunction_rate, *self.malfunction_duration)
        return _SOURCES[self.kind](self.trains, self.speeds, malfunctions, **layout)


class FlatlandOptions(TimedOptions):
    """Flatland's train scheduling, compiled or in flatland-rl (the `flatland` extra)"""

    headline_metrics = ("completion", "score", "normalised_reward")
    backend_choices = get_args(Backend)

    backend: Annotated[Backend, AnySpelling] = "native"
    observation: Annotated[Observation, AnySpelling] = "compact"
    action_mask: bool = True
    choices_only: bool = False
    route_actions: bool = False
    wait_steps: Annotated[Count, Field(ge=1, le=100)] = 1
    progress_reward: bool = True
    lateness_penalty: bool = False
    delay_penalty: Penalty = 0.0
    overdue_penalty: Penalty = 0.0
    deadlock_penalty: Penalty = 0.0
    standing_penalty: Penalty = 0.0
    pool_size: PoolSize = 2048
    evaluation_pool_size: PoolSize = 1024
    map: MapOptions = MapOptions.model_validate("sparse")

    @property
    def label(self) -> str:
        return self.map.kind.capitalize()

    @property
    def agents(self) -> int:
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
        size = self.pool_size if split == "training" else self.evaluation_pool_size
        return ScenarioList(self.map.build(), split, size)

    @property
    def controls(self) -> Controls:
        return Controls(self.observation, self.choices_only, self.route_actions, self.wait_steps)

    def build(self, agents: int = 1, split: Split = "training") -> tuple[Environment, Any]:
        env, params = self.plan(agents, split)
        slots = max(agents, self.agents)
        return env, jax.tree.map(
            lambda x: make_pool(x.draw(), slots) if isinstance(x, ScenarioList) else x, params
        )

    def plan(self, agents: int, split: Split) -> tuple[Environment, Any]:
        if self.implementation == "hosted":
            return self._hosted(self.map.build(), max(agents, self.agents))
        return self._pooled(
            self.scenarios(split), ListedScenarios(self.scenarios(split)), max(agents, self.agents)
        )

    def build_for(self, scenario: Scenario, agents: int = 1) -> tuple[Environment, Any]:
        """As `build`, with one scenario in place of the map."""
        agents = max(agents, scenario.train_count)
        if self.implementation == "hosted":
            return self._hosted(scenario, agents)
        pool = make_pool([as_seen(scenario) if self.backend == "host" else scenario], agents)
        return self._pooled(pool, scenario, agents)

    def references(self, env: Environment, params: Any) -> dict[str, tuple[Environment, Any]]:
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
