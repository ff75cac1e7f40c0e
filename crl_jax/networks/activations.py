"""The activations of the built-in torsos. Each takes a layer's outputs and that layer's number."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


def relu(x: Array, layer: int) -> Array:
    """Apply ReLU."""
    return nn.relu(x)


def leaky_relu(x: Array, layer: int) -> Array:
    """Apply a leaky ReLU, whose slope below zero is 0.1."""
    return nn.leaky_relu(x, 0.1)


def crelu(x: Array, layer: int, axis: int = -1) -> Array:
    """Join ReLU(x) and ReLU(−x) along the axis of the units (Shang et al., 2016), so that no unit can die."""
    return nn.relu(jnp.concatenate([x, -x], axis))


def tanh(x: Array, layer: int) -> Array:
    """Apply tanh."""
    return jnp.tanh(x)


RECTIFIERS = {"relu": relu, "leaky-relu": leaky_relu, "crelu": crelu}
"""The activations that convolutions can have too."""
ACTIVATIONS = RECTIFIERS | {"tanh": tanh}
