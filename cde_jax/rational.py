"""Rational activations (Padé activation units) of degrees 5 and 4."""

import jax.numpy as jnp
from jax import Array

# Rising powers, from x⁰ and from x¹. Both forms are then within 0.03 of ReLU on [−3, 3].
RELU_NUMERATOR = (0.02996348, 0.61690165, 2.37539147, 3.06608078, 1.52474449, 0.25281987)
RELU_DENOMINATOR = (1.19160814, 4.40811795, 0.91111034, 0.34885983)


def rational(x: Array, numerator: Array, denominator: Array, safe: bool = True) -> Array:
    """Σ aⱼxʲ / (1 + Σ |bₖxᵏ|), which has no poles. Unless `safe`, the paper's Eq. 3, without the bars."""
    base, weights = (jnp.abs(x), jnp.abs(denominator)) if safe else (x, denominator)
    return _polynomial(numerator, x) / (1 + base * _polynomial(weights, base))


def _polynomial(coefficients: Array, x: Array) -> Array:
    value = coefficients[-1]
    for power in reversed(range(len(coefficients) - 1)):
        value = value * x + coefficients[power]
    return value
