"""L2 regularisation: a penalty draws every parameter towards zero."""

from collections.abc import Sequence
from typing import Annotated, Any

import optax
from jax import Array

from crl_jax.agent import Agent
from crl_jax.method import Context, Method
from crl_jax.options import Cost, Options, Traced
from crl_jax.recipe import MethodRecipe
from crl_jax.task import Task


class L2Options(Options):
    """The options of L2 regularisation."""

    l2_lambda: Annotated[Cost, Traced] = 1e-4
    """The λ in λ · ‖θ‖², for each decision of a batch."""


def _build(options: L2Options, learner: Agent, tasks: Sequence[Task]) -> Method:
    def extra_loss(state: Any, params: Any, context: Context) -> Array:
        return context.hyper["l2_lambda"] * context.loss_scale * optax.tree.norm(params, squared=True)

    return Method(hyper=options.traced(), extra_loss=extra_loss)


L2 = MethodRecipe("l2", "Draw the weights towards zero", L2Options, _build)
"""Adds the parameters' squared norm to the loss, which keeps them from growing."""
