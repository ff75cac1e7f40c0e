"""An environment of your own: walk along a line to a marked cell.

crl train examples/number-line.yaml --plugin examples/number_line.py
"""

from dataclasses import dataclass
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from crl_envs import EnvOptions
from crl_jax import EnvSpec, TimeStep

MOVES = {"left": -1, "right": 1, "jump-left": -3, "jump-right": 3}


@dataclass(frozen=True)
class NumberLine:
    """Fields are static. The parameter, a time limit, is traced. The state is (cell, goal, time)."""

    cells: int

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec((2 * self.cells,), tuple(MOVES))

    def reset(self, key: Array, time_limit: Array) -> tuple[Array, TimeStep]:
        state = jnp.append(jax.random.choice(key, self.cells, (2,), replace=False), 0)
        return state, TimeStep.first(self.observe(state), jnp.ones(len(MOVES), bool))

    def step(self, key: Array, state: Array, action: Array, time_limit: Array) -> tuple[Array, TimeStep]:
        cell = jnp.clip(state[0] + jnp.array(list(MOVES.values()))[action], 0, self.cells - 1)
        moved = jnp.array([cell, state[1], state[2] + 1])
        arrived, late = cell == state[1], moved[2] >= time_limit
        restarted, first = self.reset(key, time_limit)  # An environment starts its next episode itself.
        state = jnp.where(arrived | late, restarted, moved)
        return state, first.replace(
            observation=self.observe(state),
            reward=jnp.float32(arrived),
            terminated=arrived,
            truncated=late,
            final_observation=self.observe(moved),
        )

    def observe(self, state: Array) -> Array:
        return jax.nn.one_hot(state[:2], self.cells).ravel()


class NumberLineOptions(EnvOptions):
    """Walk along a line to a marked cell"""

    cells: Annotated[int, Field(ge=2, le=1000)] = 12

    def build(self, agents: int = 1) -> tuple[NumberLine, int]:
        return NumberLine(self.cells), self.cells


ENVIRONMENTS = {"number-line": NumberLineOptions}
