"""DQN with memory aware synapses."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from cde_jax.dqn import Dqn
from cde_jax.methods.dqn import fitted
from cde_jax.options import DqnOptions
from crl_jax.mas import mas
from crl_jax.options import Count, Options
from crl_jax.recipe import Recipe
from crl_jax.task import Task


class MasOptions(Options):
    mas_lambda: Annotated[float, Field(ge=0, le=1e12)] = 1.0
    importance_samples: Annotated[Count, Field(ge=1, le=100_000)] = 1024


def _build(options: MasOptions, learner_options: DqnOptions, tasks: Sequence[Task]) -> Dqn:
    return fitted(learner_options, tasks, mas(options.mas_lambda, options.importance_samples))


RECIPE = Recipe("DQN with memory aware synapses", MasOptions, DqnOptions, _build)
