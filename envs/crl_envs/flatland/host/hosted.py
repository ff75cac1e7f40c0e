"""flatland-rl as an `Environment`, with the observations and rewards computed on the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from crl_envs.flatland.host import simulator
from crl_envs.flatland.host.simulator import FlatlandSetup
from crl_envs.flatland.observation import Layout, TreeVector
from crl_envs.flatland.rail import ACTIONS
from crl_envs.flatland.tree import FEATURES, NODES
from crl_envs.host.bridge import Bridge, register
from crl_jax.environment import EnvSpec, TimeStep


@dataclass(frozen=True)
class HostedFlatland:
    """flatland-rl on the host, with room for `agents` trains. Trains that a scenario lacks are terminated."""

    agents: int
    layout: Layout = "compact"

    @property
    def spec(self) -> EnvSpec:
        """The shape of the observations, the names of the actions and the number of agents."""
        vector = TreeVector(self.layout)
        return EnvSpec((vector.size,), ACTIONS, agents=self.agents, packing=vector, scaled=True)

    def params_of(self, setup: FlatlandSetup) -> int:
        """Return the parameters with which `reset` starts simulators of `setup`."""
        if setup.source.train_count > self.agents:
            raise ValueError(f"{setup.source.train_count} trains need that many agents, not {self.agents}")
        return register(setup)

    def reset(self, key: Array, params: Any) -> tuple[Array, TimeStep]:
        """Start a simulator on the host, and return its ticket and first time step."""
        ticket, outputs = self._bridge.start(params, key)
        return ticket, self._timestep(outputs)

    def step(
        self, key: Array, state: Array, action: Array, params: Any, active: Any = True, restart: bool = True
    ) -> tuple[Array, TimeStep]:
        """Step the trains, unless `active` is false. With `restart`, an ending starts a new episode."""
        ticket, outputs = self._bridge.step(state, action, active, restart)
        return ticket, self._timestep(outputs)

    def close(self, state: Array) -> None:
        """End the simulator on the host."""
        self._bridge.close(state)

    @property
    def _bridge(self) -> Bridge:
        shapes = [
            (len(simulator.MEASURES),),
            (self.agents, simulator.MASKED + len(ACTIONS)),
            (self.agents, NODES, FEATURES + 1),
        ]
        return Bridge(tuple(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes))

    def _timestep(self, outputs: Sequence[Array]) -> TimeStep:
        measures, status, trees = outputs
        observation = TreeVector(self.layout).encode(trees)
        return TimeStep(
            observation=observation,
            reward=status[:, simulator.REWARD],
            terminated=status[:, simulator.UNDERWAY] == 0,
            truncated=status[:, simulator.TRUNCATED] > 0,
            final_observation=observation,
            action_mask=status[:, simulator.MASKED :] == 0,
            deciding=status[:, simulator.DECIDING] > 0,
            info=dict(zip(simulator.MEASURES, measures, strict=True)),
        )
