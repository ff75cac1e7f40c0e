"""The networks and the policy of A2C and PPO."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax import struct
from jax import Array

from cde_jax.policy import for_deciding
from crl_jax import masked
from crl_jax.environment import TimeStep
from crl_jax.observation_scale import ObservationScale, scaled


class Perceptron(nn.Module):
    """With tanh, as the authors have it. `output_scale` multiplies the last layer's initial weights."""

    hidden_sizes: tuple[int, ...]
    output_size: int
    output_scale: float

    @nn.compact
    def __call__(self, observations: Array) -> Array:
        x = observations.reshape(len(observations), -1).astype(jnp.float32)
        for index, size in enumerate(self.hidden_sizes):
            x = jnp.tanh(
                nn.Dense(size, kernel_init=nn.initializers.lecun_uniform(), name=f"hidden{index}")(x)
            )
        start = nn.initializers.variance_scaling(self.output_scale**2, "fan_in", "uniform")
        return nn.Dense(self.output_size, kernel_init=start, name="output")(x)

    @nn.nowrap
    def outputs(self, params: Any, observations: Array) -> Array:
        return jnp.asarray(self.apply({"params": params}, observations))


class ActorPolicy(struct.PyTreeNode):
    """The `crl_jax.Policy` of an actor network."""

    network: Perceptron = struct.field(pytree_node=False)
    params: Any
    action_mask: Array
    observation_scale: ObservationScale | None = None

    def initial_memory(self, batch_shape: tuple[int, ...] = ()) -> tuple[()]:
        return ()

    def with_actions(self, action_mask: Array) -> "ActorPolicy":
        return self.replace(action_mask=action_mask)

    def logits(self, observations: Array) -> Array:
        return self.network.outputs(self.params, scaled(self.observation_scale, observations))

    def act(self, memory: tuple[()], timestep: TimeStep, key: Array | None = None) -> tuple[tuple[()], Array]:
        logits = for_deciding(self.logits, timestep.observation, timestep.deciding, self.network.output_size)
        legal = masked.narrow(timestep.action_mask, self.action_mask)
        return memory, masked.greedy(logits, legal) if key is None else masked.sample(key, logits, legal)
