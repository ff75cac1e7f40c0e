"""Collecting unrolls from a batch of environments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from aacl_jax.networks import Inputs
from aacl_jax.policy import ImpalaPolicy
from crl_jax import masked
from crl_jax.environment import TimeStep, is_screen
from crl_jax.observation_scale import scaled
from crl_jax.task import ActiveTask


class Actors(NamedTuple):
    """The environments between two unrolls, with their unfinished episodes' totals."""

    env_state: Any
    timestep: TimeStep
    memory: Array
    episode_return: Array
    episode_length: Array


class Unroll(NamedTuple):
    """A training batch. Every array starts with the axes (row, time).

    Attributes:
        next_inputs: What the action led to, within its episode. Its `reward` is the action's.
        loss_mask: The actions that the loss takes its softmax over.
        log_prob: The actor's log-probability of `action` under that softmax.
        terminated: The next state has no value: the episode, or a life in it, is over.
        logits, value: The actor's outputs.
        time: The steps that the episode had made before.
        replayed: A method added the row.
    """

    inputs: Inputs
    next_inputs: Inputs
    loss_mask: Array
    action: Array
    log_prob: Array
    terminated: Array
    truncated: Array
    logits: Array
    value: Array
    time: Array
    replayed: Array

    def map_rewards(self, change: Callable[[Array], Array]) -> "Unroll":
        """Return the batch with `change` applied to the rewards that are learned from."""
        return self._replace(next_inputs=self.next_inputs._replace(reward=change(self.next_inputs.reward)))


class EpisodeTotals(NamedTuple):
    """Sums over the episodes that ended, and counts of what the environment gave that was not finite."""

    episodes: Array
    returns: Array
    lengths: Array
    non_finite: dict[str, Array]


def start_actors(key: Array, task: ActiveTask, policy: ImpalaPolicy, count: int) -> Actors:
    env_state, timestep = task.reset(jax.random.split(key, count))
    return Actors(env_state, timestep, policy.initial_memory((count,)), jnp.zeros(count), jnp.zeros(count))


def collect(
    key: Array, task: ActiveTask, policy: ImpalaPolicy, actors: Actors, length: int, loss_mask: Array | None
) -> tuple[Actors, Unroll, EpisodeTotals]:
    """Sample `length` steps in every environment. Without a `loss_mask`, the legal actions are recorded."""

    def step(actors: Actors, keys: Array) -> tuple[Actors, tuple[Unroll, EpisodeTotals]]:
        decision = policy.decide(actors.memory, actors.timestep, keys[0])
        env_state, timestep = task.step(keys[1:], actors.env_state, decision.action)
        mask = decision.legal if loss_mask is None else loss_mask | decision.legal
        reward, terminal = task.for_learning(timestep)
        reached = scaled(policy.observation_scale, timestep.final_observation)
        row = Unroll(
            inputs=decision.inputs,
            next_inputs=Inputs(reached, reward, decision.memory),
            loss_mask=mask,
            action=decision.action,
            log_prob=masked.log_prob(decision.outputs.logits, mask, decision.action),
            terminated=terminal,
            truncated=timestep.truncated,
            logits=decision.outputs.logits,
            value=decision.outputs.value,
            time=actors.episode_length,
            replayed=jnp.zeros_like(timestep.terminated),
        )
        running = (actors.episode_return + timestep.reward, actors.episode_length + 1)
        episodes, returns, lengths = (jnp.where(timestep.ended, total, 0.0) for total in (1.0, *running))
        finished = EpisodeTotals(episodes, returns, lengths, task.count_non_finite(timestep))
        unfinished = (jnp.where(timestep.ended, 0.0, total) for total in running)
        return Actors(env_state, timestep, decision.memory, *unfinished), (row, finished)

    keys = jax.random.split(key, (length, 1 + len(actors.memory)))
    actors, recorded = jax.lax.scan(step, actors, keys)
    steps, finished = recorded
    return actors, jax.tree.map(_rows_first, steps), jax.tree.map(jnp.sum, finished)


def _rows_first(x: Array) -> Array:
    """Swap time and row. On a CPU, gathering whole screens is twenty times as fast as transposing them."""
    length, rows, *shape = x.shape
    if not is_screen(tuple(shape)):
        return x.swapaxes(0, 1)
    order = np.arange(length * rows).reshape(length, rows).T
    return x.reshape(length * rows, -1)[order].reshape(rows, length, *shape)
