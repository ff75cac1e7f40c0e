"""Independent learning: every task is learned from nothing."""

import optax

from crl_jax.capabilities import Capability
from crl_jax.method import Context, Method, Model
from crl_jax.options import Options
from crl_jax.recipe import MethodRecipe


def _begin_task(state: tuple[()], model: Model, context: Context) -> tuple[tuple[()], Model]:
    return state, optax.tree.where(context.task.position > 0, context.fresh_model(context.key), model)


IND = MethodRecipe(
    "ind",
    "Start each task with a new network",
    Options,
    lambda *_: Method(begin_task=_begin_task, starts_afresh=True),
    removes=frozenset({Capability.STILL_WEIGHTS, Capability.ONE_NETWORK}),
    caveat="IND carries nothing over: its transfer only shows how each new network does on later tasks.",
)
"""Redraws the weights and clears the optimiser at every task but the first, which starts as FT's does."""
