"""The actor-critic networks of the paper's Tables 3 and 4."""

from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from aacl_jax.layers import Linear
from aacl_jax.trunks import Trunk


def clip_reward(reward: Array) -> Array:
    """Bound the last reward as an input of the network. The reward that is learned from is not clipped."""
    return jnp.clip(reward, -1.0, 1.0)


class Inputs(NamedTuple):
    """A scaled observation, with the reward and the memory of the step before it."""

    observation: Array
    reward: Array
    memory: Array


class Outputs(NamedTuple):
    logits: Array
    value: Array
    embedding: Array | None


class PolicyNetwork(Protocol):
    """What acting and learning need of a network. It must be hashable."""

    @property
    def memory_size(self) -> int: ...

    def apply(self, variables: Any, inputs: Inputs, /) -> Any: ...

    def remember(self, outputs: Outputs, action: Array) -> Array: ...


class ActorCritic(nn.Module):
    """A trunk with a policy head and a value head, over one leading batch axis.

    With an `embedding_size` it is AACL's policy (Eq. 4): the head gives an action representation,
    and a linear decoder that reinforcement learning never changes turns that into logits.
    """

    trunk: Trunk
    action_count: int
    embedding_size: int | None = None

    @property
    def memory_size(self) -> int:
        return self.embedding_size or self.action_count

    @nn.compact
    def __call__(self, inputs: Inputs) -> Outputs:
        reward = clip_reward(inputs.reward)[:, None]
        features = jnp.concatenate([self.trunk(inputs.observation), reward, inputs.memory], axis=-1)
        value = Linear(1, name="value")(features)[:, 0]
        head = Linear(self.memory_size, name="policy")(features)
        if self.embedding_size is None:
            return Outputs(head, value, None)
        embedding = nn.sigmoid(head)
        frozen_linear = nn.map_variables(Linear, "params", jax.lax.stop_gradient, init=self.is_initializing())
        return Outputs(frozen_linear(self.action_count, name="decoder")(embedding), value, embedding)

    @nn.nowrap
    def remember(self, outputs: Outputs, action: Array) -> Array:
        """What the heads see of this step at the next: the representation, or else the action."""
        return jax.nn.one_hot(action, self.action_count) if outputs.embedding is None else outputs.embedding
