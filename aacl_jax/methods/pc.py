"""Progress & Compress (Schwarz et al., 2018).

An active column learns each task, drawing on a knowledge base. It is then distilled into that base, under
online EWC. The column acts, and the base is evaluated.

The column reads a copy of the base from the task's start. If it read the base itself, distilling would change
the teacher, and the two could sink together to a policy that does nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from aacl_jax.actor import Unroll
from aacl_jax.adaptation import Adaptation
from aacl_jax.impala import Impala
from aacl_jax.lateral import LateralNetwork
from aacl_jax.networks import Inputs
from aacl_jax.options import Cost, FisherSamples, ImpalaOptions, Steps
from aacl_jax.policy import forward
from aacl_jax.replay import Buffer, rows_for
from crl_jax import masked
from crl_jax.batching import largest_in_batch, select
from crl_jax.ewc import move_anchor, task_fisher
from crl_jax.method import Context, Method, Model
from crl_jax.options import Options, Share
from crl_jax.penalties import Anchors
from crl_jax.recipe import Recipe
from crl_jax.task import Task


class PcOptions(Options):
    ewc_lambda: Cost = 10_000.0
    ewc_decay: Share = 0.99
    fisher_samples: FisherSamples = 2000
    replay_steps: Steps = 100_000
    progress_share: Annotated[float, Field(gt=0, lt=1)] = 0.5


class PcState(NamedTuple):
    """`divergence` is the last update's mean KL(column ‖ base), or 0 while the column learns."""

    recent: Buffer
    anchors: Anchors
    divergence: Array


def progress_and_compress(learner: Impala, options: PcOptions, capacity: int) -> Impala:
    network = LateralNetwork(learner.network)

    def progressing(state: PcState, context: Context) -> Array:
        return context.steps < options.progress_share * context.task.steps

    def draw(key: Array, column: Any) -> Any:
        params = network.draw(key, column)
        return params | {"base": params["source"]}

    def init(key: Array, params: Any, row: Unroll) -> PcState:
        return PcState(
            Buffer.empty((row.inputs, row.loss_mask), capacity), Anchors.empty(params["base"]), jnp.zeros(())
        )

    def begin_task(state: PcState, model: Model, context: Context) -> tuple[PcState, Model]:
        fresh = context.fresh_model(context.key).params
        fresh = fresh | dict.fromkeys(("base", "source"), model.params["base"])
        params = select(context.task.position > 0, fresh, model.params)
        return state._replace(recent=state.recent.cleared()), model._replace(params=params)

    def extra_batch(state: PcState, batch: Unroll, context: Context) -> tuple[PcState, Unroll]:
        return state._replace(recent=state.recent.keep_newest((batch.inputs, batch.loss_mask))), batch

    def distillation_loss(base: Any, rows: tuple[Inputs, Array], params: Any) -> tuple[Array, Array]:
        target, logits = (
            forward(network, params, rows[0]).logits,
            forward(learner.network, base, rows[0]).logits,
        )
        return (masked.kl_divergence(target, logits, rows[1]).sum(),) * 2

    def transform_gradients(
        state: PcState, gradients: Any, params: Any, context: Context
    ) -> tuple[PcState, Any]:
        rows = state.recent.sample(context.key, learner.options.batch_size)

        def compress(hyper: Mapping[str, Array]) -> tuple[Any, Array]:
            distilling, divergence = learner.gradient_of_sum(distillation_loss, params["base"], rows, params)
            weight, holding = (
                hyper["ewc_lambda"] * learner.steps_per_update,
                jax.grad(state.anchors.penalty)(params["base"]),
            )
            return jax.tree.map(
                lambda a, b: a + weight * b, distilling, holding
            ), divergence / learner.steps_per_update

        base, divergence = jax.lax.cond(
            largest_in_batch(progressing(state, context)),
            lambda _: (gradients["base"], jnp.zeros(())),
            compress,
            context.hyper,
        )
        return state._replace(divergence=divergence), gradients | {"base": base}

    def end_task(state: PcState, model: Model, context: Context) -> tuple[PcState, Model]:
        def log_likelihood(base: Any, step: Unroll) -> Array:
            return context.log_likelihood(model.params | {"base": base}, step)

        base = model.params["base"]
        latest = task_fisher(log_likelihood, base, context, options.fisher_samples)
        return state._replace(
            anchors=move_anchor(state.anchors, base, latest, context.hyper["ewc_decay"], "tensor")
        ), model

    method = Method(
        hyper=options.model_dump(include={"ewc_lambda", "ewc_decay"}),
        init=init,
        begin_task=begin_task,
        end_task=end_task,
        extra_batch=extra_batch,
        transform_gradients=transform_gradients,
        log=lambda state: {"distillation_kl": state.divergence},
    )
    adaptation = Adaptation(draw, lambda state, params, task: params["base"], network, reinforces=progressing)
    return replace(learner, method=method, adaptation=adaptation)


def _build(options: PcOptions, learner_options: ImpalaOptions, tasks: Sequence[Task]) -> Impala:
    learner = Impala(tasks[0].env.spec, learner_options)
    if any(task.steps * (1 - options.progress_share) < learner.steps_per_update for task in tasks):
        raise ValueError(
            "a task has no update left to compress in; raise its steps, or lower method.progress_share"
        )
    longest = max(tasks, key=lambda task: task.steps)
    return progress_and_compress(learner, options, rows_for(options.replay_steps, learner_options, [longest]))


RECIPE = Recipe(
    "Progress & Compress: learn in a new column, then distil it into one base",
    PcOptions,
    ImpalaOptions,
    _build,
    caveat="P&C is evaluated by its knowledge base, which learns only in the later part of each task.",
    memory_option="replay_steps",
)
