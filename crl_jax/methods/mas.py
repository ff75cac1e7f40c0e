"""Memory aware synapses (Aljundi et al., 2018): a penalty holds the weights that the outputs depend on."""

from collections.abc import Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.agent import Agent
from crl_jax.importance import mean_over_gradients
from crl_jax.method import Context, Method, Model
from crl_jax.options import Cost, Options, Samples, Traced
from crl_jax.penalties import Anchors
from crl_jax.recipe import MethodRecipe
from crl_jax.task import Task


class MasOptions(Options):
    """The options of MAS."""

    mas_lambda: Annotated[Cost, Traced] = 1.0
    """The λ in λ · Ω · (θ − θ*)², for each decision of a batch."""
    importance_samples: Samples = 1024
    """How many states a task's importance Ω is the mean over."""


def _build(options: MasOptions, learner: Agent, tasks: Sequence[Task]) -> Method:
    def end_task(anchors: Anchors, model: Model, context: Context) -> tuple[Anchors, Model]:
        def squared_norm(params: Any, sample: Any) -> Array:
            return jnp.square(context.outputs(params, sample)).sum()

        drawn = context.draw_samples(context.key, options.importance_samples)
        latest = mean_over_gradients(jnp.abs, squared_norm, model.params, drawn, most_rows=16)
        importance = jax.tree.map(jnp.add, anchors.importance, latest)
        return anchors.replace(importance=importance, centre=model.params), model

    def extra_loss(anchors: Anchors, params: Any, context: Context) -> Array:
        return 2 * context.loss_scale * context.hyper["mas_lambda"] * anchors.penalty(params)

    return Method(
        hyper=options.traced(),
        init=lambda key, params, row: Anchors.empty(params),
        end_task=end_task,
        extra_loss=extra_loss,
    )


MAS = MethodRecipe("mas", "Hold the weights that the outputs depend on most", MasOptions, _build)
"""Weighs each parameter by the gradient of the outputs' squared norm, which needs no rewards."""
