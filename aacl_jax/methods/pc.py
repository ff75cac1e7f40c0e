"""Progress & Compress (Schwarz et al., 2018).

An active column learns each task, drawing on a knowledge base. It is then distilled into that base, under
online EWC. The column acts, and the base is evaluated.

The column reads a copy of the base from the task's start. If it read the base itself, distilling would change
the teacher, and the two could sink together to a policy that does nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from pydantic import Field

from aacl_jax.impala import Impala
from aacl_jax.lateral import LateralNetwork
from aacl_jax.options import ImpalaOptions
from crl_jax import distributions
from crl_jax.algorithm import Log, Measures
from crl_jax.batching import largest_in_batch, select
from crl_jax.capabilities import Capability
from crl_jax.importance import task_fisher
from crl_jax.method import Context, Method, Model
from crl_jax.methods.clear import rows_for
from crl_jax.methods.online_ewc import move_anchor
from crl_jax.options import Cost, Options, Samples, Share, Steps, Traced
from crl_jax.penalties import Anchors
from crl_jax.recipe import Recipe
from crl_jax.replay import Replay
from crl_jax.rollout import Behaviour
from crl_jax.task import ActiveTask, Task
from crl_jax.trajectory import Trajectory

_NEEDS = frozenset(
    {
        Capability.V_TRACE,
        Capability.NO_MEMORY,
        Capability.OWN_WEIGHTS,
        Capability.STILL_WEIGHTS,
        Capability.ONE_NETWORK,
    }
)


class PcOptions(Options):
    """The options of Progress & Compress."""

    ewc_lambda: Annotated[Cost, Traced] = 10_000.0
    """The λ of the online EWC that protects the knowledge base, whose importance is normalised by tensor."""
    ewc_decay: Annotated[Share, Traced] = 0.99
    """What the running importance keeps of itself when a new task's is added."""
    fisher_samples: Samples = 2000
    """How many decisions the Fisher information is the mean over. They are outside the task's budget."""
    replay_steps: Steps = 100_000
    """How many of the newest steps the base is distilled on."""
    progress_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The part of each task in which the column learns. In the rest, the base is distilled from it."""


class PcState(NamedTuple):
    """The newest steps, the base's anchor, and the last mean KL(column ‖ base), or 0 before compressing."""

    recent: Replay
    anchors: Anchors
    divergence: Array


@dataclass(frozen=True, eq=False)
class ProgressAndCompress(Impala):
    """IMPALA whose active column acts and learns for `progress_share` of each task, and then only acts."""

    progress_share: float = 0.5

    def progressing(self, steps: Array, task: ActiveTask) -> Array:
        """Whether the column still learns after that many of the task's steps, for all seeds alike."""
        return largest_in_batch(steps < self.progress_share * task.steps)

    def behaviour(self, state: Any, task: ActiveTask) -> Behaviour:
        """Return the column's behaviour."""
        behaviour = super().behaviour(state, task)
        column = behaviour.policy.replace(network=self._learning_network, params=state.model.params)
        return behaviour._replace(policy=column)

    def draw_samples(self, state: Any, task: ActiveTask, key: Array, count: int) -> Trajectory:
        """Play `count` new decisions with the knowledge base."""
        return Impala(self.spec, self.options, self.method, torso=self.torso).draw_samples(
            state, task, key, count
        )

    def gradients(self, state: Any, task: ActiveTask, batch: Trajectory, key: Array) -> tuple[Any, Log]:
        """Return IMPALA's gradients while the column learns, and zeros after that."""
        learn = partial(super().gradients, state, task, batch, key)
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(learn))
        now = self.progressing(state.updates * jnp.float32(self.steps_per_update), task)
        gradients, sums = jax.lax.cond(now, learn, lambda: nothing)
        return gradients, sums | {"progressing": jnp.float32(now) * batch.reward.size}

    def summarise(self, state: Any, measures: Measures, updates: ArrayLike) -> Log:
        """Return the log, in which IMPALA's losses are means over the updates in which the column learned."""
        sums, losses = dict(measures[0]), ("policy_loss", "value_loss", "entropy", "abs_log_ratio")
        count = sums.pop("progressing")
        return super().summarise(state, (sums, measures[1]), updates) | {x: sums[x] / count for x in losses}

    @cached_property
    def _learning_network(self) -> LateralNetwork:
        return LateralNetwork(self.network)


def _method(learner: ProgressAndCompress, options: PcOptions, capacity: int) -> Method:
    network = LateralNetwork(learner.network)

    def draw(key: Array, column: Any) -> Any:
        params = network.draw(key, column)
        return params | {"base": params["source"]}

    def states_of(batch: Trajectory) -> tuple[Any, ...]:
        return batch.observation, batch.carry, batch.action_mask

    def init(key: Array, params: Any, row: Trajectory) -> PcState:
        return PcState(Replay.empty(states_of(row), capacity), Anchors.empty(params["base"]), jnp.zeros(()))

    def begin_task(state: PcState, model: Model, context: Context) -> tuple[PcState, Model]:
        fresh = context.fresh_model(context.key).params
        fresh = fresh | dict.fromkeys(("base", "source"), model.params["base"])
        params = select(context.task.position > 0, fresh, model.params)
        return state._replace(recent=state.recent.cleared()), model._replace(params=params)

    def extra_batch(state: PcState, batch: Trajectory, context: Context) -> tuple[PcState, Trajectory]:
        return state._replace(recent=state.recent.add(states_of(batch))), batch

    def distillation_loss(base: Any, rows: tuple[Any, ...], params: Any) -> tuple[Array, Array]:
        target, logits = network(params, *rows[:2]).logits, learner.network(base, *rows[:2]).logits
        return (distributions.kl_divergence(target, logits, rows[2]).sum(),) * 2

    def transform_gradients(
        state: PcState, gradients: Any, params: Any, context: Context
    ) -> tuple[PcState, Any]:
        rows = state.recent.sample(context.key, learner.options.batch_size)

        def compress(hyper: Mapping[str, Array]) -> tuple[Any, Array]:
            distilling, divergence = learner.gradient_of_sum(distillation_loss, params["base"], rows, params)
            weight = hyper["ewc_lambda"] * learner.steps_per_update
            holding = jax.grad(state.anchors.penalty)(params["base"])
            total = jax.tree.map(lambda a, b: a + weight * b, distilling, holding)
            return total, divergence / learner.steps_per_update

        now = learner.progressing(context.steps, context.task)
        base, divergence = jax.lax.cond(
            now, lambda _: (gradients["base"], jnp.zeros(())), compress, context.hyper
        )
        return state._replace(divergence=divergence), gradients | {"base": base}

    def end_task(state: PcState, model: Model, context: Context) -> tuple[PcState, Model]:
        def log_likelihood(base: Any, step: Trajectory) -> Array:
            return context.log_likelihood(model.params | {"base": base}, step)

        base = model.params["base"]
        latest = task_fisher(log_likelihood, base, context, options.fisher_samples)
        anchors = move_anchor(state.anchors, base, latest, context.hyper["ewc_decay"], "tensor")
        return state._replace(anchors=anchors), model

    return Method(
        hyper=options.traced(),
        init=init,
        begin_task=begin_task,
        end_task=end_task,
        extra_batch=extra_batch,
        transform_gradients=transform_gradients,
        log=lambda state: {"distillation_kl": state.divergence},
        trainable=draw,
        weights=lambda state, params, task: params["base"],
        requires=_NEEDS,
        removes=frozenset({Capability.OWN_WEIGHTS, Capability.ONE_NETWORK}),
        name="pc",
    )


def _build(options: PcOptions, learner_options: ImpalaOptions, tasks: Sequence[Task]) -> Impala:
    learner = ProgressAndCompress(tasks[0].env.spec, learner_options, progress_share=options.progress_share)
    learner.check_needs("pc", _NEEDS)
    if any(task.steps * (1 - options.progress_share) < learner.steps_per_update for task in tasks):
        raise ValueError(
            "a task has no update left to compress in; raise its steps, or lower method.progress_share"
        )
    capacity = rows_for(options.replay_steps, learner, [max(tasks, key=lambda task: task.steps)])
    return learner.with_method(_method(learner, options, capacity))


RECIPE = Recipe(
    "Progress & Compress: learn in a new column, then distil it into one base",
    PcOptions,
    ImpalaOptions,
    _build,
    caveat="P&C is evaluated by its knowledge base, which learns only in the later part of each task.",
    memory_option="replay_steps",
    learner=Impala,
    requires=_NEEDS,
)
