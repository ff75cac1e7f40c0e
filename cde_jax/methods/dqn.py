"""The CDE paper's variants of DQN: with a shared method, with trainable activations (PAU), or with both."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from cde_jax.dqn import Dqn
from cde_jax.options import DqnOptions
from crl_jax.methods import CBP, EWC, FT, MAS
from crl_jax.options import Cost, Options, Samples, Traced
from crl_jax.recipe import MethodRecipe, Recipe
from crl_jax.task import Task


class DqnEwcOptions(Options):
    """The options of the CDE paper's EWC, which adds one penalty for every finished task."""

    ewc_lambda: Annotated[Cost, Traced] = 1000.0
    """The λ in λ/2 · F · (θ − θ*)². The default is calibrated on Flatland."""
    fisher_samples: Samples = 1024
    """How many transitions from the task's replay the Fisher information F is the mean over."""


def dqn_with(
    method: MethodRecipe, options: Any, learner_options: DqnOptions, tasks: Sequence[Task], pau: bool
) -> Dqn:
    """Build DQN with a shared method, and with `pau` let its rational activations learn."""
    learner = replace(Dqn.for_tasks(learner_options, tasks), train_activations=pau)
    given = options.model_dump(include=set(method.options.model_fields))
    given |= {"over_tasks": "sum"} if method is EWC else {}
    return learner.with_method(method.make(learner, tasks, **given))


def _recipe(help: str, method: MethodRecipe, options: type[Options], pau: bool = False) -> Recipe:
    return Recipe(help, options, DqnOptions, partial(dqn_with, method, pau=pau), learner=Dqn)


RECIPES = {
    "dqn": _recipe("One Q-network through the whole sequence", FT, Options),
    "dqn-ewc": _recipe("DQN with elastic weight consolidation", EWC, DqnEwcOptions),
    "dqn-pau": _recipe("DQN with trainable rational activations", FT, Options, pau=True),
    "dqn-pau-ewc": _recipe("DQN with trainable rational activations and EWC", EWC, DqnEwcOptions, pau=True),
    "dqn-mas": _recipe("DQN with memory aware synapses", MAS, MAS.options),
    "dqn-cbp": _recipe("DQN with continual backpropagation", CBP, CBP.options),
}
