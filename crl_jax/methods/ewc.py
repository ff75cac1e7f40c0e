"""Elastic weight consolidation (Kirkpatrick et al., 2017): a penalty holds the weights that mattered."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.agent import Agent
from crl_jax.importance import task_fisher
from crl_jax.method import Context, Method, Model
from crl_jax.options import AnySpelling, Cost, Options, Samples, Steps, Traced
from crl_jax.penalties import Anchors
from crl_jax.recipe import MethodRecipe
from crl_jax.task import Problems, Task


class EwcOptions(Options):
    """The options of EWC."""

    ewc_lambda: Annotated[Cost, Traced] = 10.0
    """The λ in λ/2 · F · (θ − θ*)², for each decision of a batch."""
    fisher_samples: Samples = 2000
    """How many decisions the Fisher information F is the mean over. They are outside the task's budget."""
    warmup_steps: Steps = 0
    """The penalty is off for this many steps at each task's start. A task must be longer."""
    over_tasks: Annotated[Literal["mean", "sum"], AnySpelling] = "mean"
    """Take the earlier tasks' `mean` penalty, where a returning task replaces its own, or their `sum`."""


class ProblemAnchors(NamedTuple):
    """Each problem's last parameters and importance, whether it is `known`, and all penalties in one."""

    params: Any
    importance: Any
    known: Array
    joined: Anchors


def _build(options: EwcOptions, learner: Agent, tasks: Sequence[Task]) -> Method:
    if any(task.steps <= options.warmup_steps for task in tasks[1:]):
        raise ValueError(
            f"a task ends within its {options.warmup_steps:,} steps of warm-up; lower method.warmup_steps"
        )
    problems, summed = Problems(tasks), options.over_tasks == "sum"

    def init(key: Array, params: Any, row: Any) -> Anchors | ProblemAnchors:
        if summed:
            return Anchors.empty(params)
        zeros = jax.tree.map(lambda x: jnp.zeros((problems.count, *x.shape)), params)
        return ProblemAnchors(zeros, zeros, jnp.zeros(problems.count, bool), Anchors.empty(params))

    def end_task(state: Any, model: Model, context: Context) -> tuple[Any, Model]:
        fisher = task_fisher(context.log_likelihood, model.params, context, options.fisher_samples)
        if summed:
            return state.add(model.params, fisher), model
        number = problems.number(context.task)
        params, importance, known = jax.tree.map(
            lambda every, one: every.at[number].set(one), state[:3], (model.params, fisher, True)
        )
        joined, _ = jax.lax.scan(
            lambda anchors, one: (anchors.add(*one), None), Anchors.empty(model.params), (params, importance)
        )
        return ProblemAnchors(params, importance, known, joined), model

    def extra_loss(state: Any, params: Any, context: Context) -> Array:
        anchors, count = (state, 1) if summed else (state.joined, jnp.maximum(state.known.sum(), 1))
        share = jnp.where(context.steps >= options.warmup_steps, context.loss_scale / count, 0.0)
        return context.hyper["ewc_lambda"] * share * anchors.penalty(params)

    return Method(hyper=options.traced(), init=init, end_task=end_task, extra_loss=extra_loss)


EWC = MethodRecipe("ewc", "Hold the weights that mattered to each earlier task", EwcOptions, _build)
"""Adds a quadratic penalty for each earlier task, weighted by that task's Fisher information."""
