"""Choosing actions with an actor-critic network."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from aacl_jax.networks import Inputs, Outputs, PolicyNetwork, clip_reward
from aacl_jax.tuning import Tuning
from crl_jax import masked
from crl_jax.environment import TimeStep, is_screen
from crl_jax.observation_scale import ObservationScale, scaled

# The residual network needs a megabyte for each.
_SCREENS_AT_ONCE = 256


def forward(network: PolicyNetwork, params: Any, inputs: Inputs) -> Outputs:
    """Apply the network to inputs with any leading axes, or none."""
    batch_shape = inputs.reward.shape
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(batch_shape) :]), inputs)
    outputs = network.apply({"params": params}, flat)
    return jax.tree.map(lambda x: x.reshape(batch_shape + x.shape[1:]), outputs)


class Decision(NamedTuple):
    inputs: Inputs
    outputs: Outputs
    legal: Array
    action: Array
    memory: Array


class ImpalaPolicy(struct.PyTreeNode):
    """The `crl_jax.Policy` of an IMPALA learner."""

    network: PolicyNetwork = struct.field(pytree_node=False)
    tuning: Tuning = struct.field(pytree_node=False)
    params: Any
    action_mask: Array
    observation_scale: ObservationScale | None = None

    def initial_memory(self, batch_shape: tuple[int, ...] = ()) -> Array:
        return jnp.zeros((*batch_shape, self.network.memory_size))

    def with_actions(self, action_mask: Array) -> "ImpalaPolicy":
        return self.replace(action_mask=action_mask)

    def act(self, memory: Array, timestep: TimeStep, key: Array | None = None) -> tuple[Array, Array]:
        decision = self.decide(memory, timestep, key)
        return decision.memory, decision.action

    def outputs(self, inputs: Inputs) -> Outputs:
        """The network's outputs, by the fast path. Differentiate `forward`, not this."""

        def run(params: Any, inputs: Inputs) -> Outputs:
            if inputs.reward.size > _SCREENS_AT_ONCE and is_screen(inputs.observation.shape[1:]):
                return jax.lax.map(
                    partial(forward, self.network, params), inputs, batch_size=_SCREENS_AT_ONCE
                )
            return forward(self.network, params, inputs)

        return self.tuning.per_seed(run)(self.params, inputs)

    def decide(self, memory: Array, timestep: TimeStep, key: Array | None = None) -> Decision:
        """`act`, with the logits, the value and all else that went into the choice."""
        inputs = Inputs(
            scaled(self.observation_scale, timestep.observation),
            jnp.where(timestep.ended, 0.0, clip_reward(timestep.reward)),
            jnp.where(timestep.ended[..., None], 0.0, memory),
        )
        outputs = self.outputs(inputs)
        legal = masked.narrow(timestep.action_mask, self.action_mask)
        action = (
            masked.greedy(outputs.logits, legal) if key is None else masked.sample(key, outputs.logits, legal)
        )
        return Decision(inputs, outputs, legal, action, self.network.remember(outputs, action))
