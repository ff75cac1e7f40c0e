"""Choosing actions with a network, in training and in evaluation."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from crl_jax import distributions
from crl_jax.batching import for_deciding, in_turn, select
from crl_jax.bounds import within
from crl_jax.distributions import Distribution
from crl_jax.environment import TimeStep, is_screen
from crl_jax.networks.network import PolicyNetwork
from crl_jax.observation_scale import ObservationScale, scaled
from crl_jax.reward_scale import RewardScale
from crl_jax.trajectory import Carry, Outputs

# The residual network needs a megabyte for each.
_SCREENS_AT_ONCE = 256


class Decision(NamedTuple):
    """Each agent's action, with all that a trajectory records of how it was chosen."""

    action: Array
    action_mask: Array
    log_prob: Array
    outputs: Outputs
    carry: Carry


class NetworkPolicy(struct.PyTreeNode):
    """The `Policy` of every learner: a network, its weights, and the actions that it may take.

    Attributes:
        seeds_in_turn: Under `vmap`, run the network for one seed after another. Only rounding differs.
    """

    network: PolicyNetwork = struct.field(pytree_node=False)
    params: Any
    action_mask: Array
    distribution: Distribution
    observation_scale: ObservationScale | None = None
    seeds_in_turn: bool = struct.field(pytree_node=False, default=False)

    def initial_memory(self, batch_shape: tuple[int, ...] = ()) -> Carry:
        """Return the memory of new episodes. With several agents, `act` gives each a copy of its own."""
        return self.network.initial_carry((*batch_shape, 1) if self.network.multi_agent else batch_shape)

    def with_actions(self, action_mask: Array) -> Self:
        """Return the same policy, choosing among other actions."""
        return self.replace(action_mask=action_mask)

    def act(self, memory: Carry, timestep: TimeStep, key: Array | None = None) -> tuple[Carry, Array]:
        """Return the next memory and an action: the greedy one, or with a key a sampled one."""
        carry = memory.with_reward(timestep.reward).reset(timestep.ended)
        outputs = self.outputs(timestep.observation, carry, timestep.deciding)
        decision = self.decide(outputs, carry, timestep.action_mask, timestep.deciding, key)
        return decision.carry, within(getattr(outputs.logits, "bounds", ()), decision.action)

    def outputs(
        self,
        observation: Any,
        carry: Carry,
        deciding: Any = None,
        unpack: Callable[[Any], Array] = jnp.asarray,
    ) -> Outputs:
        """Run the network on raw observations, by the fast path. Differentiate the network, not this.

        Agents who are not `deciding` may get zeros. `unpack` restores observations that are packed.
        """

        def apply(params: Any, observation: Array, carry: Carry) -> Outputs:
            if (
                observation.ndim == 4
                and len(observation) > _SCREENS_AT_ONCE
                and is_screen(observation.shape[1:])
            ):
                rows = observation, carry
                return jax.lax.map(lambda row: self.network(params, *row), rows, batch_size=_SCREENS_AT_ONCE)
            return self.network(params, observation, carry)

        def run(observation: Any, carry: Carry) -> Outputs:
            inputs = scaled(self.observation_scale, unpack(observation))
            return (in_turn(apply) if self.seeds_in_turn else apply)(self.params, inputs, carry)

        if deciding is None or not self.network.multi_agent:
            return run(observation, carry)
        return for_deciding(lambda rows: run(*rows), (observation, carry), deciding)

    def decide(
        self, outputs: Outputs, carry: Carry, action_mask: Array, deciding: Array, key: Array | None
    ) -> Decision:
        """Choose among the legal actions, given the network's `outputs`. Without a key, choose greedily."""
        logits, legal = outputs.logits, distributions.narrow(action_mask, self.action_mask)
        if key is None:
            action = distributions.greedy(logits, legal)
        else:
            action = self.distribution.sample(key, logits, legal)
        following = self.network.next_carry(outputs, action)
        if self.network.multi_agent:
            following = select(deciding, following, carry)
        log_prob = self.distribution.log_prob(logits, legal, action)
        return Decision(action, legal, log_prob, Outputs(logits, outputs.value), following)


class QPolicy(NetworkPolicy):
    """The policy of a network whose outputs are Q-values."""

    reward_scale: RewardScale | None = None

    def values(self, observations: Array) -> Array:
        """Return the Q-values of a batch of raw observations, in the units of the last task's rewards."""
        values = self.outputs(observations, self.network.initial_carry((len(observations),))).logits
        return values if self.reward_scale is None else values * self.reward_scale.divisor
