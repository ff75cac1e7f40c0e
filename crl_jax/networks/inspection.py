"""Finding a network's dense and convolutional layers, whatever they are called."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jax import Array

from crl_jax.networks.layers import Conv, ImageLinear, Layer
from crl_jax.trajectory import Carry, Outputs

Path = tuple[str, ...]


class LayerCall(NamedTuple):
    """One use of a dense or convolutional layer. `path` leads to its kernel and bias within the weights."""

    path: Path
    layer: Any
    input: Any
    output: Any

    def by_feature(self, x: Array) -> Array:
        """Reshape an array like the input into a matrix with one column for each feature or channel."""
        x = jnp.moveaxis(x, 0, -1) if getattr(self.layer, "layout", "") == "batch-last" else x
        return x.reshape(-1, x.shape[-1])

    def per_unit(self, values: Array) -> Array:
        """Spread one value for each of the layer's units over an array like its output."""
        batch_last = isinstance(self.layer, Conv) and self.layer.layout == "batch-last"
        values = values[:, None, None, None] if batch_last else values
        return jnp.broadcast_to(values, self.output.shape).astype(self.output.dtype)

    def feature_of_rows(self, kernel_shape: tuple[int, ...], features: int) -> np.ndarray:
        """Return the input feature that each row reads, once the kernel is flattened into a matrix."""
        rows = np.arange(math.prod(kernel_shape[:-1]))
        return rows // (len(rows) // features) if isinstance(self.layer, ImageLinear) else rows % features


def layer_calls(
    network: Any,
    weights: Any,
    observation: Array,
    carry: Carry,
    change: Callable[[LayerCall], Array] = lambda call: call.output,
) -> tuple[Outputs, list[LayerCall]]:
    """Run a network, and return its outputs with each call of a layer, in order.

    `change` may replace each layer's output for the rest of the network.
    """
    # Each module is handed its own part of the weights, so its kernel's identity tells where that lies.
    paths = {id(leaf): path[:-1] for path, leaf in flatten_dict(weights).items() if path[-1] == "kernel"}
    calls = []

    def record(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        layer, output = context.module, call(*arguments, **keywords)
        is_plain = (
            isinstance(layer, Layer | nn.Dense | nn.Conv) and getattr(layer, "feature_group_count", 1) == 1
        )
        if not (is_plain and context.method_name == "__call__"):
            return output
        if (path := paths.get(id(layer.get_variable("params", "kernel")))) is None:
            return output
        calls.append(LayerCall(path, layer, [*arguments, *keywords.values()][0], output))
        return change(calls[-1])

    with nn.intercept_methods(record):
        return network(weights, observation, carry), calls


def layer_shapes(network: Any) -> list[LayerCall]:
    """Return each call of a layer for a single observation, with shapes in place of its arrays."""
    found: list[LayerCall] = []

    def run(weights: Any) -> list[tuple[Array, Array]]:
        blank = jnp.zeros((1, *network.actor.observation_shape))
        found.extend(layer_calls(network, weights, blank, network.initial_carry((1,)))[1])
        return [(call.input, call.output) for call in found]

    shapes = jax.eval_shape(run, network.shapes)
    return [call._replace(input=x, output=y) for call, (x, y) in zip(found, shapes, strict=True)]
