"""L2 Init (Kumar, Marklund and Van Roy, 2023): a penalty draws every parameter towards its initial value."""

from collections.abc import Sequence
from typing import Annotated, Any

import optax
from jax import Array

from crl_jax.agent import Agent
from crl_jax.method import Context, Method, Model
from crl_jax.options import Cost, Options, Traced
from crl_jax.recipe import MethodRecipe
from crl_jax.task import Task


class L2InitOptions(Options):
    """The options of L2 Init."""

    l2_lambda: Annotated[Cost, Traced] = 1e-4
    """The λ in λ · ‖θ − θ₀‖², for each decision of a batch."""


def _build(options: L2InitOptions, learner: Agent, tasks: Sequence[Task]) -> Method:
    def begin_task(initial: Any, model: Model, context: Context) -> tuple[Any, Model]:
        """A run that starts from an export gets those weights only after `init`."""
        return optax.tree.where(context.task.position == 0, model.params, initial), model

    def extra_loss(initial: Any, params: Any, context: Context) -> Array:
        distance = optax.tree.norm(optax.tree.sub(params, initial), squared=True)
        return context.hyper["l2_lambda"] * context.loss_scale * distance

    return Method(
        hyper=options.traced(),
        init=lambda key, params, row: params,
        begin_task=begin_task,
        extra_loss=extra_loss,
    )


L2_INIT = MethodRecipe("l2-init", "Draw the weights towards their initial values", L2InitOptions, _build)
"""Adds the parameters' squared distance from their initial values to the loss, so unused ones return."""
