"""Real flatland-rl behind the bridge, with the compiled simulator's controls and penalties.

flatland-rl moves the trains. The device has the same scenario in a pool, and works out the rest.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_envs.flatland.host.mirror import Mirror
from crl_envs.flatland.host.simulator import Episodes, require_flatland
from crl_envs.flatland.maps.splits import SCENARIOS_PER_MAP, ScenarioList
from crl_envs.flatland.measures import PROGRESS_REWARD
from crl_envs.flatland.native import Flatland, FlatlandParams, FlatlandState, Rewards, Trains
from crl_envs.flatland.scenario import Scenario
from crl_envs.host.bridge import Bridge
from crl_envs.host.simulator import Outputs
from crl_jax.batching import select
from crl_jax.environment import EnvSpec, TimeStep

_draw_on_map = lru_cache(maxsize=16)(ScenarioList.draw_on_map)


@dataclass(frozen=True)
class ListedScenarios:
    """A `ScenarioSource` that draws from a list."""

    scenarios: ScenarioList

    @property
    def train_count(self) -> int:
        """The largest number of trains in a scenario."""
        return self.scenarios.family.train_count

    def index(self, rng: np.random.Generator) -> int:
        """Draw the index of a scenario in the list."""
        return int(rng.integers(self.scenarios.size))

    def draw(self, rng: np.random.Generator) -> Scenario:
        """Generate the scenario whose index `index` would draw from the same `rng`."""
        number, place = divmod(self.index(rng), SCENARIOS_PER_MAP)
        return _draw_on_map(self.scenarios, number)[place]


@dataclass(frozen=True)
class MirrorSetup:
    """A `Setup` for scenarios that the device also has. With a `reference`, that policy drives."""

    source: ListedScenarios | Scenario
    slots: int
    reference: str | None = None

    def start(self, seed: list[int]) -> tuple["MirrorSimulator", Outputs]:
        """Start a simulator, and return it with the index of its first scenario."""
        require_flatland()
        simulator = MirrorSimulator(self, seed)
        return simulator, (np.array([simulator.index, 0]), np.zeros((0, 5), np.int32), np.zeros(0))


class MirrorSimulator(Episodes):
    """A `Simulator` that sends the trains' raw state, so that the device can compute their observations."""

    def __init__(self, setup: MirrorSetup, seed: list[int]) -> None:
        self._slots = setup.slots
        super().__init__(setup.source, setup.reference, seed)

    def step(self, action: list[int], restart: bool) -> Outputs:
        """Step the trains. Return the next scenario's index and the time, their state, and their lateness."""
        self._restarts, episode = restart, self.episode
        progress = episode.step(
            self._driver() if self._driver else dict(enumerate(action[: len(episode.views)])), False
        )
        trains, closer = self._mirror.read(episode.env), np.zeros(self._slots, np.int32)
        closer[: len(progress)] = np.equal(progress, PROGRESS_REWARD)
        lateness = np.array(list(episode.env.rewards_dict.values()), np.float64)
        if episode.over and restart:
            self._begin_episode()
        rows = np.column_stack([trains.place, trains.state, trains.progress, trains.broken_for, closer])
        return np.array([self.index, trains.time]), rows, lateness

    def _begin_episode(self) -> None:
        source = self._source
        self.index = source.index(self._layout_rng(self._next)) if isinstance(source, ListedScenarios) else 0
        super()._begin_episode()
        self._mirror = Mirror(self.episode.scenario, self._slots)


class MirrorParams(NamedTuple):
    """The compiled simulator's parameters, and the number of a `MirrorSetup` with the same scenarios."""

    setup: Any
    native: FlatlandParams


class MirrorState(NamedTuple):
    """A handle to the simulator on the host, and the device's copy of its state."""

    ticket: Array
    native: FlatlandState


@dataclass(frozen=True)
class MirroredFlatland:
    """An `Environment` in which flatland-rl moves the trains, and `native` computes all that agents get.

    Attributes:
        has_stops: Whether a train may have intermediate stops. Flatland's penalties there are fractions of a
            step, and all its others are whole numbers.
    """

    native: Flatland
    has_stops: bool = False

    @property
    def spec(self) -> EnvSpec:
        """The shape of the observations, the names of the actions and the number of agents."""
        return self.native.spec

    def reset(self, key: Array, params: MirrorParams) -> tuple[MirrorState, TimeStep]:
        """Start a simulator on the host, and return its state and first time step."""
        ticket, ((index, _), *_) = self._bridge.start(params.setup, key)
        state, timestep = self._begin(key, params.native, index)
        return MirrorState(ticket, state), timestep

    def step(
        self,
        key: Array,
        state: MirrorState,
        action: Array,
        params: MirrorParams,
        active: Any = True,
        restart: bool = True,
    ) -> tuple[MirrorState, TimeStep]:
        """Step the trains, unless `active` is false. With `restart`, an ending starts a new episode."""
        before, rules = state.native, params.native
        commands = self.native.controls.commands(
            rules.pool.railway(before.scenario), before.trains, before.stuck, action
        )
        ticket, ((index, time), rows, lateness) = self._bridge.step(state.ticket, commands, active, restart)
        *trains, closer = rows.T
        after, timestep = self.native.account(
            before, Trains(time, *trains), Rewards(closer > 0, lateness), rules
        )
        after = select(timestep.ended.all() & restart, self._begin(key, rules, index)[0], after)
        return MirrorState(ticket, select(jnp.asarray(active), after, before)), timestep

    def close(self, state: MirrorState) -> None:
        """End the simulator on the host."""
        self._bridge.close(state.ticket)

    def _begin(self, key: Array, params: FlatlandParams, index: Array) -> tuple[FlatlandState, TimeStep]:
        state, timestep = self.native.reset(key, params, index)
        totals = state.totals._replace(lateness=state.totals.lateness.astype(self._reward_type))
        return state.replace(totals=totals), timestep

    @property
    def _reward_type(self) -> Any:
        return np.float32 if self.has_stops else np.int32

    @property
    def _bridge(self) -> Bridge:
        agents = self.native.agents
        outputs = ((2,), np.int32), ((agents, 5), np.int32), ((agents,), self._reward_type)
        return Bridge(tuple(jax.ShapeDtypeStruct(*output) for output in outputs))
