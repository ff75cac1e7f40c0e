"""A method of your own: shrink and perturb (Ash and Adams, 2020).

crl train minigrid-complete --plugin examples/shrink_and_perturb.py --method shrink-perturb
"""

from collections.abc import Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from pydantic import Field

from aacl_jax import Impala, ImpalaOptions
from crl_jax import Context, Method, Model, Options, Recipe, Task


class ShrinkOptions(Options):
    """Each is checked, saved with the run, and set as in `--set method.kept=0.8`."""

    kept: Annotated[float, Field(ge=0, le=1)] = 0.5


def shrink_and_perturb(options: ShrinkOptions) -> Method:
    def begin_task(count: jax.Array, model: Model, context: Context) -> tuple[jax.Array, Model]:
        # Hooks are compiled, so a condition on the task is a `where` and not an `if`.
        later = context.task.position > 0
        kept = jnp.where(later, context.hyper["kept"], 1.0)

        def blend(trained: jax.Array, untrained: jax.Array) -> jax.Array:
            return kept * trained + (1 - kept) * untrained

        params = jax.tree.map(blend, model.params, context.fresh_model(context.key).params)
        return count + later, model._replace(params=params)

    def init(key: jax.Array, params: Any, row: Any) -> jax.Array:
        """The method's state. It goes into the checkpoint."""
        return jnp.int32(0)

    return Method(
        hyper={"kept": options.kept}, init=init, begin_task=begin_task, log=lambda count: {"shrinks": count}
    )


def build(options: ShrinkOptions, learner_options: ImpalaOptions, tasks: Sequence[Task]) -> Impala:
    return Impala(tasks[0].env.spec, learner_options, shrink_and_perturb(options))


METHODS = {
    "shrink-perturb": Recipe(
        "Move the weights part of the way back to new ones", ShrinkOptions, ImpalaOptions, build
    )
}
