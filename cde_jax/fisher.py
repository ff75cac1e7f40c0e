"""Functions of one decision's Q-values, whose squared gradients average to a Fisher information."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax import distributions
from crl_jax.trajectory import Trajectory


def of_taken_action(values: Array, sample: Trajectory) -> Array:
    """Give (∇Q)² of the action taken, since a squared error models that action's return as N(Q, 1)."""
    return distributions.of_action(values, sample.action)


def of_legal_actions(values: Array, sample: Trajectory) -> Array:
    """Give the mean of (∇Q)² over the legal actions, so that those which the agent avoids are held too."""
    legal = sample.action_mask
    return _with_signs(values, legal / legal.sum(-1, keepdims=True), sample.number)


def of_softmax(values: Array, sample: Trajectory) -> Array:
    """Give the Fisher information of the policy softmax(Q), which holds only the gaps between Q-values."""
    log_probs = distributions.log_probs(values, sample.action_mask)
    probs = jax.lax.stop_gradient(jnp.exp(log_probs))
    return _with_signs(jnp.where(sample.action_mask, log_probs, 0.0), probs, sample.number)


def _with_signs(terms: Array, shares: Array, number: Array) -> Array:
    """Return a sum whose squared gradient is Σ share · (∇term)², on average over consecutive numbers.

    The signs are the rows of a Hadamard matrix, so that the products of different terms cancel. It takes one
    backward pass for each sample, however many actions there are.
    """
    parities = jax.lax.population_count(number[..., None] & jnp.arange(terms.shape[-1])) % 2
    return ((1 - 2 * parities) * jnp.sqrt(shares) * terms).sum(-1)


LIKELIHOODS: dict[str, Callable[[Array, Trajectory], Array]] = {
    "legal": of_legal_actions,
    "softmax": of_softmax,
    "taken": of_taken_action,
}
