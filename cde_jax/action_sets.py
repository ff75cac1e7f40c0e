"""A Q-network that is told the set of actions which it will choose from, and its policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from crl_jax.networks.network import Network
from crl_jax.networks.torsos import Mlp
from crl_jax.policy import Decision, QPolicy
from crl_jax.trajectory import Carry, Outputs


class SetHead(nn.Module):
    """Dense layers for `mixing` the torso's features with the set, and then a head for the `q_values`."""

    mixing: Mlp
    q_values: nn.Module

    def __call__(self, features: Array) -> Outputs:
        return self.q_values(self.mixing(features))


@dataclass(frozen=True)
class SetNetwork(Network):
    """A network whose carry holds a set of actions, as ones and zeros, in place of the previous action.

    Attributes:
        action_count: How many actions the environment has.
        sees_set: Whether the set joins the torso's features. If not, it is only recorded.
    """

    action_count: int = 0
    sees_set: bool = True

    def initial_carry(self, batch_shape: tuple[int, ...]) -> Carry:
        """Return a carry with the empty set."""
        return Carry(jnp.zeros((*batch_shape, self.action_count)))

    def _features(self, weights: Any, observation: Array, carry: Carry, key: Any) -> Array:
        features = super()._features(weights, observation, carry, key)
        return jnp.concatenate([features, 2 * carry.action - 1], axis=-1) if self.sees_set else features


class SetPolicy(QPolicy):
    """The policy of a `SetNetwork`, which it tells the actions that it may take."""

    def outputs(
        self,
        observation: Any,
        carry: Carry,
        deciding: Any = None,
        unpack: Callable[[Any], Array] = jnp.asarray,
    ) -> Outputs:
        """Return each action's value, given that all later actions also come from the policy's set."""
        agents = carry.action.shape[:-1] if deciding is None else deciding.shape
        return super().outputs(observation, self._own_set(agents), deciding, unpack)

    def decide(
        self, outputs: Outputs, carry: Carry, action_mask: Array, deciding: Array, key: Array | None
    ) -> Decision:
        """Choose an action from the set, and record the set apart from all that was legal."""
        decision = super().decide(outputs, Carry(), action_mask, deciding, key)
        return decision._replace(action_mask=action_mask, carry=self._own_set(deciding.shape))

    def _own_set(self, agents: tuple[int, ...]) -> Carry:
        return Carry(jnp.broadcast_to(jnp.float32(self.action_mask), (*agents, len(self.action_mask))))
