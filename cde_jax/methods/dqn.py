"""DQN, with or without EWC and with or without trainable activations (PAU)."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from cde_jax.dqn import Dqn
from cde_jax.options import DqnOptions
from crl_jax.ewc import ewc
from crl_jax.method import Method
from crl_jax.options import Count, Options
from crl_jax.recipe import Recipe
from crl_jax.task import Task


class EwcOptions(Options):
    ewc_lambda: Annotated[float, Field(ge=0, le=1e12)] = 1000.0
    fisher_samples: Annotated[Count, Field(ge=1, le=100_000)] = 1024


def build(options: Options, learner_options: DqnOptions, tasks: Sequence[Task], **fields: Any) -> Dqn:
    """With EWC if `options` are for it. `fields` are those of `Dqn`."""
    if fields.get("plastic") and learner_options.activation == "relu":
        raise ValueError("this method trains its activations, and ReLU has nothing to train; use rational")
    method = ewc(options.ewc_lambda, options.fisher_samples) if isinstance(options, EwcOptions) else Method()
    return fitted(learner_options, tasks, method, **fields)


def fitted(options: DqnOptions, tasks: Sequence[Task], method: Method | None = None, **fields: Any) -> Dqn:
    """The learner for these tasks. Replay is emptied after each, so it needs only the room of the longest."""
    spec, round_steps = tasks[0].env.spec, options.updates_per_round * options.transitions_per_update
    stages = max(sum(stage.steps + round_steps for stage in task.training_stages) for task in tasks)
    capacity = min(options.replay_capacity, stages + options.environments * (spec.agents or 1))
    return Dqn(spec, options.model_copy(update={"replay_capacity": capacity}), method or Method(), **fields)


_with_pau = partial(build, plastic=True)

RECIPES = {
    "dqn": Recipe("One Q-network through the whole sequence", Options, DqnOptions, build),
    "dqn-ewc": Recipe("DQN with elastic weight consolidation", EwcOptions, DqnOptions, build),
    "dqn-pau": Recipe("DQN with trainable rational activations", Options, DqnOptions, _with_pau),
    "dqn-pau-ewc": Recipe("DQN with both", EwcOptions, DqnOptions, _with_pau),
}
