"""Tiny environments whose true values are known."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from crl_jax import EnvSpec, TimeStep

STATES, ACTIONS = 3, ("a", "b")


class Tables(NamedTuple):
    """By state and action: the reward, the next state, and whether the episode terminates or is cut."""

    reward: np.ndarray
    following: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    starts: np.ndarray


def tables(*rows, starts=(0,)):
    """A row has, per action, (reward, next state, ending). An ending may say "terminated" or "truncated"."""
    rows = [*rows, *[rows[0]] * (STATES - len(rows))]

    def column(read, dtype):
        return np.array([[read(*entry) for entry in row] for row in rows], dtype)

    return Tables(
        column(lambda reward, following, ending: reward, np.float32),
        column(lambda reward, following, ending: following, np.int32),
        column(lambda reward, following, ending: "terminated" in ending, bool),
        column(lambda reward, following, ending: "truncated" in ending, bool),
        np.isin(np.arange(STATES), starts),
    )


@dataclass(frozen=True)
class Probe:
    spec = EnvSpec((STATES,), ACTIONS)

    def reset(self, key, params):
        state = jax.random.categorical(key, jnp.where(params.starts, 0.0, -jnp.inf))
        return state, self.show(state)

    def step(self, key, state, action, params):
        reward, following, terminated, truncated = (table[state, action] for table in params[:4])
        state = jnp.where(terminated | truncated, self.reset(key, params)[0], following)
        return state, self.show(state).replace(
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            final_observation=self.show(following).observation,
        )

    def show(self, state):
        return TimeStep.first(jax.nn.one_hot(state, STATES), jnp.ones(len(ACTIONS), bool))


@dataclass(frozen=True)
class Shifts:
    """Six steps, each rewarded with its number. An observation is the time.

    Agent 0 decides at times 0 and 1, and ends at 3. Agent 1 decides at 1 and 4, and is cut off. 2 is padding.
    """

    spec = EnvSpec((1,), ("a", "b"), agents=3)

    def reset(self, key, params):
        return jnp.int32(0), self.show(0)

    def step(self, key, time, action, params):
        time += 1
        return time % 6, self.show(time % 6).replace(
            reward=time * jnp.array([time <= 3, 1.0, 0.0]),
            terminated=jnp.array([time >= 3, False, True]),
            truncated=jnp.array([False, time == 6, False]),
            final_observation=jnp.full((3, 1), time, jnp.float32),
        )

    def show(self, time):
        deciding = jnp.array([time <= 1, (time == 1) | (time == 4), False])
        return TimeStep.first(jnp.full((3, 1), time, jnp.float32), jnp.ones((3, 2))).replace(
            deciding=deciding
        )
