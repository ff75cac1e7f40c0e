"""Showing a method the tasks that were trained before it joined, as in a branch of another method's run."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from crl_jax.algorithm import Algorithm
from crl_jax.capabilities import Capability
from crl_jax.chaining import chain
from crl_jax.method import Method
from crl_jax.task import ActiveTask

# The hooks through which a method can learn of a task without training on it.
_HOOKS = "begin_task", "extra_batch", "end_task"


def reviewer(learner: Algorithm, places: Collection[int]) -> Algorithm | None:
    """Return the learner with only the methods at these `places` of its chain awake, if any has hooks."""
    asleep: dict[str, Any] = {hook: getattr(Method, hook) for hook in _HOOKS}
    parts = [
        method if place in places else replace(method, **asleep)
        for place, method in enumerate(learner.method.parts or (learner.method,))
    ]
    if not any(method.has(hook) for method in parts for hook in _HOOKS):
        return None
    return learner.with_method(chain(*parts)) if learner.method.parts else learner


def needs_experience(learner: Algorithm) -> bool:
    """Whether a review must play the task, since the method stores decisions or draws from a replay."""
    method = learner.method
    return method.has("extra_batch") or (method.has("end_task") and Capability.REPLAY in learner.provides)


def review(
    learner: Algorithm, state: Any, before: Any, task: ActiveTask, updates: ArrayLike
) -> tuple[Any, Any]:
    """Run the method's hooks over a finished task, without a gradient step.

    Args:
        learner: What `reviewer` returned.
        state: The state at the task's end.
        before: The parameters at its start, which `begin_task` sees.
        task: The task.
        updates: For how many updates the final policy plays, if the method needs experience.

    Returns:
        The method's state, and the model as its `end_task` left it.
    """

    def play(_: Any, state: Any) -> Any:
        (state, (rollout, _)), keys = learner.collect(state, task), learner.update_keys(state.key)
        context = learner.context(state, task, keys.extra_batch)
        method, _ = learner.method.extra_batch(state.method, learner.unpack(state.scales, rollout), context)
        return state.replace(method=method, key=keys.next, updates=state.updates + 1)

    begun = learner.begin_task(state.replace(model=state.model.map_weights(lambda _: before)), task)
    # Beginning the task again with the final weights hands them to IMPALA's actors, too.
    playing = learner.with_method(replace(learner.method, begin_task=Method.begin_task)).begin_task(
        state.replace(method=begun.method, actors=begun.actors), task
    )
    if needs_experience(learner):
        playing = jax.lax.fori_loop(0, jnp.int32(updates), play, playing)
    task.close(playing.actors.env_state)
    ended = learner.end_task(playing.replace(key=state.key, updates=state.updates, scales=state.scales), task)
    return ended.method, ended.model
