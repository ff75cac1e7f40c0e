"""Bigger, Better, Faster (Schwarzer et al., 2023), which the CDE paper calls BFF."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from pydantic import Field

from cde_jax import prediction
from cde_jax.dqn import Dqn, DqnState
from cde_jax.options import DqnOptions
from cde_jax.targets import futures, n_step_transitions
from crl_jax import random
from crl_jax.algorithm import Log
from crl_jax.batching import largest_in_batch, select
from crl_jax.capabilities import Capability
from crl_jax.chaining import own_state
from crl_jax.learner_options import LossCost
from crl_jax.method import Context, Method, Model
from crl_jax.observation_scale import scaled
from crl_jax.options import Count, Options, Share, Traced
from crl_jax.recipe import Recipe
from crl_jax.task import ActiveTask, Task
from crl_jax.trajectory import Trajectory

Updates = Annotated[Count, Field(ge=1, le=1_000_000_000)]
Horizon = Annotated[Count, Field(ge=1, le=32)]
_NEEDS = frozenset({Capability.Q_VALUES, Capability.REPLAY, Capability.OWN_WEIGHTS, Capability.OWN_OPTIMISER})


class BbfOptions(Options):
    """The options of BBF."""

    update_factor: Annotated[Count, Field(ge=1, le=256)] = 4
    """It makes this many times DQN's gradient steps. The default replays each transition 64 times."""
    reset_interval: Updates = 40_000
    """The gradient steps between resets. None comes with fewer than that left of the task."""
    shrink: Annotated[Share, Traced] = 0.5
    """What the encoder and the dynamics model keep of their weights at a reset. All else starts again."""
    annealing_updates: Updates = 10_000
    """For how many gradient steps after a reset n and 1 − γ fall geometrically."""
    first_n_step: Horizon = 10
    """The n of the n-step targets just after a reset."""
    last_n_step: Horizon = 3
    """The n of the n-step targets once the annealing is over."""
    first_horizon_share: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The first 1 / (1 − γ), as a share of the last, which is that of `learner.discount`."""
    weight_decay: LossCost = 0.1
    """AdamW's decay of the kernels."""
    prediction_cost: Annotated[float, Field(ge=0, le=1e6)] = 5.0
    """The weight of the self-predictive loss."""
    prediction_steps: Horizon = 5
    """For how many of the agent's next decisions the dynamics model must foretell the target's features."""


class BbfState(NamedTuple):
    """The gradient steps since the last reset, and how many resets there have been."""

    since_reset: Array
    resets: Array


def schedule(options: BbfOptions, since_reset: Array, discount: Array) -> tuple[Array, Array]:
    """Return n and γ. After a reset, n and 1 − γ fall geometrically to their last values."""
    left = jnp.maximum(0.0, 1 - since_reset / options.annealing_updates)
    n_step = options.last_n_step * (options.first_n_step / options.last_n_step) ** left
    return jnp.round(n_step), jnp.maximum(1 - (1 - discount) / options.first_horizon_share**left, 1e-3)


def shrink_and_perturb(params: Any, fresh: Any, shrink: Array, kept: Sequence[tuple[str, ...]]) -> Any:
    """Return `fresh` weights, except that the layers under the `kept` paths keep that share of their own."""

    def mix(path: tuple[Any, ...], old: Array, new: Array) -> Array:
        names = tuple(entry.key for entry in path)
        return shrink * old + (1 - shrink) * new if any(names[: len(x)] == x for x in kept) else new

    return jax.tree.map_with_path(mix, params, fresh)


@dataclass(frozen=True, eq=False)
class Bbf(Dqn):
    """DQN with more gradient steps, annealed n-step targets and a self-predictive loss."""

    settings: BbfOptions = field(default_factory=BbfOptions)

    @cached_property
    def prediction(self) -> prediction.SelfPrediction:
        """The self-predictive loss on this network."""
        return prediction.SelfPrediction(self.network, self.spec.action_count)

    @property
    def gradient_steps(self) -> int:
        """How many gradient steps one round makes."""
        return self.options.updates_per_round * self.settings.update_factor

    def fresh_weights(self, key: Array) -> Any:
        """Draw the Q-network's weights, with those of the self-predictive loss beside them."""
        return super().fresh_weights(key) | self.prediction.init(random.fold_in(key, 1))

    def replayed(self, state: DqnState, places: Array) -> Trajectory:
        """Return transitions with the annealed n and γ. Their futures ride along as their targets."""
        settings, last_discount = self.settings, state.hyper["discount"]
        own = own_state(state.method, BbfState)
        n_step, discount = schedule(settings, own.since_reset, last_discount)
        most, power = (
            max(settings.first_n_step, settings.last_n_step),
            jnp.log(discount) / jnp.log(last_discount),
        )
        rows = n_step_transitions(state.replay, places, most, n_step, power).as_fresh(cut=True, number=places)
        return rows._replace(targets=futures(state.replay, places, settings.prediction_steps))

    def objective(
        self, weights: Any, batch: Trajectory, state: Any, task: ActiveTask, key: Array
    ) -> tuple[Array, Log]:
        """Return DQN's loss plus the self-predictive one."""
        loss, log = super().objective(weights, batch, state, task, key)
        future = batch.reshape(-1).targets
        later = scaled(state.scales.observation, self.collector.packing.unpack(future.observation))
        weights, future = self._with_frozen_activations(weights), future._replace(observation=later)
        target = self.weights(state, task, state.model.target)
        extra = self.prediction.loss(weights, target, batch.observation, future)
        return loss + self.settings.prediction_cost * extra, log


def _adamw() -> optax.GradientTransformationExtraArgs:
    def at(decay: Any) -> optax.GradientTransformation:
        kernels = optax.add_decayed_weights(decay, lambda params: jax.tree.map(lambda x: x.ndim > 1, params))
        return optax.chain(optax.scale_by_adam(eps=1.5e-4), kernels)

    def update(gradients: Any, state: Any, params: Any = None, **given: Any) -> tuple[Any, Any]:
        return at(given["hyper"]["weight_decay"]).update(gradients, state, params)

    return optax.GradientTransformationExtraArgs(at(0.0).init, update)


def _resets(learner: Bbf) -> Method:
    options, kept = learner.settings, [*learner.prediction.encoder, (prediction.NAME, "dynamics")]
    steps_per_interval = (
        options.reset_interval * learner.options.transitions_per_update / options.update_factor
    )

    def after_update(
        state: BbfState, model: Model, batch: Trajectory, context: Context
    ) -> tuple[BbfState, Model]:
        def reset(state: BbfState, model: Model) -> tuple[BbfState, Model]:
            fresh, shrink = context.fresh_model(context.key), context.hyper["shrink"]
            renewed = model.map_weights(lambda params: shrink_and_perturb(params, fresh.params, shrink, kept))
            after = BbfState(jnp.int32(0), state.resets + 1), renewed._replace(opt_state=fresh.opt_state)
            return select(due, after, (state, model))

        state = state._replace(since_reset=state.since_reset + 1)
        # As in the paper, a reset needs a whole interval in which to recover before the task is judged.
        due = (state.since_reset >= options.reset_interval) & (
            context.steps + steps_per_interval <= context.task.steps
        )
        return jax.lax.cond(largest_in_batch(due), reset, lambda *same: same, state, model)

    return Method(
        hyper=options.traced(),
        init=lambda key, params, row: BbfState(jnp.int32(0), jnp.int32(0)),
        log=lambda state: {"resets": state.resets},
        optimiser=_adamw(),
        after_update=after_update,
        requires=_NEEDS,
        removes=frozenset({Capability.OWN_OPTIMISER, Capability.STILL_WEIGHTS, Capability.ONE_NETWORK}),
        name="bbf",
    )


def _build(options: BbfOptions, learner_options: DqnOptions, tasks: Sequence[Task]) -> Bbf:
    if not 0 < learner_options.discount < 1:
        raise ValueError("this method anneals the discount, which must then lie between 0 and 1")
    if learner_options.n_step != 1:
        raise ValueError("this method anneals n_step; set method.first_n_step and method.last_n_step instead")
    learner = replace(Bbf.for_tasks(learner_options, tasks), settings=options)
    return learner.with_method(_resets(learner))


RECIPE = Recipe(
    "DQN with resets, annealed targets, more updates and a self-predictive loss",
    BbfOptions,
    DqnOptions,
    _build,
    learner=Dqn,
    requires=_NEEDS,
)
