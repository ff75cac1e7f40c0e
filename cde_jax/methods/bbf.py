"""Bigger, Better, Faster (Schwarzer et al., 2023), which the CDE paper calls BFF."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from pydantic import Field

from cde_jax import prediction
from cde_jax.adaptation import Adaptation
from cde_jax.dqn import Dqn
from cde_jax.member import Member
from cde_jax.methods.dqn import fitted
from cde_jax.options import Cost, DqnOptions
from cde_jax.replay import Replay, Transition
from crl_jax.batching import largest_in_batch, select
from crl_jax.method import Context, Method, Model
from crl_jax.options import Count, Options, Share
from crl_jax.recipe import Recipe
from crl_jax.task import Task

Updates = Annotated[Count, Field(ge=1, le=1_000_000_000)]
Horizon = Annotated[Count, Field(ge=1, le=32)]


class BbfOptions(Options):
    update_factor: Annotated[Count, Field(ge=1, le=256)] = 4
    reset_interval: Updates = 40_000
    shrink: Share = 0.5
    annealing_updates: Updates = 10_000
    first_n_step: Horizon = 10
    last_n_step: Horizon = 3
    first_horizon_share: Annotated[float, Field(gt=0, le=1)] = 0.1
    weight_decay: Cost = 0.1
    prediction_cost: Cost = 5.0
    prediction_steps: Horizon = 5


class BbfState(NamedTuple):
    since_reset: Array
    resets: Array


def schedule(options: BbfOptions, since_reset: Array, discount: Array) -> tuple[Array, Array]:
    """n and γ. After a reset, n and 1 − γ fall geometrically to their last values."""
    left = jnp.maximum(0.0, 1 - since_reset / options.annealing_updates)
    n_step = options.last_n_step * (options.first_n_step / options.last_n_step) ** left
    return jnp.round(n_step), jnp.maximum(1 - (1 - discount) / options.first_horizon_share**left, 1e-3)


def shrink_and_perturb(params: Any, fresh: Any, shrink: Array) -> Any:
    """The encoder and the dynamics keep that share of their weights. The later layers start again."""

    def mix(old: Any, new: Any) -> Any:
        return jax.tree.map(lambda a, b: shrink * a + (1 - shrink) * b, old, new)

    old, new = params[prediction.NAME], fresh[prediction.NAME]
    return fresh | {
        "hidden0": mix(params["hidden0"], fresh["hidden0"]),
        prediction.NAME: new | {"dynamics": mix(old["dynamics"], new["dynamics"])},
    }


def _adamw() -> optax.GradientTransformationExtraArgs:
    adam = optax.scale_by_adam(eps=1.5e-4)

    def update(gradients: Any, state: Any, params: Any = None, **given: Any) -> tuple[Any, Any]:
        steps, state = adam.update(gradients, state)
        decay = given["hyper"]["weight_decay"]
        return jax.tree.map(lambda step, x: step + decay * x * (x.ndim == 2), steps, params), state

    return optax.GradientTransformationExtraArgs(adam.init, update)


def bbf(learner: Dqn, options: BbfOptions) -> Dqn:
    spr = prediction.SelfPrediction(learner.network)
    steps_per_interval = (
        options.reset_interval * learner.options.transitions_per_update / options.update_factor
    )

    def batch(state: BbfState, replay: Replay, places: Array, hyper: Any) -> Transition:
        n_step, discount = schedule(options, state.since_reset, hyper["discount"])
        most, power = (
            max(options.first_n_step, options.last_n_step),
            jnp.log(discount) / jnp.log(hyper["discount"]),
        )
        return replay.joined(places, most, n_step, power)._replace(
            note=replay.future(places, options.prediction_steps)
        )

    def batch_loss(params: Any, target: Any, batch: Transition) -> Array:
        return options.prediction_cost * spr.loss(params, target, batch.observation, batch.note)

    def after_update(member: Member, batch: Transition, context: Context) -> Member:
        def reset(member: Member) -> Member:
            fresh, shrink = context.fresh_model(context.key), context.hyper["shrink"]
            params, target = (
                shrink_and_perturb(x, fresh.params, shrink) for x in (member.model.params, member.target)
            )
            renewed = Member(
                Model(params, fresh.opt_state),
                target,
                BbfState(jnp.int32(0), state.resets + 1),
                member.plastic,
            )
            return select(due, renewed, member)

        state = member.method._replace(since_reset=member.method.since_reset + 1)
        # As in the paper, a reset needs a whole interval in which to recover before the task is judged.
        due = (state.since_reset >= options.reset_interval) & (
            context.steps + steps_per_interval <= context.task.steps
        )
        return jax.lax.cond(
            largest_in_batch(due), reset, lambda member: member, member._replace(method=state)
        )

    method = Method(
        hyper={"shrink": options.shrink, "weight_decay": options.weight_decay},
        init=lambda key, params, row: BbfState(jnp.int32(0), jnp.int32(0)),
        log=lambda state: {"resets": state.resets},
        optimiser=_adamw(),
    )
    adaptation = Adaptation(
        spr.init, batch=batch, batch_loss=batch_loss, after_update=after_update, repeats=options.update_factor
    )
    return replace(learner, method=method, adaptation=adaptation)


def _build(options: BbfOptions, learner_options: DqnOptions, tasks: Sequence[Task]) -> Dqn:
    if len(learner_options.hidden_sizes) < 2:
        raise ValueError(
            "this method needs an encoder and a projection; give hidden_sizes two layers or more"
        )
    if not 0 < learner_options.discount < 1:
        raise ValueError("this method anneals the discount, which must then lie between 0 and 1")
    if learner_options.n_step != 1:
        raise ValueError("this method anneals n_step; set method.first_n_step and method.last_n_step instead")
    return bbf(fitted(learner_options, tasks), options)


RECIPE = Recipe(
    "DQN with resets, annealed targets, more updates and a self-predictive loss",
    BbfOptions,
    DqnOptions,
    _build,
)
