"""Categorical distributions over the legal entries of the last axis. At least one entry must be legal."""

from typing import Protocol

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

Logits = Float[Array, "*batch actions"]
Mask = Bool[Array, "*#batch actions"]
Action = Int[Array, "*batch"]
Number = Float[Array, "*batch"]


def narrow(mask: Mask, preferred: Mask) -> Mask:
    """Return the preferred entries of `mask`, or all of `mask` where it has none of them."""
    both = mask & preferred
    return jnp.where(both.any(-1, keepdims=True), both, mask)


def of_action(values: Logits, action: Action) -> Number:
    """Return the entry of `values` that belongs to each action."""
    # A comparison fuses with its neighbours, where a gather's gradient would be a scatter.
    return jnp.where(action[..., None] == jnp.arange(values.shape[-1]), values, 0.0).sum(-1)


def log_probs(logits: Logits, mask: Mask) -> Logits:
    """Return log-probabilities, which are minus infinity for illegal actions. Those get no gradient."""
    return jax.nn.log_softmax(jnp.where(mask, logits, -jnp.inf))


def log_prob(logits: Logits, mask: Mask, action: Action) -> Number:
    """Return the log-probability of each action under a softmax over the legal ones."""
    return of_action(log_probs(logits, mask), action)


def entropy(logits: Logits, mask: Mask) -> Number:
    """Return the entropy of a softmax over the legal actions."""
    # Zeroing before the product keeps 0 × infinity out of both the value and the gradient.
    log_p = jnp.where(mask, log_probs(logits, mask), 0.0)
    return -(jnp.exp(log_p) * log_p).sum(-1)


def kl_divergence(target: Logits, logits: Logits, mask: Mask) -> Number:
    """Return KL(target ‖ logits), with both softmaxes taken over the legal actions."""
    log_p, log_q = (jnp.where(mask, log_probs(x, mask), 0.0) for x in (target, logits))
    return (jnp.exp(log_p) * (log_p - log_q)).sum(-1)


def greedy(logits: Logits, mask: Mask) -> Action:
    """Return the legal action with the largest logit or Q-value."""
    return jnp.argmax(jnp.where(mask, logits, -jnp.inf), axis=-1)


def sample(key: Array, logits: Logits, mask: Mask) -> Action:
    """Draw a legal action from the softmax of the logits."""
    return jax.random.categorical(key, jnp.where(mask, logits, -jnp.inf))


class Distribution(Protocol):
    """A pytree that says how a learner explores, given its network's output for each action."""

    def sample(self, key: Array, logits: Logits, mask: Mask) -> Action:
        """Draw a legal action."""

    def log_prob(self, logits: Logits, mask: Mask, action: Action) -> Number:
        """Return the log-probability with which `sample` draws each action."""


class Softmax(struct.PyTreeNode):
    """Samples from the softmax of the logits, as policy-gradient learners do."""

    def sample(self, key: Array, logits: Logits, mask: Mask) -> Action:
        """Draw a legal action."""
        return sample(key, logits, mask)

    def log_prob(self, logits: Logits, mask: Mask, action: Action) -> Number:
        """Return the log-probability with which `sample` draws each action."""
        return log_prob(logits, mask, action)


class EpsilonGreedy(struct.PyTreeNode):
    """Takes a uniformly random legal action with probability `epsilon`, and otherwise the greedy one."""

    epsilon: Array

    def sample(self, key: Array, logits: Logits, mask: Mask) -> Action:
        """Draw a legal action."""
        coin_key, action_key = jax.random.split(key)
        explores = jax.random.uniform(coin_key, logits.shape[:-1]) < self.epsilon
        return jnp.where(explores, sample(action_key, jnp.zeros_like(logits), mask), greedy(logits, mask))

    def log_prob(self, logits: Logits, mask: Mask, action: Action) -> Number:
        """Return the log-probability with which `sample` draws each action."""
        return jnp.log(self.epsilon / mask.sum(-1) + (1 - self.epsilon) * (action == greedy(logits, mask)))
