"""Finding a network's hidden units, and the weights that lead into and out of each.

Layers may have any names, and be flattened, pooled, transposed or concatenated on their way to the next. So
the connections are measured: each layer's output is perturbed, unit by unit, to see which inputs respond.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jax import Array

from crl_jax.networks.inspection import LayerCall, Path, layer_calls, layer_shapes
from crl_jax.networks.layers import Standardise
from crl_jax.trajectory import Carry

NO_UNIT = -1
_NORMALISERS = Standardise, nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.InstanceNorm, nn.BatchNorm


class Reader(NamedTuple):
    """A layer that reads hidden units.

    Attributes:
        path: Where its kernel and bias lie within the weights.
        unit_of_feature: For each feature or channel of its input, the unit behind it, or `NO_UNIT`.
        feature_of_row: For each row of its kernel, once flattened into a matrix, the feature that it reads.
    """

    path: Path
    unit_of_feature: np.ndarray
    feature_of_row: np.ndarray

    @property
    def unit_of_row(self) -> np.ndarray:
        """The unit that each row of the kernel reads, or `NO_UNIT`."""
        return self.unit_of_feature[self.feature_of_row]


@dataclass(frozen=True)
class HiddenLayer:
    """A dense or convolutional layer whose `size` units only its `readers` read. A channel is one unit."""

    path: Path
    size: int
    readers: tuple[Reader, ...]

    @property
    def name(self) -> str:
        """The layer's path, as text."""
        return "/".join(self.path)


def find_hidden_layers(network: Any) -> list[HiddenLayer]:
    """List the layers whose units can be replaced one by one, in the order in which they run.

    Output layers are left out. So are layers whose units are merged with another layer's before they are
    read, as in a residual stream or a GRU's gates.

    Raises:
        ValueError: If a layer's units are mixed by anything but a dense or convolutional layer.
    """
    calls = layer_shapes(network)
    if shared := [path for path, uses in Counter(call.path for call in calls).items() if uses > 1]:
        raise ValueError(f"cannot tell the units of layer {'/'.join(shared[0])} apart, since it runs twice")
    # This needs numbers, also if a caller is being traced. Another thread is outside of every trace.
    with ThreadPoolExecutor(1) as thread:
        responses = thread.submit(lambda: jax.device_get(_responses(network, calls))).result()

    responding = [[(x != 0).any((0, 1)) for x in inputs] for inputs, _ in responses]
    sources = [np.sum([of_layer[i] for of_layer in responding], 0) for i in range(len(calls))]
    shapes, layers = flatten_dict(network.shapes), []
    for call, (inputs, outputs), responds in zip(calls, responses, responding, strict=True):
        size = shapes[*call.path, "kernel"].shape[-1]
        if outputs.any() or any((count[own] > 1).any() for count, own in zip(sources, responds, strict=True)):
            continue
        readers = [
            Reader(
                reader.path,
                _units_behind(response, size, call, reader),
                reader.feature_of_rows(shapes[*reader.path, "kernel"].shape, len(own)),
            )
            for reader, response, own in zip(calls, inputs, responds, strict=True)
            if own.any()
        ]
        layers += [HiddenLayer(call.path, size, tuple(readers))] if readers else []
    return layers


def hidden_activations(
    layers: list[HiddenLayer], network: Any, weights: Any, observation: Array, carry: Carry
) -> dict[str, Array]:
    """Return each hidden layer's activations as its first reader sees them, with one column for each unit."""
    calls = {call.path: call for call in layer_calls(network, weights, observation, carry)[1]}

    def of(layer: HiddenLayer) -> Array:
        call, units = calls[layer.readers[0].path], layer.readers[0].unit_of_feature
        features = (
            np.argsort(units, kind="stable")[(units == NO_UNIT).sum() :].reshape(layer.size, -1).T.ravel()
        )
        seen = call.by_feature(call.input).astype(jnp.float32)
        in_order = np.array_equal(features, np.arange(len(features)))
        return (seen[:, : len(features)] if in_order else seen[:, features]).reshape(-1, layer.size)

    return {layer.name: of(layer) for layer in layers}


def _responses(network: Any, calls: list[LayerCall]) -> Any:
    """Return, for each layer, how every layer's input and the network's outputs respond to its units.

    The three perturbations are 1, each unit's number, and a wave over the units. Their ratios name the unit
    behind a response, if there is only one. Outputs of both signs make sure that no ReLU hides a response.
    """

    sizes = {call.path: flatten_dict(network.shapes)[*call.path, "kernel"].shape[-1] for call in calls}

    def skip_normalisation(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        skips = isinstance(context.module, _NORMALISERS) and context.method_name == "__call__"
        return arguments[0] if skips else call(*arguments, **keywords)

    def run(weights: Any, outputs: dict[Path, Array]) -> tuple[list[Array], Array]:
        blank = jnp.ones((1, *network.actor.observation_shape))
        with nn.intercept_methods(skip_normalisation):
            found, own = layer_calls(
                network, weights, blank, network.initial_carry((1,)), lambda x: outputs[x.path]
            )
        flat = jnp.concatenate([x.ravel() for x in jax.tree.leaves(found)])
        return [call.by_feature(call.input).astype(jnp.float32) for call in own], flat

    def respond(weights: Any, level: Array, perturbations: dict[Path, Array]) -> Any:
        levels = {x.path: x.per_unit(level * (1 + _perturbations(sizes[x.path])[2] / 2)) for x in calls}
        tangents = {call.path: call.per_unit(perturbations[call.path]) for call in calls}
        # This is a forward derivative, by transposing a backward one, which custom gradients also allow.
        results, pull_back = jax.vjp(lambda x: run(weights, x), levels)
        return jax.vjp(pull_back, results)[1]((tangents,))[0]

    @jax.jit
    def measure(perturbations: dict[Path, Array]) -> Any:
        weights = network.init(jax.random.PRNGKey(0))
        at_levels = jax.vmap(respond, (None, 0, None))
        inputs, outputs = jax.vmap(at_levels, (None, None, 0))(weights, jnp.array([0.5, -0.5]), perturbations)
        return [x.reshape(3, -1, x.shape[-1]) for x in inputs], outputs

    return [
        measure({path: _perturbations(size) * (path == call.path) for path, size in sizes.items()})
        for call in calls
    ]


def _perturbations(size: int) -> np.ndarray:
    numbers = np.arange(size)
    return np.stack([np.ones(size), numbers, np.sin(numbers * 2.4 + 1)]).astype(np.float32)


def _units_behind(response: np.ndarray, size: int, layer: LayerCall, reader: LayerCall) -> np.ndarray:
    """Return the unit that each feature of the reader's input responds to, or `NO_UNIT`."""
    strongest = np.abs(response[0]).argmax(0)
    plain, numbered, _ = np.take_along_axis(response, strongest[None, None], 1)[:, 0]
    units = np.round(numbered / np.where(plain == 0, 1, plain)).clip(0, size - 1).astype(int)
    expected = response[0] * _perturbations(size)[2, units]
    uses = np.bincount(units[plain != 0], minlength=size)
    if uses.min() != uses.max() or not np.allclose(response[2], expected, atol=0.02 * np.abs(plain) + 1e-12):
        raise ValueError(
            f"cannot follow the units of layer {'/'.join(layer.path)} to layer {'/'.join(reader.path)}: "
            "something other than a Dense, a Conv or one of Flax's normalisation layers mixes or drops them"
        )
    return np.where(plain == 0, NO_UNIT, units)
