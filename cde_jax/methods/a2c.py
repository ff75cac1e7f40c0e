"""Synchronous advantage actor-critic (Mnih et al., 2016): one gradient step on each fresh batch."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from cde_jax.on_policy import OnPolicy
from cde_jax.options import OnPolicyOptions
from crl_jax.options import Count, Options, Share
from crl_jax.recipe import Recipe
from crl_jax.task import Task


class A2cOptions(Options):
    steps_per_update: Annotated[Count, Field(ge=1, le=1_000_000)] = 128
    gae_lambda: Share = 1.0


def _build(options: A2cOptions, learner_options: OnPolicyOptions, tasks: Sequence[Task]) -> OnPolicy:
    return OnPolicy(tasks[0].env.spec, learner_options, **options.model_dump())


RECIPE = Recipe("Advantage actor-critic through the whole sequence", A2cOptions, OnPolicyOptions, _build)
