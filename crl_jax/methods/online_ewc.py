"""Online EWC (Schwarz et al., 2018): one anchor, at the last task's end, and one running importance."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.agent import Agent
from crl_jax.importance import task_fisher
from crl_jax.method import Context, Method, Model
from crl_jax.options import AnySpelling, Cost, Options, Samples, Share, Traced
from crl_jax.penalties import Anchors
from crl_jax.recipe import MethodRecipe
from crl_jax.task import Task

Normalisation = Literal["units", "tensor", "none"]


class OnlineEwcOptions(Options):
    """The options of online EWC."""

    ewc_lambda: Annotated[Cost, Traced] = 10.0
    """The λ in λ/2 · F · (θ − θ*)², for each decision of a batch."""
    ewc_decay: Annotated[Share, Traced] = 0.99
    """What the running importance keeps of itself when a new task's is added."""
    fisher_samples: Samples = 2000
    """How many decisions the Fisher information F is the mean over. They are outside the task's budget."""
    normalisation: Annotated[Normalisation, AnySpelling] = "units"
    """Scale the importance to norm 1 for each input's row of `units`, for each `tensor`, or not at all."""


def move_anchor(
    anchors: Anchors, params: Any, importance: Any, decay: Any, normalisation: Normalisation
) -> Anchors:
    """Move the anchor to `params`, and set its importance to decay · F + `importance`, normalised."""

    def combine(old: Array, new: Array) -> Array:
        total = decay * old + new
        if normalisation == "none":
            return total
        axis = -1 if normalisation == "units" and total.ndim else None
        return total / jnp.maximum(jnp.sqrt(jnp.square(total).sum(axis, keepdims=True)), 1e-12)

    return anchors.replace(importance=jax.tree.map(combine, anchors.importance, importance), centre=params)


def _build(options: OnlineEwcOptions, learner: Agent, tasks: Sequence[Task]) -> Method:
    def end_task(anchors: Anchors, model: Model, context: Context) -> tuple[Anchors, Model]:
        latest = task_fisher(context.log_likelihood, model.params, context, options.fisher_samples)
        decay = context.hyper["ewc_decay"]
        return move_anchor(anchors, model.params, latest, decay, options.normalisation), model

    def extra_loss(anchors: Anchors, params: Any, context: Context) -> Array:
        return context.hyper["ewc_lambda"] * context.loss_scale * anchors.penalty(params)

    return Method(
        hyper=options.traced(),
        init=lambda key, params, row: Anchors.empty(params),
        end_task=end_task,
        extra_loss=extra_loss,
    )


ONLINE_EWC = MethodRecipe(
    "online-ewc", "EWC with one anchor and one running importance", OnlineEwcOptions, _build
)
"""Holds the weights near the last task's, by an importance that all earlier tasks have added to."""
