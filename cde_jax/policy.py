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
from crl_jax.observation_scale import ObservationScale, scaled
from crl_jax.reward_scale import RewardScale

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
    observation_scale: ObservationScale | None = None
    reward_scale: RewardScale | None = None

    def initial_memory(self, batch_shape: tuple[int, ...] = ()) -> tuple[()]:
        return ()

    def with_actions(self, action_mask: Array) -> "QPolicy":
        return self.replace(action_mask=action_mask)

    def values(self, observations: Array) -> Array:
        """Return the Q-values of a batch of raw observations, in the units of the last task's rewards."""
        return self._values(self.params, observations)

    def _values(self, params: Any, observations: Array) -> Array:
        values = self.network.values(params, scaled(self.observation_scale, observations))
        return values if self.reward_scale is None else values * self.reward_scale.divisor

    def act(self, memory: tuple[()], timestep: TimeStep, key: Array | None = None) -> tuple[tuple[()], Array]:
        values = for_deciding(self.values, timestep.observation, timestep.deciding, self.network.action_count)
        legal = masked.narrow(timestep.action_mask, self.action_mask)
        return memory, self._choose(values, legal, key)

    def _choose(self, values: Array, legal: Array, key: Array | None) -> Array:
        return (
            masked.greedy(values, legal) if key is None else epsilon_greedy(key, values, legal, self.epsilon)
        )


class VotingPolicy(QPolicy):
    """The action that most of the first `voters` networks would take. A tie goes to the earliest's choice."""

    voters: Array | int = 1

    def act(self, memory: tuple[()], timestep: TimeStep, key: Array | None = None) -> tuple[tuple[()], Array]:
        legal = masked.narrow(timestep.action_mask, self.action_mask)

        def count(rows: tuple[Array, Array]) -> Array:
            values = jax.vmap(self._values, (0, None))(self.params, rows[0])
            ranks = jnp.arange(len(values))[:, None, None]
            votes = jax.nn.one_hot(masked.greedy(values, rows[1]), values.shape[-1]) * (ranks < self.voters)
            return votes.sum(0) + (votes / (2 + ranks)).max(0)

        votes = for_deciding(
            count, (timestep.observation, legal), timestep.deciding, self.network.action_count
        )
        return memory, self._choose(votes, legal, key)

    def values(self, observations: Array) -> Array:
        """Those of the first network."""
        return self._values(jax.tree.map(lambda x: x[0], self.params), observations)
