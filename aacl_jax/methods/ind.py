"""IND: every task is learned from nothing."""

from collections.abc import Sequence

import optax

from aacl_jax.impala import Impala
from aacl_jax.options import ImpalaOptions
from crl_jax.method import Context, Method, Model
from crl_jax.options import Options
from crl_jax.recipe import Recipe
from crl_jax.task import Task


def independent() -> Method:
    """Redraw the weights and clear the optimiser at every task but the first, which starts as FT's does."""

    def begin_task(state: tuple[()], model: Model, context: Context) -> tuple[tuple[()], Model]:
        return state, optax.tree.where(context.task.position > 0, context.fresh_model(context.key), model)

    return Method(begin_task=begin_task)


def _build(_: Options, learner_options: ImpalaOptions, tasks: Sequence[Task]) -> Impala:
    return Impala(tasks[0].env.spec, learner_options, independent())


RECIPE = Recipe(
    "Start each task with a new network",
    Options,
    ImpalaOptions,
    _build,
    caveat="IND carries nothing over: its transfer only shows how each new network does on later tasks.",
)
