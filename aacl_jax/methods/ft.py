"""FT: plain IMPALA through the whole sequence."""

from collections.abc import Sequence

from aacl_jax.impala import Impala
from aacl_jax.options import ImpalaOptions
from crl_jax.options import Options
from crl_jax.recipe import Recipe
from crl_jax.task import Task


def _build(_: Options, learner_options: ImpalaOptions, tasks: Sequence[Task]) -> Impala:
    return Impala(tasks[0].env.spec, learner_options)


RECIPE = Recipe("Fine-tune one network on each task in turn", Options, ImpalaOptions, _build)
