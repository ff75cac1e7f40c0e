"""Greedy evaluation."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.learner import Policy
from crl_jax.task import ActiveTask


def evaluate(policy: Policy, task: ActiveTask, key: Array, episodes: int) -> dict[str, Array]:
    """Each episode's raw `return`, its `length` and the environment's `info` at its end.

    Every episode has an environment of its own, so short ones are not favoured, and episode i is the
    same however many are played. A policy with non-finite weights gets NaN: its arg-max means nothing.
    """
    episode_keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(episodes))

    def keys_at(time: Array | int) -> Array:
        return jax.vmap(jax.random.fold_in, (0, None))(episode_keys, time)

    def play_one_step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        running, time, env_state, timestep, memory, results = carry
        memory, action = policy.act(memory, timestep)
        env_state, timestep = task.step(keys_at(time), env_state, action)
        latest = {
            **timestep.info,
            "return": results["return"] + timestep.reward,
            "length": results["length"] + 1,
        }
        results = {name: jnp.where(running, latest[name], kept) for name, kept in results.items()}
        return running & ~timestep.ended, time + 1, env_state, timestep, memory, results

    env_state, timestep = task.reset(keys_at(0))
    zeros = {name: jnp.zeros(episodes) for name in ("return", "length", *timestep.info)}
    finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(policy)], bool).all()
    start = (jnp.full(episodes, finite), 1, env_state, timestep, policy.initial_memory((episodes,)), zeros)
    results = jax.lax.while_loop(lambda carry: carry[0].any(), play_one_step, start)[-1]
    return {name: jnp.where(finite, values, jnp.nan) for name, values in results.items()}
