"""Clipping, RMSProp and the learning-rate schedule, as CORA has them."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from crl_jax.method import Model

# PyTorch's RMSProp: epsilon is outside the root.
RMSPROP = optax.with_extra_args_support(
    optax.scale_by_rms(decay=0.99, eps=0.01, initial_scale=0.0, eps_in_sqrt=False)
)


def descend(
    optimiser: optax.GradientTransformationExtraArgs,
    model: Model,
    gradients: Any,
    hyper: Mapping[str, Array],
    steps_used: Array,
    budget: Array,
    key: Array,
) -> tuple[Model, dict[str, Array]]:
    """One step, at a rate that falls linearly to zero over the task's budget, and values to log."""
    norm = optax.tree.norm(gradients)
    clipped = optax.tree.scale(jnp.minimum(1.0, hyper["max_grad_norm"] / norm), gradients)
    direction, opt_state = optimiser.update(clipped, model.opt_state, model.params, key=key, hyper=hyper)
    learning_rate = hyper["learning_rate"] * jnp.maximum(0.0, 1 - steps_used / budget)
    params = optax.tree.add_scale(model.params, -learning_rate, direction)
    return Model(params, opt_state), {"grad_norm": norm, "learning_rate": learning_rate}
