"""ALL: the paper's upper bound, for which the action set never changes."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from aacl_jax.impala import Impala
from aacl_jax.options import ImpalaOptions
from crl_jax.method import Method
from crl_jax.options import Options
from crl_jax.recipe import Recipe
from crl_jax.task import Task


def all_actions(tasks: Sequence[Task]) -> Method:
    """Use the union of the tasks' actions, in training and in evaluation."""
    union = np.any([task.action_mask for task in tasks], axis=0)
    return Method(choose_actions=lambda state, action_mask: jnp.asarray(union))


def _build(_: Options, learner_options: ImpalaOptions, tasks: Sequence[Task]) -> Impala:
    return Impala(tasks[0].env.spec, learner_options, all_actions(tasks))


RECIPE = Recipe(
    "Upper bound: every action of the sequence, on every task",
    Options,
    ImpalaOptions,
    _build,
    caveat="ALL plays every task with all the sequence's actions, whatever the task's own.",
)
