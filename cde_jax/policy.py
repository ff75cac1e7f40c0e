"""Choosing actions with Q-networks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from cde_jax.network import QNetwork
from crl_jax import masked
from crl_jax.batching import largest_in_batch
from crl_jax.environment import TimeStep

_TILE = 32


def for_deciding(values_of: Callable[[Any], Array], rows: Any, deciding: Array, actions: int) -> Array:
    """`values_of(rows)`, a tile at a time, for as few rows as cover those who decide. Others may get zeros.

    Most rows are padding, or trains that wait, have arrived or are inside a cell.
    """
    flat = jax.tree.map(lambda x: x.reshape(deciding.size, *x.shape[deciding.ndim :]), rows)
    if deciding.size <= _TILE or jax.default_backend() != "cpu":
        return values_of(flat).reshape(*deciding.shape, actions)
    order = jnp.nonzero(deciding.ravel(), size=deciding.size)[0]

    def fill_tile(tile: Array, values: Array) -> Array:
        chosen = jax.lax.dynamic_slice_in_dim(order, tile * _TILE, _TILE)
        return values.at[chosen].set(values_of(jax.tree.map(lambda x: x[chosen], flat)))

    tiles = largest_in_batch(-(-deciding.sum() // _TILE))
    return jax.lax.fori_loop(0, tiles, fill_tile, jnp.zeros((deciding.size, actions))).reshape(
        *deciding.shape, actions
    )


def epsilon_greedy(key: Array, values: Array, legal: Array, epsilon: Array) -> Array:
    coin_key, action_key = jax.random.split(key)
    explores = jax.random.uniform(coin_key, values.shape[:-1]) < epsilon
    return jnp.where(
        explores, masked.sample(action_key, jnp.zeros_like(values), legal), masked.greedy(values, legal)
    )


class QPolicy(struct.PyTreeNode):
    """The `crl_jax.Policy` of one Q-network. With a key it is ε-greedy."""

    network: QNetwork = struct.field(pytree_node=False)
    params: Any
    action_mask: Array
    epsilon: Array

    def initial_memory(self, batch_shape: tuple[int, ...] = ()) -> tuple[()]:
        return ()

    def with_actions(self, action_mask: Array) -> "QPolicy":
        return self.replace(action_mask=action_mask)

    def values(self, observations: Array) -> Array:
        """Q-values for a batch of observations."""
        return self.network.values(self.params, observations)

    def act(self, memory: tuple[()], timestep: TimeStep, key: Array | None = None) -> tuple[tuple[()], Array]:
        values = for_deciding(self.values, timestep.observation, timestep.deciding, self.network.action_count)
        legal = masked.narrow(timestep.action_mask, self.action_mask)
        if key is None:
            return memory, masked.greedy(values, legal)
        return memory, epsilon_greedy(key, values, legal, self.epsilon)
