"""Elastic weight consolidation, for any learner. Each form's λ is traced, as `ewc_lambda`."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.importance import fisher_diagonal
from crl_jax.method import Context, Method, Model
from crl_jax.penalties import Anchors
from crl_jax.task import Problems

Normalisation = Literal["units", "tensor", "none"]


def ewc(strength: float, samples: int = 1024) -> Method:
    """Add λ/2 · F · (θ − θ*)² for every finished task."""

    def end_task(anchors: Anchors, model: Model, context: Context) -> tuple[Anchors, Model]:
        return anchors.add(
            model.params, task_fisher(context.log_likelihood, model.params, context, samples)
        ), model

    return Method(
        hyper={"ewc_lambda": strength},
        init=lambda key, params, row: Anchors.empty(params),
        end_task=end_task,
        extra_loss=lambda anchors, params, context: context.hyper["ewc_lambda"] * anchors.penalty(params),
    )


class ProblemAnchors(NamedTuple):
    """`params` and `importance` by problem, whether each is `known` yet, and their penalties in one."""

    params: Any
    importance: Any
    known: Array
    joined: Anchors


def mean_ewc(
    strength: float, problems: Problems, samples: int = 1024, weight: float = 1.0, warmup_steps: int = 0
) -> Method:
    """CORA's form: the mean over finished problems, each as it was last left, times `weight`.

    It is off for each task's first `warmup_steps`.
    """

    def init(key: Array, params: Any, row: Any) -> ProblemAnchors:
        zeros = jax.tree.map(lambda x: jnp.zeros((problems.count, *x.shape)), params)
        return ProblemAnchors(zeros, zeros, jnp.zeros(problems.count, bool), Anchors.empty(params))

    def end_task(state: ProblemAnchors, model: Model, context: Context) -> tuple[ProblemAnchors, Model]:
        latest = model.params, task_fisher(context.log_likelihood, model.params, context, samples), True
        number = problems.number(context.task)
        params, importance, known = jax.tree.map(
            lambda every, one: every.at[number].set(one), state[:3], latest
        )
        joined, _ = jax.lax.scan(
            lambda anchors, one: (anchors.add(*one), None), Anchors.empty(model.params), (params, importance)
        )
        return ProblemAnchors(params, importance, known, joined), model

    def extra_loss(state: ProblemAnchors, params: Any, context: Context) -> Array:
        share = jnp.where(context.steps >= warmup_steps, weight / jnp.maximum(state.known.sum(), 1), 0.0)
        return context.hyper["ewc_lambda"] * share * state.joined.penalty(params)

    return Method(hyper={"ewc_lambda": strength}, init=init, end_task=end_task, extra_loss=extra_loss)


def online_ewc(
    strength: float,
    decay: float = 0.99,
    samples: int = 1024,
    weight: float = 1.0,
    normalisation: Normalisation = "tensor",
) -> Method:
    """One anchor, at the last task's end, and one running importance (Schwarz et al., 2018)."""

    def end_task(anchors: Anchors, model: Model, context: Context) -> tuple[Anchors, Model]:
        latest = task_fisher(context.log_likelihood, model.params, context, samples)
        return move_anchor(anchors, model.params, latest, context.hyper["ewc_decay"], normalisation), model

    return Method(
        hyper={"ewc_lambda": strength, "ewc_decay": decay},
        init=lambda key, params, row: Anchors.empty(params),
        end_task=end_task,
        extra_loss=lambda anchors, params, context: (
            context.hyper["ewc_lambda"] * weight * anchors.penalty(params)
        ),
    )


def move_anchor(
    anchors: Anchors, params: Any, importance: Any, decay: Any, normalisation: Normalisation
) -> Anchors:
    """F ← decay · F + `importance`, then scaled to norm 1: each tensor, or each input's row of units."""

    def combine(old: Array, new: Array) -> Array:
        total = decay * old + new
        if normalisation == "none":
            return total
        norm = jnp.sqrt(jnp.square(total).sum(-1 if normalisation == "units" else None, keepdims=True))
        return total / jnp.maximum(norm, 1e-12)

    return anchors.replace(importance=jax.tree.map(combine, anchors.importance, importance), centre=params)


def task_fisher(
    log_likelihood: Callable[[Any, Any], Array], params: Any, context: Context, samples: int
) -> Any:
    # Each sample's gradient is as large as the network.
    return fisher_diagonal(log_likelihood, params, context.draw_samples(context.key, samples), most_rows=16)
