"""Heads, which map a batch of features to a learner's `Outputs`."""

import flax.linen as nn
from jax import Array

from crl_jax.networks.layers import Linear
from crl_jax.networks.torsos import xavier_dense
from crl_jax.trajectory import Outputs


def _as_logits(x: Array, action_count: int, embedded: bool) -> Outputs:
    """With an action representation (AACL's Eq. 4), a decoder that no gradient changes gives the logits."""
    if not embedded:
        return Outputs(x)
    embedding = nn.sigmoid(x)
    return Outputs(Linear(action_count, frozen=True, name="decoder")(embedding), embedding=embedding)


def _scaled_dense(x: Array, size: int, scale: float) -> Array:
    start = nn.initializers.variance_scaling(scale**2, "fan_in", "uniform")
    return nn.Dense(size, kernel_init=start, name="output")(x)


class ActorCriticHead(nn.Module):
    """Logits and a value from the same features. With an `embedding_size`, it acts as AACL does."""

    action_count: int
    embedding_size: int | None = None

    @nn.compact
    def __call__(self, features: Array) -> Outputs:
        value = Linear(1, name="value")(features)[:, 0]
        policy = Linear(self.embedding_size or self.action_count, name="policy")(features)
        return _as_logits(policy, self.action_count, self.embedding_size is not None)._replace(value=value)


class PolicyHead(nn.Module):
    """Logits alone, which start nearly equal. With an `embedding_size`, it acts as AACL does."""

    action_count: int
    embedding_size: int | None = None

    @nn.compact
    def __call__(self, features: Array) -> Outputs:
        policy = _scaled_dense(features, self.embedding_size or self.action_count, 0.01)
        return _as_logits(policy, self.action_count, self.embedding_size is not None)


class ValueHead(nn.Module):
    """A state's value alone, for a critic with a torso of its own."""

    @nn.compact
    def __call__(self, features: Array) -> Outputs:
        return Outputs(None, _scaled_dense(features, 1, 1.0)[:, 0])


class QHead(nn.Module):
    """One Q-value for each action. If `dueling`, they are a state's value plus centred advantages."""

    action_count: int
    dueling: bool = False

    @nn.compact
    def __call__(self, features: Array) -> Outputs:
        x = xavier_dense(features, self.action_count + self.dueling, "output")
        return Outputs(x[:, :-1] - x[:, :-1].mean(1, keepdims=True) + x[:, -1:] if self.dueling else x)
