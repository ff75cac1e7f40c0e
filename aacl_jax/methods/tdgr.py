"""t-DGR (Yue et al., 2023), adapted to IMPALA: the policy clones itself on generated trajectories.

Between tasks, a diffusion model learns the last task's windows of observations beside its own earlier
samples. It then fills a pool with windows of all earlier tasks, which the policy labels as it is then.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from aacl_jax.actor import Unroll
from aacl_jax.diffusion.windows import GeneratorOptions, GeneratorState, WindowGenerator, Windows
from aacl_jax.impala import Impala
from aacl_jax.networks import Inputs
from aacl_jax.options import Cost, ImpalaOptions
from aacl_jax.policy import forward
from aacl_jax.replay import Buffer
from crl_jax import masked
from crl_jax.batching import largest_in_batch, select
from crl_jax.environment import TimeStep
from crl_jax.method import Context, Method, Model
from crl_jax.options import Count, Share
from crl_jax.recipe import Recipe
from crl_jax.task import Problems, Task


class TdgrOptions(GeneratorOptions):
    cloning_cost: Cost = 1.0
    stored_windows: Annotated[Count, Field(ge=1, le=10_000_000)] = 4096
    generated_share: Share = 0.9


class Labelled(NamedTuple):
    """By window and time, what the policy saw and gave, and the actions that it had."""

    inputs: Inputs
    logits: Array
    mask: Array


class TdgrState(NamedTuple):
    """`recent` has real windows of the current task, and `pool` generated ones of the others.

    Attributes:
        latest_start: By problem, the furthest into an episode that a window began. −1 until it is seen.
        replaying: Whether the pool has anything.
    """

    generator: GeneratorState
    recent: Buffer
    pool: Windows
    memory: Array
    logits: Array
    latest_start: Array
    replaying: Array
    divergence: Array


def label(policy: Any, windows: Windows, masks: Array, key: Array) -> tuple[Array, Array]:
    """The memory that `policy` has at each step as it plays along, and its logits. Rewards count as 0."""
    policy = policy.replace(observation_scale=None)  # The windows are made from scaled observations.

    def step(memory: Array, moment: tuple[Array, Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        observation, starts, key = moment
        timestep = TimeStep.first(observation, masks).replace(terminated=starts)
        decision = policy.with_actions(masks).decide(memory, timestep, key)
        return decision.memory, (decision.inputs.memory, decision.outputs.logits)

    moments = (
        windows.observation.swapaxes(0, 1),
        windows.starts.T,
        jax.random.split(key, windows.starts.shape[1]),
    )
    _, labels = jax.lax.scan(step, policy.initial_memory((len(masks),)), moments)
    return jax.tree.map(lambda x: x.swapaxes(0, 1), labels)


def tdgr(learner: Impala, options: TdgrOptions, problems: Problems) -> Impala:
    generator, count, length = (
        WindowGenerator(options, problems.count),
        options.stored_windows,
        options.window,
    )
    masks = jnp.asarray(problems.action_masks)

    def windows_of(rows: Unroll, problem: Any) -> Windows:
        times = rows.time[..., :length]
        return Windows(
            rows.inputs.observation[:, :length],
            times == 0,
            times[:, 0],
            jnp.full(len(times), problem, jnp.int32),
        )

    def init(key: Array, params: Any, row: Unroll) -> TdgrState:
        one = jax.tree.map(
            lambda x: x[0], windows_of(jax.tree.map(lambda x: jnp.zeros((1, *x.shape), x.dtype), row), 0)
        )
        return TdgrState(
            generator.init(key, one),
            Buffer.empty(one, max(count, learner.options.batch_size)),
            Buffer.empty(one, count).rows,
            memory=jnp.zeros((count, length, learner.network.memory_size)),
            logits=jnp.zeros((count, length, learner.spec.action_count)),
            latest_start=-jnp.ones(problems.count),
            replaying=jnp.array(False),
            divergence=jnp.zeros(()),
        )

    def extra_batch(state: TdgrState, batch: Unroll, context: Context) -> tuple[TdgrState, Unroll]:
        windows = windows_of(batch, problem := problems.number(context.task))
        latest_start = state.latest_start.at[problem].max(windows.time.max())
        return state._replace(recent=state.recent.keep_newest(windows), latest_start=latest_start), batch

    def refill(state: TdgrState, policy: Any, key: Array, coming: Array) -> TdgrState:
        fit_key, time_key, sample_key, label_key = jax.random.split(key, 4)

        def minibatch(key: Array, size: int) -> Windows:
            real_key, generated_key, choice_key = jax.random.split(key, 3)
            generated = Buffer(state.pool, jnp.int32(count)).sample(generated_key, size)
            is_generated = (
                jax.random.bernoulli(choice_key, options.generated_share, (size,)) & state.replaying
            )
            return select(is_generated, generated, state.recent.sample(real_key, size))

        fitted = generator.fit(fit_key, state.generator, state.recent, minibatch)
        others = (state.latest_start >= 0) & (jnp.arange(problems.count) != coming)
        problem = jnp.flatnonzero(others, size=problems.count)[
            jnp.arange(count) % jnp.maximum(others.sum(), 1)
        ]
        time = jnp.floor(jax.random.uniform(time_key, (count,)) * (state.latest_start[problem] + 1))
        pool = generator.sample(sample_key, fitted, time, problem, like=state.pool)
        memory, logits = label(policy, pool, masks[problem], label_key)
        return state._replace(
            generator=fitted, pool=pool, memory=memory, logits=logits, replaying=others.any()
        )

    def begin_task(state: TdgrState, model: Model, context: Context) -> tuple[TdgrState, Model]:
        """The work is done here and not at a task's end, where the last task would waste it."""
        arguments = state, context.policy, context.key, problems.number(context.task)
        state = jax.lax.cond(
            context.task.position > 0, learner.tuning.per_seed(refill), lambda state, *_: state, *arguments
        )
        return state._replace(recent=state.recent.cleared()), model

    def cloning_loss(params: Any, rows: Labelled) -> tuple[Array, Array]:
        return (
            masked.kl_divergence(
                rows.logits, forward(learner.network, params, rows.inputs).logits, rows.mask
            ).sum(),
        ) * 2

    def transform_gradients(
        state: TdgrState, gradients: Any, params: Any, context: Context
    ) -> tuple[TdgrState, Any]:
        picks = jax.random.randint(context.key, (learner.options.batch_size,), 0, count)
        inputs = Inputs(state.pool.observation[picks], jnp.zeros((len(picks), length)), state.memory[picks])
        rows = Labelled(inputs, state.logits[picks], masks[state.pool.problem[picks], None])
        cloning, divergence = jax.lax.cond(
            largest_in_batch(state.replaying),
            lambda: learner.gradient_of_sum(cloning_loss, params, rows),
            lambda: (jax.tree.map(jnp.zeros_like, params), jnp.zeros(())),
        )
        gradients = jax.tree.map(
            lambda own, other: own + context.hyper["cloning_cost"] * other, gradients, cloning
        )
        return state._replace(divergence=divergence / inputs.reward.size), gradients

    method = Method(
        hyper={"cloning_cost": options.cloning_cost},
        init=init,
        begin_task=begin_task,
        extra_batch=extra_batch,
        transform_gradients=transform_gradients,
        log=lambda state: {"cloning_kl": state.divergence, "generator_loss": state.generator.loss},
    )
    return replace(learner, method=method)


def _build(options: TdgrOptions, learner_options: ImpalaOptions, tasks: Sequence[Task]) -> Impala:
    if options.window > learner_options.unroll_length:
        raise ValueError(f"a window of {options.window} steps is longer than an unroll; lower method.window")
    numbers = math.prod(tasks[0].env.spec.observation_shape)
    if options.generator_target == "noise" and options.generator_widths[0] <= numbers:
        raise ValueError(
            f"to predict the noise on {numbers:,} numbers, the first of method.generator_widths must be "
            "larger than that; raise it, or set method.generator_target=clean"
        )
    return tdgr(Impala(tasks[0].env.spec, learner_options), options, Problems(tasks))


RECIPE = Recipe(
    "Clone the earlier policy on trajectories from a diffusion model",
    TdgrOptions,
    ImpalaOptions,
    _build,
    caveat="TDGR is an imitation-learning method. Joining it to IMPALA is this project's adaptation.",
    memory_option="stored_windows",
)
