"""Weight clipping (Elsayed et al., 2024): no weight grows beyond a bound that its layer's size sets."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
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
    """The paper's κ. A layer's weights and biases stay within ±κ/√fan-in."""


def _build(options: WeightClippingOptions, learner: Agent, tasks: Sequence[Task]) -> Method:
    layers = [path[:-1] for path in flatten_dict(learner.network.shapes) if path[-1] == "kernel"]
    if not layers:
        raise ValueError("weight-clipping clips kernels, so the network needs a Dense or Conv layer")

    def after_update(state: Any, model: Model, batch: Trajectory, context: Context) -> Any:
        flat = flatten_dict(model.params, keep_empty_nodes=True)
        for layer in layers:
            # The authors keep this range whatever the initialiser, so their values of κ carry over.
            bound = context.hyper["kappa"] / math.sqrt(math.prod(flat[*layer, "kernel"].shape[:-1]))
            for path in flat.keys() & {(*layer, "kernel"), (*layer, "bias")}:
                flat[path] = jnp.clip(flat[path], -bound, bound)
        return state, model._replace(params=unflatten_dict(flat))

    return Method(hyper=options.traced(), after_update=after_update)


WEIGHT_CLIPPING = MethodRecipe(
    "weight-clipping",
    "Keep each layer's weights within a fixed bound",
    WeightClippingOptions,
    _build,
    requires=frozenset({Capability.OWN_WEIGHTS}),
    removes=frozenset({Capability.UNBOUNDED_WEIGHTS}),
)
"""Clips every layer's kernel and bias after each gradient step."""
