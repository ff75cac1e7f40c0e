"""Two copies of a network, of which one also reads the other's layers through adaptors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from aacl_jax.layers import Conv, Layer, Linear, draw_like
from aacl_jax.networks import ActorCritic, Inputs, Outputs


@dataclass(frozen=True)
class LateralNetwork:
    """A `PolicyNetwork` of a "source", a "column" and "adaptors". The source gets no gradient.

    To the output of each of the column's layers but the first is added the source's input to that layer,
    through a layer of the same shape, a ReLU and a square layer.
    """

    network: ActorCritic

    @property
    def memory_size(self) -> int:
        return self.network.memory_size

    def remember(self, outputs: Outputs, action: Array) -> Array:
        return self.network.remember(outputs, action)

    def draw(self, key: Array, column: Any) -> Any:
        """Untrained parameters, around that column."""
        adaptors = {}
        for path, x in flatten_dict(column).items():
            if (name := ".".join(path[:-1])) != f"trunk.{self.network.trunk.first_layer}":
                adaptors[name, "same", path[-1]] = x
                adaptors[name, "square", path[-1]] = jax.ShapeDtypeStruct((x.shape[-1],) * x.ndim, x.dtype)
        return draw_like(key, {"source": column, "adaptors": unflatten_dict(adaptors)}) | {"column": column}

    def apply(self, variables: Any, inputs: Inputs, /) -> Any:
        params, seen = variables["params"], {}

        def record(name: str, layer: Layer, x: Array) -> float:
            seen[name] = x
            return 0.0

        def adapt(name: str, layer: Layer, x: Array) -> Any:
            if name not in params["adaptors"]:
                return 0.0
            same, own = layer.clone(parent=None), params["adaptors"][name]
            square = (
                Conv(same.features, same.layout, 1, parent=None)
                if isinstance(same, Conv)
                else Linear(same.features, parent=None)
            )
            hidden = jnp.maximum(jnp.asarray(same.apply({"params": own["same"]}, seen[name])), 0)
            return square.apply({"params": own["square"]}, hidden)

        with _adding_to_layers(record):
            self.network.apply({"params": jax.lax.stop_gradient(params["source"])}, inputs)
        with _adding_to_layers(adapt):
            return self.network.apply({"params": params["column"]}, inputs)


def _adding_to_layers(extra: Callable[[str, Layer, Array], Any]) -> Any:
    """Inside, each layer of a network has `extra(its name, the layer, its input)` added to its output."""

    def intercept(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        output, layer = call(*arguments, **keywords), context.module
        if isinstance(layer, Layer) and context.method_name == "__call__" and layer.path:
            return output + extra(".".join(layer.path), layer, arguments[0])
        return output

    return nn.intercept_methods(intercept)
