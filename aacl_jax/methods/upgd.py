"""UPGD in place of RMSProp."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from aacl_jax.impala import Impala
from aacl_jax.options import Cost, ImpalaOptions
from crl_jax.options import Options
from crl_jax.recipe import Recipe
from crl_jax.task import Task
from crl_jax.upgd import upgd


class UpgdOptions(Options):
    noise: Cost = 0.01
    weight_decay: Cost = 1e-4
    utility_decay: Annotated[float, Field(ge=0, le=0.999999)] = 0.999


def _build(options: UpgdOptions, learner_options: ImpalaOptions, tasks: Sequence[Task]) -> Impala:
    return Impala(tasks[0].env.spec, learner_options, upgd(**options.model_dump()))


RECIPE = Recipe(
    "Shield useful weights from updates, and perturb the rest", UpgdOptions, ImpalaOptions, _build
)
