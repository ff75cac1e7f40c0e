"""Replay on the device."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array


class Transition(NamedTuple):
    """From one of an agent's decisions to its next.

    Attributes:
        reward: The discounted sum of the rewards in between.
        discount: γ to the power of the steps in between, or 0 if the agent ended.
    """

    observation: Any
    action: Array
    reward: Array
    discount: Array
    next_observation: Any
    next_action_mask: Array


class Replay(struct.PyTreeNode):
    """A ring that takes any number of rows at a time. Observations are packed."""

    rows: Transition
    size: Array
    cursor: Array

    @classmethod
    def empty(cls, row: Transition, capacity: int) -> "Replay":
        rows = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), row)
        return cls(rows, jnp.int32(0), jnp.int32(0))

    def cleared(self) -> "Replay":
        """Zeros also take no room in a checkpoint."""
        return jax.tree.map(jnp.zeros_like, self)

    def add(self, rows: Transition, wanted: Array) -> "Replay":
        capacity, count = len(self.rows.action), wanted.sum()
        places = jnp.where(wanted, (self.cursor + jnp.cumsum(wanted) - 1) % capacity, capacity)
        stored = jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), self.rows, rows)
        return Replay(stored, jnp.minimum(self.size + count, capacity), (self.cursor + count) % capacity)

    def sample(self, key: Array, shape: tuple[int, ...]) -> Transition:
        """Uniformly, with replacement."""
        places = jax.random.randint(key, shape, 0, self.size)
        return jax.tree.map(lambda x: x.at[places].get(mode="promise_in_bounds"), self.rows)
