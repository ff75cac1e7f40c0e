"""TRAC (Muppidi, Zhang and Yang, 2024): tuners choose how far the weights go along the optimiser's path.

The weights are θ₀ + S · Δ, where Δ is the sum of the learner's own optimiser's steps. Only the change of
S · Δ is applied, so θ₀ needs no copy, and what a chained method does to the weights lasts.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from crl_jax.agent import Agent
from crl_jax.capabilities import Capability
from crl_jax.method import Method
from crl_jax.options import Options
from crl_jax.recipe import MethodRecipe
from crl_jax.task import Task

DISCOUNTS = np.array([0.9, 0.99, 0.999, 0.9999, 0.99999, 0.999999], np.float32)
EPSILON = 1e-8
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


class TracState(NamedTuple):
    """The state of TRAC's optimiser.

    Attributes:
        base: The state of the learner's own optimiser.
        offset: Δ, the sum of that optimiser's steps.
        total, variance: Each tuner's discounted sum of −⟨gradient, Δ⟩, and of its square.
        scale: S, the sum of the tuners' outputs.
    """

    base: Any
    offset: Any
    total: Array
    variance: Array
    scale: Array


def erfi(x: Array) -> Array:
    """Return the imaginary error function, by quadrature. Beyond ±9, float32 could not hold it."""
    x = jnp.clip(x, -9.0, 9.0)
    return x / np.sqrt(np.pi) * (_WEIGHTS * jnp.exp(jnp.square(x[..., None] * _NODES))).sum(-1)


def trac(base: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Wrap an optimiser that gives directions in the paper's Algorithms 1 and 2."""

    def init(params: Any) -> TracState:
        tuners = jnp.zeros(len(DISCOUNTS))
        return TracState(base.init(params), optax.tree.zeros_like(params), tuners, tuners, jnp.zeros(()))

    def update(
        gradients: Any, state: Any, params: Any = None, *, key: Array, hyper: Mapping[str, Array]
    ) -> tuple[Any, TracState]:
        direction, base_state = base.update(gradients, state.base, params)
        slope = sum(jax.tree.leaves(jax.tree.map(lambda g, x: (g * x).sum(), gradients, state.offset)))
        total, variance = DISCOUNTS * state.total - slope, DISCOUNTS**2 * state.variance + slope**2
        outputs = erfi(total / (jnp.sqrt(2 * variance) + EPSILON)) * EPSILON / erfi(jnp.sqrt(0.5))
        scale, rate = jnp.maximum(outputs.sum(), 0.0), hyper["step_size"]
        offset = optax.tree.add_scale(state.offset, -rate, direction)
        moves = jax.tree.map(
            lambda old, new: (state.scale * old - scale * new) / jnp.maximum(rate, 1e-30),
            state.offset,
            offset,
        )
        return moves, TracState(base_state, offset, total, variance, scale)

    return optax.GradientTransformationExtraArgs(init, update)


def _build(options: Options, learner: Agent, tasks: Sequence[Task]) -> Method:
    return Method(
        optimiser=trac(learner.optimiser),
        init=lambda key, params, row: jnp.zeros(()),
        after_update=lambda state, model, batch, context: (model.opt_state.scale, model),
        log=lambda scale: {"trac_scale": scale},
    )


TRAC = MethodRecipe(
    "trac",
    "Tune online how far the weights move from their initial values",
    Options,
    _build,
    # Against a bound, the gradient never turns, so the tuners would raise S without end.
    requires=frozenset({Capability.OWN_OPTIMISER, Capability.UNBOUNDED_WEIGHTS}),
    removes=frozenset({Capability.OWN_OPTIMISER, Capability.STILL_WEIGHTS}),
)
"""Wraps the learner's optimiser, and shrinks its whole path back when the gradients turn against it."""
