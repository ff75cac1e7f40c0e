"""EWC (Kirkpatrick et al., 2017), in CORA's form."""

from collections.abc import Sequence
from dataclasses import replace

from aacl_jax.impala import Impala
from aacl_jax.options import Cost, FisherSamples, ImpalaOptions, Steps
from crl_jax.ewc import mean_ewc
from crl_jax.options import Options
from crl_jax.recipe import Recipe
from crl_jax.task import Problems, Task


class EwcOptions(Options):
    ewc_lambda: Cost = 10.0
    fisher_samples: FisherSamples = 2000
    warmup_steps: Steps = 200_000


def _build(options: EwcOptions, learner_options: ImpalaOptions, tasks: Sequence[Task]) -> Impala:
    if any(task.steps <= options.warmup_steps for task in tasks[1:]):
        raise ValueError(
            f"a task ends within its {options.warmup_steps:,} steps of warm-up; lower method.warmup_steps"
        )
    learner = Impala(tasks[0].env.spec, learner_options)
    # The loss is a sum over steps, so with this weight λ means the same at every batch size.
    weight = learner.steps_per_update
    method = mean_ewc(
        options.ewc_lambda, Problems(tasks), options.fisher_samples, weight, options.warmup_steps
    )
    return replace(learner, method=method)


RECIPE = Recipe("Hold the weights that mattered to each earlier task", EwcOptions, ImpalaOptions, _build)
