"""CLEAR (Rolnick et al., 2019): half of each batch is replayed, and clones the outputs that it had."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from aacl_jax.actor import Unroll
from aacl_jax.adaptation import Adaptation
from aacl_jax.impala import Impala
from aacl_jax.networks import Outputs
from aacl_jax.options import Cost, ImpalaOptions, Steps
from aacl_jax.replay import Buffer, rows_for
from crl_jax import masked
from crl_jax.batching import select
from crl_jax.method import Context, Method
from crl_jax.options import Options
from crl_jax.recipe import Recipe
from crl_jax.task import Task


class ClearOptions(Options):
    replay_steps: Steps = 5_000_000
    policy_cloning_cost: Cost = 0.01
    value_cloning_cost: Cost = 0.005


def cloning_loss(outputs: Outputs, rows: Unroll, hyper: Mapping[str, Array]) -> Array:
    """Each row keeps the mask of its own task."""
    policy = hyper["policy_cloning_cost"] * masked.kl_divergence(rows.logits, outputs.logits, rows.loss_mask)
    value = hyper["value_cloning_cost"] * jnp.square(outputs.value - rows.value)
    return jnp.where(rows.replayed, policy + value, 0.0).sum()


def to_store(row: Unroll) -> Unroll:
    """Of one row's next observations, only the last is not among its inputs."""
    return row._replace(next_inputs=row.next_inputs._replace(observation=row.next_inputs.observation[-1:]))


def from_store(row: Unroll) -> Unroll:
    """Inside a row, the observation before a time-out stands in for the one that was not kept."""
    seen = row.inputs.observation
    following = jnp.concatenate(
        [select(row.truncated[:-1], seen[:-1], seen[1:]), row.next_inputs.observation]
    )
    return row._replace(
        next_inputs=row.next_inputs._replace(observation=following), replayed=jnp.ones_like(row.replayed)
    )


def clear(options: ClearOptions, capacity: int) -> Method:
    def extra_batch(buffer: Buffer, fresh: Unroll, context: Context) -> tuple[Buffer, Unroll]:
        keep_key, sample_key = jax.random.split(context.key)
        buffer = buffer.keep_at_random(keep_key, jax.vmap(to_store)(fresh))
        replayed = jax.vmap(from_store)(buffer.sample(sample_key, len(fresh.action)))
        return buffer, jax.tree.map(lambda *halves: jnp.concatenate(halves), fresh, replayed)

    def init(key: Array, params: Any, row: Unroll) -> Buffer:
        return Buffer.empty(jax.eval_shape(to_store, row), capacity)

    return Method(hyper=options.model_dump(exclude={"replay_steps"}), init=init, extra_batch=extra_batch)


def _build(options: ClearOptions, learner_options: ImpalaOptions, tasks: Sequence[Task]) -> Impala:
    method = clear(options, rows_for(options.replay_steps, learner_options, tasks))
    return Impala(tasks[0].env.spec, learner_options, method, adaptation=Adaptation(output_loss=cloning_loss))


RECIPE = Recipe(
    "Replay unrolls from all tasks, and clone their old outputs",
    ClearOptions,
    ImpalaOptions,
    _build,
    memory_option="replay_steps",
)
