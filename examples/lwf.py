"""A method of your own that knows no learner: learning without forgetting (Li and Hoiem, 2016).

On each new task's states, the network's outputs for the actions of earlier tasks stay near those that it
gave when the last task ended.

crl train minigrid-complete --plugin examples/lwf.py --learner ppo --method lwf+cbp
"""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from pydantic import Field

from crl_jax import (
    Algorithm,
    Context,
    Method,
    MethodRecipe,
    Model,
    Options,
    Outputs,
    Task,
    Traced,
    Trajectory,
    distributions,
)


class LwfOptions(Options):
    """Each option is checked, saved with the run, and set as in `--set method.distillation_cost=3`."""

    distillation_cost: Annotated[float, Field(ge=0), Traced] = 1.0


class Teacher(NamedTuple):
    """The method's state, which goes into checkpoints: the last task's parameters, and the actions so far."""

    params: Any
    actions: Array


def build(options: LwfOptions, learner: Algorithm, tasks: Sequence[Task]) -> Method:
    def init(key: Array, params: Any, row: Trajectory) -> Teacher:
        return Teacher(params, jnp.zeros(learner.spec.action_count, bool))

    def end_task(teacher: Teacher, model: Model, context: Context) -> tuple[Teacher, Model]:
        return Teacher(model.params, teacher.actions | context.task.action_mask), model

    def output_loss(teacher: Teacher, outputs: Outputs, batch: Trajectory, context: Context) -> Array:
        # Hooks are compiled, so the first task, which has no teacher, is a `where` and not an `if`.
        taught = teacher.actions.any()
        old = context.forward(teacher.params, batch).logits
        divergence = distributions.kl_divergence(old, outputs.logits, teacher.actions | ~taught)
        return jnp.where(taught, context.hyper["distillation_cost"] * divergence, 0.0)

    return Method(hyper=options.traced(), init=init, end_task=end_task, output_loss=output_loss)


METHODS = {"lwf": MethodRecipe("lwf", "Keep the outputs for earlier tasks' actions", LwfOptions, build)}
