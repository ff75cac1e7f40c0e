"""t-DGR (Yue et al., 2023), adapted to IMPALA: the policy clones itself on generated trajectories.

Between tasks, a diffusion model learns the last task's windows of observations beside its own earlier
samples. It then fills a pool with windows of all earlier tasks, which the policy labels as it is then.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from aacl_jax.diffusion.windows import GeneratorOptions, GeneratorState, WindowGenerator, Windows
from aacl_jax.impala import Impala
from crl_jax import distributions
from crl_jax.batching import largest_in_batch, select
from crl_jax.capabilities import Capability
from crl_jax.method import Context, Method, Model
from crl_jax.options import Cost, Count, Share, Traced
from crl_jax.policy import NetworkPolicy
from crl_jax.recipe import MethodRecipe
from crl_jax.replay import Replay
from crl_jax.task import Problems, Task
from crl_jax.trajectory import Carry, Trajectory


class TdgrOptions(GeneratorOptions):
    """The options of TDGR."""

    cloning_cost: Annotated[Cost, Traced] = 1.0
    """The weight of KL(label ‖ policy), for each generated step."""
    stored_windows: Annotated[Count, Field(ge=1, le=10_000_000)] = 4096
    """How many generated windows the pool holds, and how many real ones are kept to learn from."""
    generated_share: Share = 0.9
    """The part of the generator's batches that consists of its own earlier samples."""


class Labelled(NamedTuple):
    """For each window and step, what the policy saw and gave, and the actions that it had."""

    observation: Array
    carry: Carry
    logits: Array
    mask: Array


class TdgrState(NamedTuple):
    """The generator, `recent` real windows of the current task, and a `pool` of generated ones of the others.

    Attributes:
        memory: For each step of the pool, the previous action that the labelling policy saw.
        latest_start: By problem, the furthest into an episode that a window began. −1 until it is seen.
        replaying: Whether the pool has anything.
    """

    generator: GeneratorState
    recent: Replay
    pool: Windows
    memory: Array
    logits: Array
    latest_start: Array
    replaying: Array
    divergence: Array


def label(policy: NetworkPolicy, windows: Windows, masks: Array, key: Array) -> tuple[Array, Array]:
    """Play along the windows, and return each step's previous action and logits. Rewards count as 0."""
    # The windows are made from scaled observations.
    policy = policy.replace(observation_scale=None).with_actions(masks)

    def step(carry: Carry, moment: tuple[Array, Array, Array]) -> tuple[Carry, tuple[Array, Array]]:
        observation, starts, key = moment
        carry = carry.reset(starts)
        decision = policy.decide(policy.outputs(observation, carry), carry, masks, ~starts, key)
        return decision.carry, (carry.action, decision.outputs.logits)

    keys = jax.random.split(key, windows.starts.shape[1])
    moments = windows.observation.swapaxes(0, 1), windows.starts.T, keys
    _, labels = jax.lax.scan(step, policy.initial_memory((len(masks),)), moments)
    return jax.tree.map(lambda x: x.swapaxes(0, 1), labels)


def _check(options: TdgrOptions, learner: Impala) -> None:
    if options.window > learner.row_length:
        raise ValueError(f"a window of {options.window} steps is longer than an unroll; lower method.window")
    if not learner.options.previous_step:
        raise ValueError("tdgr replays each step's previous action; set learner.previous_step=true")
    numbers = math.prod(learner.spec.observation_shape)
    if options.generator_target == "noise" and options.generator_widths[0] <= numbers:
        raise ValueError(
            f"to predict the noise on {numbers:,} numbers, the first of method.generator_widths must be "
            "larger than that; raise it, or set method.generator_target=clean"
        )


def _build(options: TdgrOptions, learner: Impala, tasks: Sequence[Task]) -> Method:
    _check(options, learner)
    problems = Problems(tasks)
    generator, count, length = (
        WindowGenerator(options, problems.count),
        options.stored_windows,
        options.window,
    )
    masks = jnp.asarray(problems.action_masks)

    def windows_of(rows: Trajectory, problem: Any) -> Windows:
        times = rows.time[..., :length]
        return Windows(
            rows.observation[:, :length],
            times == 0,
            times[:, 0],
            jnp.full(len(times), problem, jnp.int32),
        )

    def init(key: Array, params: Any, row: Trajectory) -> TdgrState:
        one = jax.tree.map(
            lambda x: x[0], windows_of(jax.tree.map(lambda x: jnp.zeros((1, *x.shape), x.dtype), row), 0)
        )
        return TdgrState(
            generator.init(key, one),
            Replay.empty(one, max(count, learner.options.batch_size)),
            Replay.empty(one, count).rows,
            memory=jnp.zeros((count, length, learner.network.feedback_size)),
            logits=jax.tree.map(lambda x: jnp.zeros((count, length, x.shape[-1])), row.behaviour.logits),
            latest_start=-jnp.ones(problems.count),
            replaying=jnp.array(False),
            divergence=jnp.zeros(()),
        )

    def extra_batch(state: TdgrState, batch: Trajectory, context: Context) -> tuple[TdgrState, Trajectory]:
        # Another method's replayed rows, which follow the new ones, belong to other tasks.
        fresh = jax.tree.map(lambda x: x[: learner.options.batch_size], batch)
        windows = windows_of(fresh, problem := problems.number(context.task))
        latest_start = state.latest_start.at[problem].max(windows.time.max())
        return state._replace(recent=state.recent.add(windows), latest_start=latest_start), batch

    def refill(state: TdgrState, policy: Any, key: Array, coming: Array) -> TdgrState:
        fit_key, time_key, sample_key, label_key = jax.random.split(key, 4)

        def minibatch(key: Array, size: int) -> Windows:
            real_key, generated_key, choice_key = jax.random.split(key, 3)
            generated = Replay.holding(state.pool).sample(generated_key, size)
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
        logits = learner.network(params, rows.observation, rows.carry).logits
        return (distributions.kl_divergence(rows.logits, logits, rows.mask).sum(),) * 2

    def transform_gradients(
        state: TdgrState, gradients: Any, params: Any, context: Context
    ) -> tuple[TdgrState, Any]:
        picks = jax.random.randint(context.key, (learner.options.batch_size,), 0, count)
        carry = Carry(state.memory[picks], jnp.zeros((len(picks), length)))
        logits = jax.tree.map(lambda x: x[picks], state.logits)
        rows = Labelled(state.pool.observation[picks], carry, logits, masks[state.pool.problem[picks], None])
        cloning, divergence = jax.lax.cond(
            largest_in_batch(state.replaying),
            lambda: learner.gradient_of_sum(cloning_loss, params, rows),
            lambda: (jax.tree.map(jnp.zeros_like, params), jnp.zeros(())),
        )
        gradients = jax.tree.map(
            lambda own, other: own + context.hyper["cloning_cost"] * other, gradients, cloning
        )
        return state._replace(divergence=divergence / carry.reward.size), gradients

    return Method(
        hyper=options.traced(),
        init=init,
        begin_task=begin_task,
        extra_batch=extra_batch,
        transform_gradients=transform_gradients,
        log=lambda state: {"cloning_kl": state.divergence, "generator_loss": state.generator.loss},
    )


TDGR = MethodRecipe(
    "tdgr",
    "Clone the earlier policy on trajectories from a diffusion model",
    TdgrOptions,
    _build,
    requires=frozenset(
        {Capability.V_TRACE, Capability.SINGLE_AGENT, Capability.NO_MEMORY, Capability.OWN_WEIGHTS}
    ),
    caveat="TDGR is an imitation-learning method. Joining it to IMPALA is this project's adaptation.",
    memory_option="stored_windows",
)
