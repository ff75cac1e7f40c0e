"""Memory aware synapses (Aljundi et al., 2018), for any learner. λ is traced, as `mas_lambda`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.importance import mean_over_gradients
from crl_jax.method import Context, Method, Model
from crl_jax.penalties import Anchors


def mas(strength: float, samples: int = 1024) -> Method:
    """Add λ · Ω · (θ − θ*)², where θ* is the last task's end and Ω sums the finished tasks' importances.

    A task's is the mean magnitude of the gradient of the outputs' squared norm. It needs no rewards.
    """

    def end_task(anchors: Anchors, model: Model, context: Context) -> tuple[Anchors, Model]:
        def squared_norm(params: Any, sample: Any) -> Array:
            return jnp.square(context.outputs(params, sample)).sum()

        drawn = context.draw_samples(context.key, samples)
        latest = mean_over_gradients(jnp.abs, squared_norm, model.params, drawn, most_rows=16)
        importance = jax.tree.map(jnp.add, anchors.importance, latest)
        return anchors.replace(importance=importance, centre=model.params), model

    return Method(
        hyper={"mas_lambda": strength},
        init=lambda key, params, row: Anchors.empty(params),
        end_task=end_task,
        extra_loss=lambda anchors, params, context: 2 * context.hyper["mas_lambda"] * anchors.penalty(params),
    )
