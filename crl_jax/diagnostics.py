"""Signs that a network is losing its plasticity."""

from itertools import count
from math import gcd
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from crl_jax.batching import Latest
from crl_jax.networks.units import HiddenLayer, hidden_activations
from crl_jax.trajectory import Carry, Trajectory

DORMANT = 0.025
"""The share of its layer's mean activity at or below which a unit is logged as dormant."""
PROBE_SIZE = 512
"""The most decisions that the diagnostics look at, which also bounds the effective rank."""
PROBE = "probe"


class Probe(NamedTuple):
    """The network's inputs at a sample of decisions, on which the diagnostics are measured."""

    observation: Any
    carry: Carry


def dormant(activations: Array, threshold: Array | float = DORMANT) -> Array:
    """Say which units are dormant, by Definition 3.1 of Sokar et al. (2023).

    Args:
        activations: One layer's activations, with a column for each unit.
        threshold: A unit is dormant if its mean magnitude is at most this share of the layer's.

    Returns:
        One truth value for each unit.
    """
    activity = jnp.abs(activations).mean(0)
    return activity <= threshold * activity.mean()


def effective_rank(features: Array) -> Array:
    """Return the exponential of the entropy of a matrix's singular values (Roy and Vetterli, 2007).

    It is k for k equal singular values, and 0 for a matrix of zeros.
    """
    finite = jnp.isfinite(features).all()
    matrix = jnp.where(finite, features if len(features) >= features.shape[1] else features.T, 0.0)
    # On a CPU, an SVD wakes LAPACK's threads, which then spin and slow the training. The Gram matrix's own
    # eigenvalues would drown small singular values in rounding, but the norms along its eigenvectors do not.
    with jax.default_matmul_precision("highest"):
        values = jnp.linalg.norm(matrix @ jnp.linalg.eigh(matrix.T @ matrix)[1], axis=0)
    shares = values / jnp.maximum(values.sum(), 1e-30)
    rank = jnp.exp(-jnp.where(shares > 0, shares * jnp.log(shares), 0.0).sum()) * (values.sum() > 0)
    return jnp.where(finite, rank, jnp.nan)


def of_features(network: Any, layers: list[HiddenLayer], weights: Any, probe: Probe) -> dict[str, Array]:
    """Return the effective rank of the actor's features, and the share of dormant units in `layers`."""
    features = network.actor.torso_features(network.actor_weights(weights), probe.observation)
    found = {"effective_rank": effective_rank(features)}
    if layers:
        activations = hidden_activations(layers, network, weights, probe.observation, probe.carry)
        found["dormant_units"] = jnp.concatenate(list(map(dormant, activations.values()))).mean()
    return found


def of_parameters(params: Any, initial: Any) -> dict[str, Array]:
    """Return the Euclidean norm of the parameters, and their distance from the `initial` ones."""
    distance = optax.tree.norm(jax.tree.map(jnp.subtract, params, initial))
    return {"weight_norm": optax.tree.norm(params), "distance_from_init": distance}


def probe_log(state: Any, rollout: Trajectory) -> dict[str, Any]:
    """Return an update's sample of decisions as an entry of its log, if the state asks for one."""
    if not state.probing:
        return {}
    rows, size = len(rollout.reward), rollout.reward.size
    # A rollout is collected with time first, and is quickest to copy in that order. A spacing that shared a
    # factor with the number of rows would then pass over whole environments.
    spacing = next(n for n in count(-(-size // PROBE_SIZE)) if gcd(n, rows) == 1)
    inputs = Probe(rollout.observation, rollout.carry)
    sample = jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(size, *x.shape[2:])[::spacing], inputs)
    return {PROBE: Latest(sample)}
