"""Layers. Their initial weights come from `draw_params`; Flax's `init` gives only the shapes."""

import math
from itertools import accumulate
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from aacl_jax.tuning import Layout


def draw_params(module: nn.Module, key: Array, *inputs: Any) -> Any:
    """Weights and biases uniform in ±1/sqrt(fan-in), as in PyTorch, which the paper used.

    One draw serves the whole network, because each draw takes a noticeable time to compile.
    """
    shapes = flatten_dict(jax.eval_shape(module.init, key, *inputs)["params"])
    ends = list(accumulate(shape.size for shape in shapes.values()))
    pieces = jnp.split(jax.random.uniform(key, (ends[-1],), minval=-1.0), ends[:-1])
    return unflatten_dict(
        {
            path: piece.reshape(shape.shape) / math.sqrt(shapes[*path[:-1], "kernel"].shape[0])
            for (path, shape), piece in zip(shapes.items(), pieces, strict=True)
        }
    )


def _weights(module: nn.Module, inputs: int, outputs: int) -> tuple[Array, Array]:
    zeros = nn.initializers.zeros
    return module.param("kernel", zeros, (inputs, outputs)), module.param("bias", zeros, (outputs,))


class Linear(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel, bias = _weights(self, x.shape[-1], self.features)
        return x @ kernel + bias


class Trunk(nn.Module):
    """The backbone of the paper's Table 3: unpadded 2×2 convolutions, then a dense layer.

    Without `channels` it takes any observation. The weights are the same in every layout.
    """

    channels: tuple[int, ...]
    hidden_size: int
    divisor: float
    layout: Layout

    @nn.compact
    def __call__(self, observations: Array) -> Array:
        x = observations.astype(jnp.float32) / self.divisor
        if not self.channels:
            return nn.relu(Linear(self.hidden_size, name="dense")(x.reshape(len(x), -1)))
        if self.layout == "batch-last":
            x = x.transpose(3, 1, 2, 0)
        for index, features in enumerate(self.channels):
            x = nn.relu(Conv2x2(features, self.layout, name=f"conv{index}")(x))
        return nn.relu(ImageLinear(self.hidden_size, self.layout, name="dense")(x))


class Conv2x2(nn.Module):
    """A convolution as one matrix product over 2×2 patches. Kernel rows run over (height, width, channel)."""

    features: int
    layout: Layout

    @nn.compact
    def __call__(self, x: Array) -> Array:
        channel_axis = 0 if self.layout == "batch-last" else 3
        kernel, bias = _weights(self, 4 * x.shape[channel_axis], self.features)
        patches = jnp.concatenate([x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]], channel_axis)
        if self.layout == "batch-last":
            return (kernel.T @ patches.reshape(len(kernel), -1) + bias[:, None]).reshape(
                -1, *patches.shape[1:]
            )
        return (patches.reshape(-1, len(kernel)) @ kernel + bias).reshape(*patches.shape[:-1], -1)


class ImageLinear(nn.Module):
    """A dense layer on images, whose output is batch-first. Kernel rows: (channel, height, width)."""

    features: int
    layout: Layout

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if self.layout == "batch-last":
            kernel, bias = _weights(self, math.prod(x.shape[:-1]), self.features)
            return (kernel.T @ x.reshape(len(kernel), -1)).T + bias
        kernel, bias = _weights(self, math.prod(x.shape[1:]), self.features)
        # Reordering the kernel is cheaper than reordering the batch.
        kernel = kernel.reshape(x.shape[-1], -1, self.features).swapaxes(0, 1).reshape(kernel.shape)
        return x.reshape(len(x), -1) @ kernel + bias
