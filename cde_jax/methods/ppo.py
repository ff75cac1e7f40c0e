"""Proximal policy optimisation (Schulman et al., 2017): several clipped passes over each fresh batch."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from cde_jax.on_policy import OnPolicy
from cde_jax.options import OnPolicyOptions
from crl_jax.options import Count, Options, Share
from crl_jax.recipe import Recipe
from crl_jax.task import Task


class PpoOptions(Options):
    steps_per_update: Annotated[Count, Field(ge=1, le=1_000_000)] = 1024
    gae_lambda: Share = 0.95
    clip: Annotated[float, Field(gt=0, le=1e6)] = 0.2
    epochs: Annotated[Count, Field(ge=1, le=100)] = 10
    minibatches: Annotated[Count, Field(ge=1, le=1024)] = 8


def _build(options: PpoOptions, learner_options: OnPolicyOptions, tasks: Sequence[Task]) -> OnPolicy:
    return OnPolicy(tasks[0].env.spec, learner_options, **options.model_dump())


RECIPE = Recipe(
    "Proximal policy optimisation through the whole sequence", PpoOptions, OnPolicyOptions, _build
)
