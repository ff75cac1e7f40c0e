"""Two copies of a network, of which one also reads the other's layers through adaptors."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from crl_jax.networks.inspection import LayerCall, layer_calls, layer_shapes
from crl_jax.networks.layers import Conv, Layer, Linear, draw_at_once
from crl_jax.networks.network import Network
from crl_jax.trajectory import Carry, Outputs


@dataclass(frozen=True)
class LateralNetwork:
    """A `PolicyNetwork` of a "source", a "column" and "adaptors". The source gets no gradient.

    To the output of each of the column's layers but the first is added the source's input to that layer,
    through a layer of the same shape, a ReLU and a square layer.
    """

    network: Network

    def __post_init__(self) -> None:
        known = {call.path for call in layer_shapes(self.network) if isinstance(call.layer, Layer)}
        if others := [path[:-1] for path in flatten_dict(self.network.shapes) if path[:-1] not in known]:
            raise ValueError(
                f"pc has adaptors only for the built-in torsos' layers, and none for {'/'.join(others[0])}"
            )

    @property
    def multi_agent(self) -> bool:
        """Whether several agents share the network."""
        return self.network.multi_agent

    def initial_carry(self, batch_shape: tuple[int, ...]) -> Carry:
        """Return what the column remembers at an episode's start."""
        return self.network.initial_carry(batch_shape)

    def next_carry(self, outputs: Outputs, action: Array) -> Carry:
        """Return what the column remembers after a decision."""
        return self.network.next_carry(outputs, action)

    def draw(self, key: Array, column: Any) -> Any:
        """Draw an untrained source and adaptors around that column."""
        first, adaptors = layer_shapes(self.network)[0].path, {}
        for path, x in flatten_dict(column).items():
            if path[:-1] != first:
                name = ".".join(path[:-1])
                adaptors[name, "same", path[-1]] = x
                adaptors[name, "square", path[-1]] = jax.ShapeDtypeStruct((x.shape[-1],) * x.ndim, x.dtype)
        return draw_at_once(key, {"source": column, "adaptors": unflatten_dict(adaptors)}) | {
            "column": column
        }

    def __call__(
        self, weights: Any, observation: Array, carry: Carry, cut: Any = None, key: Any = None
    ) -> Outputs:
        """Return the column's outputs for scaled observations with any leading axes."""
        _, calls = layer_calls(self.network, jax.lax.stop_gradient(weights["source"]), observation, carry)
        inputs = {call.path: call.input for call in calls}

        def adapt(call: LayerCall) -> Array:
            if (own := weights["adaptors"].get(".".join(call.path))) is None:
                return call.output
            same = call.layer.clone(parent=None)
            is_conv = isinstance(same, Conv)
            square = (
                Conv(same.features, same.layout, 1, parent=None)
                if is_conv
                else Linear(same.features, parent=None)
            )
            hidden = jnp.maximum(same.apply({"params": own["same"]}, inputs[call.path]), 0)
            return call.output + square.apply({"params": own["square"]}, hidden)

        return layer_calls(self.network, weights["column"], observation, carry, adapt)[0]
