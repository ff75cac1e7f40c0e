"""Drawing hidden units anew, as continual backpropagation and ReDo do."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from crl_jax.agent import Agent
from crl_jax.method import Model
from crl_jax.networks.units import NO_UNIT, HiddenLayer


def replaceable_layers(learner: Agent, method: str) -> list[HiddenLayer]:
    """Return the learner's hidden layers, or raise a `ValueError` that says why `method` can use none."""
    try:
        layers = learner.hidden_layers
    except ValueError as error:
        raise ValueError(f"{method} replaces hidden units, and {error}") from None
    if not layers:
        raise ValueError(f"{method} replaces hidden units, so the network needs a hidden Dense or Conv layer")
    return layers


def replace_units(params: Any, layer: HiddenLayer, chosen: Array, fresh: Any, means: Array) -> Any:
    """Give the chosen units `fresh` inputs and no outputs. Their readers' biases take over their `means`."""
    flat, new = flatten_dict(params, keep_empty_nodes=True), flatten_dict(fresh)
    for path in flat.keys() & {(*layer.path, "kernel"), (*layer.path, "bias")}:
        flat[path] = jnp.where(chosen, new[path], flat[path])
    for reader in layer.readers:
        kernel, units = flat[*reader.path, "kernel"], reader.unit_of_row
        rows, matrix = chosen[units] & np.not_equal(units, NO_UNIT), as_matrix(kernel)
        flat[*reader.path, "kernel"] = jnp.where(rows[:, None], 0.0, matrix).reshape(kernel.shape)
        if (*reader.path, "bias") in flat:
            flat[*reader.path, "bias"] += (jnp.where(rows, means[units], 0.0)[:, None] * matrix).sum(0)
    return unflatten_dict(flat)


def replace_in_model(model: Model, layer: HiddenLayer, chosen: Array, fresh: Any, means: Array) -> Model:
    """Replace units in the weights, and restart their part of every moment that the optimiser keeps."""

    def is_moment(part: Any) -> bool:
        return isinstance(part, dict) and part.keys() == fresh.keys()

    def restart(part: Any) -> Any:
        zeros = jax.tree.map(jnp.zeros_like, (fresh, means))
        return replace_units(part, layer, chosen, *zeros) if is_moment(part) else part

    model = model.map_weights(lambda params: replace_units(params, layer, chosen, fresh, means))
    return model._replace(opt_state=jax.tree.map(restart, model.opt_state, is_leaf=is_moment))


def as_matrix(kernel: Array) -> Array:
    """Return a kernel with one column for each unit."""
    return kernel.reshape(-1, kernel.shape[-1])
