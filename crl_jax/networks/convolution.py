"""Convolutions and pools whose gradients stay fast inside a loop on a CPU.

There, XLA has a fast kernel only for a forward convolution with its axes in the usual order. Its own gradient
of a convolution is about ten times slower, and that of a pool five times.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array


def convolve(x: Array, kernel: Array, padding: int, stride: int = 1) -> Array:
    """Convolve `x`, of shape (batch, height, width, channel), with a (height, width, in, out) kernel."""
    axes = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(
        x, kernel, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=axes
    )


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve_forwards(x: Array, kernel: Array, padding: int) -> Array:
    """Compute `convolve`, with both its gradients written as forward convolutions."""
    return convolve(x, kernel, padding)


def _forward(x: Array, kernel: Array, padding: int) -> tuple[Array, tuple[Array, Array]]:
    return convolve(x, kernel, padding), (x, kernel)


def _backward(padding: int, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    of_input = convolve(gradient, kernel[::-1, ::-1].swapaxes(2, 3), len(kernel) - 1 - padding)
    of_kernel = convolve(x.swapaxes(0, 3), gradient.transpose(1, 2, 0, 3), padding)
    return of_input, of_kernel.transpose(1, 2, 0, 3)


convolve_forwards.defvjp(_forward, _backward)


def max_pool(x: Array, size: int, stride: int) -> Array:
    """Take the maximum of each window over axes 1 and 2, without padding."""
    for axis in (1, 2):
        ends = range(x.shape[axis] - size + 1, x.shape[axis] + 1)
        x = reduce(jnp.maximum, [jax.lax.slice_in_dim(x, *span, stride, axis) for span in enumerate(ends)])
    return x
