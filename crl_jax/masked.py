"""Categorical distributions over the legal entries of the last axis. At least one must be legal."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Logits = Float[Array, "*batch actions"]
Mask = Bool[Array, "*#batch actions"]


def narrow(mask: Mask, preferred: Mask) -> Mask:
    """The preferred entries of `mask`, or all of `mask` where it has none of them."""
    both = mask & preferred
    return jnp.where(both.any(-1, keepdims=True), both, mask)


def log_probs(logits: Logits, mask: Mask) -> Logits:
    """Log-probabilities: minus infinity for illegal actions, whose logits get no gradient."""
    return jax.nn.log_softmax(jnp.where(mask, logits, -jnp.inf))


def log_prob(logits: Logits, mask: Mask, action: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
    # A comparison fuses with its neighbours, where a gather's gradient would be a scatter.
    chosen = action[..., None] == jnp.arange(logits.shape[-1])
    return jnp.where(chosen, log_probs(logits, mask), 0.0).sum(-1)


def entropy(logits: Logits, mask: Mask) -> Float[Array, "*batch"]:
    # Zeroing before the product keeps 0 × infinity out of both the value and the gradient.
    log_p = jnp.where(mask, log_probs(logits, mask), 0.0)
    return -(jnp.exp(log_p) * log_p).sum(-1)


def kl_divergence(target: Logits, logits: Logits, mask: Mask) -> Float[Array, "*batch"]:
    """KL(target ‖ logits)."""
    log_p, log_q = (jnp.where(mask, log_probs(x, mask), 0.0) for x in (target, logits))
    return (jnp.exp(log_p) * (log_p - log_q)).sum(-1)


def greedy(logits: Logits, mask: Mask) -> Int[Array, "*batch"]:
    return jnp.argmax(jnp.where(mask, logits, -jnp.inf), axis=-1)


def sample(key: Array, logits: Logits, mask: Mask) -> Int[Array, "*batch"]:
    return jax.random.categorical(key, jnp.where(mask, logits, -jnp.inf))
