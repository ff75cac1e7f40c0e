"""Online EWC (Schwarz et al., 2018)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from aacl_jax.impala import Impala
from aacl_jax.options import Cost, FisherSamples, ImpalaOptions
from crl_jax.ewc import Normalisation, online_ewc
from crl_jax.options import AnySpelling, Options, Share
from crl_jax.recipe import Recipe
from crl_jax.task import Task


class OnlineEwcOptions(Options):
    ewc_lambda: Cost = 10.0
    ewc_decay: Share = 0.99
    fisher_samples: FisherSamples = 2000
    normalisation: Annotated[Normalisation, AnySpelling] = "units"


def _build(options: OnlineEwcOptions, learner_options: ImpalaOptions, tasks: Sequence[Task]) -> Impala:
    learner = Impala(tasks[0].env.spec, learner_options)
    method = online_ewc(
        options.ewc_lambda,
        options.ewc_decay,
        options.fisher_samples,
        learner.steps_per_update,
        options.normalisation,
    )
    return replace(learner, method=method)


RECIPE = Recipe("EWC with one anchor and one running importance", OnlineEwcOptions, ImpalaOptions, _build)
