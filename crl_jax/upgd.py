"""Utility-based perturbed gradient descent (Elsayed and Mahmood, 2024), for any learner."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from crl_jax.method import Method

_ADAM = optax.scale_by_adam(b1=0.9, b2=0.999, eps=1e-5)


class UpgdState(NamedTuple):
    """`utility` is a running mean of −gradient × weight: what the loss would gain if that weight were 0."""

    adam: Any
    utility: Any


def upgd(noise: float = 0.01, weight_decay: float = 1e-4, utility_decay: float = 0.999) -> Method:
    """Adam's direction plus noise, from which each weight is shielded by its utility."""

    def init(params: Any) -> UpgdState:
        return UpgdState(_ADAM.init(params), jax.tree.map(jnp.zeros_like, params))

    def update(
        gradients: Any, state: Any, params: Any = None, *, key: Array, hyper: Mapping[str, Array]
    ) -> tuple[Any, UpgdState]:
        decay = hyper["utility_decay"]
        steps, adam = _ADAM.update(gradients, state.adam)
        utility = jax.tree.map(
            lambda u, g, w: decay * u - (1 - decay) * g * w, state.utility, gradients, params
        )
        # As in the authors' code, the largest is taken before the bias correction. They have no floor.
        largest = jnp.maximum(jnp.array([u.max() for u in jax.tree.leaves(utility)]).max(), 1e-30)
        scale = largest * (1 - decay**adam.count)
        flat, unflatten = ravel_pytree(params)
        draws = unflatten(hyper["noise"] * jax.random.normal(key, flat.shape))

        def direction(weight: Array, step: Array, utility: Array, draw: Array) -> Array:
            return hyper["weight_decay"] * weight + 2 * jax.nn.sigmoid(-utility / scale) * (step + draw)

        return jax.tree.map(direction, params, steps, utility, draws), UpgdState(adam, utility)

    return Method(
        hyper={"noise": noise, "weight_decay": weight_decay, "utility_decay": utility_decay},
        optimiser=optax.GradientTransformationExtraArgs(init, update),
    )
