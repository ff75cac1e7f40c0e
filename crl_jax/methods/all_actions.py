"""ALL: the AACL paper's upper bound, for which the action set never changes."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from crl_jax.agent import Agent
from crl_jax.method import Method
from crl_jax.options import Options
from crl_jax.recipe import MethodRecipe
from crl_jax.task import Task


def _build(options: Options, learner: Agent, tasks: Sequence[Task]) -> Method:
    union = np.any([task.action_mask for task in tasks], axis=0)
    return Method(
        choose_actions=lambda state, action_mask: jnp.asarray(union), plan=(union.tolist(),) * len(tasks)
    )


ALL = MethodRecipe(
    "all",
    "Upper bound: every action of the sequence, on every task",
    Options,
    _build,
    caveat="ALL plays every task with all the sequence's actions, whatever the task's own.",
)
"""Uses the union of the tasks' actions, in training and in evaluation."""
