"""Rational activations (Padé activation units) of degrees 5 and 4."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

# Rising powers, from x⁰ and from x¹. Both forms are then within 0.03 of ReLU on [−3, 3].
RELU_NUMERATOR = (0.02996348, 0.61690165, 2.37539147, 3.06608078, 1.52474449, 0.25281987)
RELU_DENOMINATOR = (1.19160814, 4.40811795, 0.91111034, 0.34885983)


class Rational(nn.Module):
    """A rational function with one set of coefficients for a whole layer, which starts close to ReLU."""

    safe: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        numerator = self.param("numerator", lambda _: jnp.array(RELU_NUMERATOR))
        denominator = self.param("denominator", lambda _: jnp.array(RELU_DENOMINATOR))
        return rational(x, numerator, denominator, self.safe)


@dataclass(frozen=True)
class RationalActivation:
    """The activation with which an `Mlp` gives each of its layers a `Rational` of its own."""

    safe: bool

    def __call__(self, x: Array, layer: int) -> Array:
        return Rational(self.safe, name=f"activation{layer}")(x)


def is_coefficient(path: tuple[Any, ...]) -> bool:
    """Whether this path within a built-in network's weights leads to a `Rational`'s coefficients."""
    return getattr(path[-1], "key", None) in ("numerator", "denominator")


def rational(x: Array, numerator: Array, denominator: Array, safe: bool = True) -> Array:
    """Compute Σ aⱼxʲ / (1 + Σ |bₖxᵏ|), which has no poles, or unless `safe` Eq. 3, without the bars."""
    base, weights = (jnp.abs(x), jnp.abs(denominator)) if safe else (x, denominator)
    if jax.default_backend() == "cpu":
        return _polynomial(numerator, x) / (1 + base * _polynomial(weights, base))
    every, count = _spread(jnp.concatenate([numerator, weights]), jnp.shape(x)), len(numerator)
    return _polynomial(every[:count], x) / (1 + base * _polynomial(every[count:], base))


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _spread(coefficients: Array, shape: tuple[int, ...]) -> list[Array]:
    """Broadcast each coefficient. Their gradients are summed in one pass, where XLA would make one each."""
    return [jnp.broadcast_to(one, shape) for one in coefficients]


def _sum_together(shape: tuple[int, ...], _: None, gradients: list[Array]) -> tuple[Array]:
    zeros = [jnp.zeros((), one.dtype) for one in gradients]
    add = partial(jax.tree.map, jnp.add)
    return (jnp.stack(jax.lax.reduce(gradients, zeros, add, range(len(shape)))),)


_spread.defvjp(lambda coefficients, shape: (_spread(coefficients, shape), None), _sum_together)


def _polynomial(coefficients: Array | Sequence[Array], x: Array) -> Array:
    value = coefficients[-1]
    for power in reversed(range(len(coefficients) - 1)):
        value = value * x + coefficients[power]
    return value
