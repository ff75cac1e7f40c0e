"""Elastic weight consolidation, for any learner."""

from typing import Any

from jax import Array

from crl_jax.importance import fisher_diagonal
from crl_jax.method import Context, Method, Model
from crl_jax.penalties import Anchors


def ewc(strength: float, samples: int = 1024) -> Method:
    """Add λ/2 · F · (θ − θ*)² for every finished task. λ is traced, as `ewc_lambda`."""

    def end_task(anchors: Anchors, model: Model, context: Context) -> tuple[Anchors, Model]:
        drawn = context.draw_samples(context.key, samples)
        # Each sample's gradient is as large as the network.
        importance = fisher_diagonal(context.log_likelihood, model.params, drawn, most_rows=16)
        return anchors.add(model.params, importance), model

    def extra_loss(anchors: Anchors, params: Any, context: Context) -> Array:
        return context.hyper["ewc_lambda"] * anchors.penalty(params)

    return Method(
        hyper={"ewc_lambda": strength},
        init=lambda key, params, row: Anchors.empty(params),
        end_task=end_task,
        extra_loss=extra_loss,
    )
