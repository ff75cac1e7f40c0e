"""Carrying the running statistics of an environment's wrappers into evaluation and checkpoints.

A wrapper such as Gymnasium's `NormalizeObservation` lives in its simulator, and would start from nothing in
every new one. So the learner's state keeps a copy for each task, which new simulators begin with.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from crl_jax.environment import TimeStep
from crl_jax.learner import Learner, Policy
from crl_jax.task import ActiveTask, Task

# The keys are the lengths of the vectors, since the tasks of one sequence may have different wrappers.
Statistics = dict[str, Array]


class KeepsStatistics(Protocol):
    """An environment whose wrappers' statistics can be read and set as one vector. Zeros stand for none."""

    @property
    def statistics_size(self) -> int: ...

    def read_statistics(self, states: Any) -> Array:
        """Return the statistics of a batch of environments, pooled."""

    def with_statistics(self, params: Any, statistics: Array) -> Any:
        """Return parameters with which new environments begin from `statistics`."""


def statistics_size(task: Task | ActiveTask) -> int:
    return getattr(task.env, "statistics_size", 0)


def _starting_from(statistics: Statistics, task: ActiveTask) -> ActiveTask:
    if (own := statistics.get(str(statistics_size(task)))) is None:
        return task
    return task.replace(params=cast(KeepsStatistics, task.env).with_statistics(task.params, own))


class PolicyWithStatistics(struct.PyTreeNode):
    """A policy, with the statistics of the wrappers that it was trained behind."""

    policy: Policy
    statistics: Statistics

    def initial_memory(self, batch_shape: tuple[int, ...] = ()) -> Any:
        return self.policy.initial_memory(batch_shape)

    def act(self, memory: Any, timestep: TimeStep, key: Array | None = None) -> tuple[Any, Array]:
        return self.policy.act(memory, timestep, key)

    def with_actions(self, action_mask: Array) -> "PolicyWithStatistics":
        return self.replace(policy=self.policy.with_actions(action_mask))


def as_played_by(policy: Policy, task: ActiveTask) -> ActiveTask:
    """Return the task with its wrappers' statistics set to those that `policy` was trained behind."""
    return _starting_from(policy.statistics, task) if isinstance(policy, PolicyWithStatistics) else task


class StatisticsTables(struct.PyTreeNode):
    """The statistics of each task, one row a task, and whether each one's environment has been `trained` on.

    A task whose environment has not been is evaluated with the newest statistics of another.
    """

    rows: Statistics
    trained: Array


@dataclass(frozen=True, eq=False)
class KeepingStatistics:
    """A `Learner` around another, whose state must have `actors.env_state` and `wrapper_statistics`.

    Attributes:
        sizes: The length of each task's vector of statistics.
        same_environment: For each pair of tasks, whether they differ in nothing but their actions.
    """

    learner: Any
    sizes: np.ndarray
    same_environment: np.ndarray

    @classmethod
    def where_needed(cls, learner: Learner, tasks: Sequence[Task]) -> Learner:
        """Wrap `learner` if any of the tasks has wrappers with statistics."""
        sizes = np.array(list(map(statistics_size, tasks)))
        if not sizes.any():
            return learner
        firsts = np.array([next(i for i, x in enumerate(tasks) if task.shares_world(x)) for task in tasks])
        return cast(Learner, cls(learner, sizes, firsts[:, None] == firsts))

    @property
    def steps_per_update(self) -> int:
        return self.learner.steps_per_update

    @property
    def steps_per_chunk(self) -> int:
        return self.learner.steps_per_chunk

    @property
    def hyper(self) -> Mapping[str, float]:
        return self.learner.hyper

    @property
    def can_start_warm(self) -> bool:
        return getattr(self.learner, "can_start_warm", False)

    def init(self, key: Array, task: ActiveTask, hyper: Mapping[str, ArrayLike] | None = None) -> Any:
        count = len(self.sizes)
        rows = {str(size): jnp.zeros((count, size)) for size in set(self.sizes.tolist()) - {0}}
        tables = StatisticsTables(rows, jnp.zeros(count, bool))
        return self.learner.init(key, task, hyper).replace(wrapper_statistics=tables)

    def with_policy(self, state: Any, policy: PolicyWithStatistics) -> Any:
        """Begin with a policy's weights and statistics, which may have a row for each task.

        Every environment goes on from those, since the weights expect inputs that were normalised by them.
        """
        count = len(self.sizes)
        rows = {size: jnp.broadcast_to(x, (count, int(size))) for size, x in policy.statistics.items()}
        tables = StatisticsTables(rows, jnp.ones(count, bool))
        return self.learner.with_policy(state, policy.policy).replace(wrapper_statistics=tables)

    def begin_task(self, state: Any, task: ActiveTask) -> Any:
        return self.learner.begin_task(state, self._for_training(state, task))

    def begin_stage(self, state: Any, task: ActiveTask) -> Any:
        return self.learner.begin_stage(state, self._for_training(state, task))

    def restart_episodes(self, state: Any, task: ActiveTask) -> Any:
        return self.learner.restart_episodes(state, self._for_training(state, task))

    def end_task(self, state: Any, task: ActiveTask) -> Any:
        return self.learner.end_task(state, self._for_training(state, task))

    def train_chunk(self, state: Any, task: ActiveTask, updates: ArrayLike) -> tuple[Any, dict[str, Array]]:
        state, log = self.learner.train_chunk(state, self._for_training(state, task), updates)
        if not (size := str(statistics_size(task) or "")):
            return state, log
        newest = cast(KeepsStatistics, task.env).read_statistics(state.actors.env_state)
        tables, same = state.wrapper_statistics, jnp.asarray(self.same_environment)[task.identity]
        rows = jnp.where((same | ~tables.trained)[:, None], newest, tables.rows[size])
        tables = StatisticsTables(tables.rows | {size: rows}, tables.trained | same)
        return state.replace(wrapper_statistics=tables), log

    def diagnose(self, state: Any, task: ActiveTask, *arguments: Any) -> dict[str, Array]:
        return self.learner.diagnose(state, task, *arguments)

    def task_log(self, state: Any) -> dict[str, Array]:
        return self.learner.task_log(state)

    def policy(self, state: Any, task: ActiveTask) -> PolicyWithStatistics:
        statistics = {size: rows[task.identity] for size, rows in state.wrapper_statistics.rows.items()}
        return PolicyWithStatistics(self.learner.policy(state, task), statistics)

    def _for_training(self, state: Any, task: ActiveTask) -> ActiveTask:
        """A new environment's wrappers start from nothing, as they would in Gymnasium."""
        tables = state.wrapper_statistics
        own = {
            size: rows[task.identity] * tables.trained[task.identity] for size, rows in tables.rows.items()
        }
        return _starting_from(own, task)
