"""The policy of an ensemble whose members vote."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax import distributions
from crl_jax.batching import for_deciding
from crl_jax.environment import TimeStep
from crl_jax.policy import QPolicy
from crl_jax.trajectory import Carry, Outputs


class VotingPolicy(QPolicy):
    """Takes the action that most of the first `voters` networks would take. A tie goes to the earliest's."""

    voters: Array | int = 1

    def act(self, memory: Carry, timestep: TimeStep, key: Array | None = None) -> tuple[Carry, Array]:
        """Return the memory, which is empty, and the vote's winner or with a key an ε-greedy action."""

        def count(rows: tuple[Array, Array]) -> Array:
            values = jax.vmap(lambda params: QPolicy.outputs(self.replace(params=params), rows[0], memory))
            choices = distributions.greedy(values(self.params).logits, rows[1])
            ranks = jnp.arange(len(choices))[:, None, None]
            votes = jax.nn.one_hot(choices, legal.shape[-1]) * (ranks < self.voters)
            return votes.sum(0) + (votes / (2 + ranks)).max(0)

        legal = distributions.narrow(timestep.action_mask, self.action_mask)
        votes = Outputs(for_deciding(count, (timestep.observation, legal), timestep.deciding))
        return memory, self.decide(votes, memory, legal, timestep.deciding, key).action

    def outputs(
        self,
        observation: Any,
        carry: Carry,
        deciding: Any = None,
        unpack: Callable[[Any], Array] = jnp.asarray,
    ) -> Outputs:
        """Return the outputs of the first network, which has the best score."""
        first = self.replace(params=jax.tree.map(lambda x: x[0], self.params))
        return QPolicy.outputs(first, observation, carry, deciding, unpack)
