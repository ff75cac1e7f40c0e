"""Weight clipping (Elsayed et al., 2024): no weight grows beyond a multiple of its layer's initial range."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array
from pydantic import Field

from crl_jax.agent import Agent
from crl_jax.capabilities import Capability
from crl_jax.method import Context, Method, Model
from crl_jax.options import Options, Traced
from crl_jax.recipe import MethodRecipe
from crl_jax.task import Task
from crl_jax.trajectory import Trajectory


class WeightClippingOptions(Options):
    """The options of weight clipping."""

    kappa: Annotated[float, Field(gt=0, le=1e6), Traced] = 3.0
    """The paper's κ. A layer's weights and biases stay within this multiple of its initial range."""


def _build(options: WeightClippingOptions, learner: Agent, tasks: Sequence[Task]) -> Method:
    layers = {".".join(x[:-1]): x[:-1] for x in flatten_dict(learner.network.shapes) if x[-1] == "kernel"}
    if not layers:
        raise ValueError("weight-clipping clips kernels, so the network needs a Dense or Conv layer")

    def initial_range(kernel: Array) -> Array:
        # The paper's layers start within ±1/√fan-in. A head that starts smaller must be able to grow.
        return jnp.maximum(jnp.abs(kernel).max(), math.prod(kernel.shape[:-1]) ** -0.5)

    def init(key: Array, params: Any, row: Any) -> dict[str, Array]:
        return {name: initial_range(flatten_dict(params)[*path, "kernel"]) for name, path in layers.items()}

    def after_update(ranges: dict[str, Array], model: Model, batch: Trajectory, context: Context) -> Any:
        flat = flatten_dict(model.params, keep_empty_nodes=True)
        for name, layer in layers.items():
            bound = context.hyper["kappa"] * ranges[name]
            for path in flat.keys() & {(*layer, "kernel"), (*layer, "bias")}:
                flat[path] = jnp.clip(flat[path], -bound, bound)
        return ranges, model._replace(params=unflatten_dict(flat))

    return Method(hyper=options.traced(), init=init, after_update=after_update)


WEIGHT_CLIPPING = MethodRecipe(
    "weight-clipping",
    "Keep each layer's weights within a multiple of their initial range",
    WeightClippingOptions,
    _build,
    requires=frozenset({Capability.OWN_WEIGHTS}),
)
"""Clips every layer's kernel and bias after each gradient step."""
