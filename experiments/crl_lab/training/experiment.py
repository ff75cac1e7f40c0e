"""A configuration as compiled functions of all its seeds at once."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax import Array

from crl_jax.evaluation import RandomPolicy, evaluate
from crl_jax.hook_checks import HookError
from crl_jax.learner import Policy, TwoStageLearner, WarmStartingLearner
from crl_jax.task import ActiveTask, activate
from crl_jax.wrapper_statistics import KeepingStatistics
from crl_lab.config.config import Config
from crl_lab.config.plugins import loaded_plugins
from crl_lab.config.sequence import build_sequence
from crl_lab.errors import CrlError
from crl_lab.flatland.pools import with_pools
from crl_lab.messages import Say, silent
from crl_lab.training.devices import Devices
from crl_lab.training.environment_checks import check_episodes, check_shapes, without_fault_counts
from crl_lab.training.evaluation_tasks import EvaluationTask, own_task
from crl_lab.training.overlap import Overlapped
from crl_lab.training.schedule import Schedule
from crl_lab.training.time_limits import TimeLimits

_TRAINING, _EVALUATION = range(2)

# Each metric's mean over episodes, per seed.
Means = dict[str, np.ndarray]


class Policies(NamedTuple):
    """A state that can only be evaluated: the policies, stacked by task."""

    by_task: Any


class Experiment:
    """The tasks and the learner of a configuration, as functions that are compiled for all its seeds.

    Every state has a leading axis of `rows`, with one row for each seed. On several devices, copies of the
    last seed pad the rows to an equal share for each. The training functions donate the state that they get,
    so it must not be used again.

    Args:
        config: The run's configuration.
        say: Is given a message when scenarios must be made first.
        backend: Replaces the run's own back end. States can then only be evaluated.
        most_devices: How many of the local devices to use at most.
    """

    def __init__(
        self, config: Config, say: Say = silent, backend: str | None = None, most_devices: int = 1
    ) -> None:
        self.config = config
        self.sequence = build_sequence(config, backend)
        self.devices = Devices(most_devices)
        self.tasks = self.sequence.tasks
        params, self.evaluation_digest = with_pools(
            [task.params for task in self.tasks], self.sequence.agents, say
        )
        self.active_tasks = activate([replace(t, params=p) for t, p in zip(self.tasks, params, strict=True)])
        for active in {task.env: task for task in self.active_tasks}.values():
            if not (active.hosted or active.env.spec.scaled):
                check_shapes(active, self._name(active))
        self.identities = [int(task.identity) for task in self.active_tasks]
        self.learner = learner = KeepingStatistics.where_needed(config.build_learner(), self.tasks)
        budgets = [[stage.steps for stage in task.training_stages] for task in self.sequence.curriculum]
        self.schedule = Schedule(
            budgets, learner.steps_per_update, config.evaluation.interval, learner.steps_per_chunk
        )

        def init(seed: Array, hyper: dict[str, Array], task: ActiveTask) -> Any:
            return learner.init(_key(seed, _TRAINING), task, hyper)

        def play(
            state: Any, seed: Array, task: ActiveTask, limit: Any, constant: Any, episodes: int, greedy: bool
        ) -> dict[str, Array]:
            policy = RandomPolicy(task.action_mask, constant) if state is None else self.policy(state, task)
            return evaluate(policy, task, evaluation_key(seed, task), episodes, greedy, limit)

        # Made on first use, because evaluating a restored run needs no training pool.
        self._training = cache(lambda: self._make_stages(say))
        self._row_shapes = cache(
            lambda position: jax.eval_shape(init, np.int32(0), {}, self.active_tasks[position])
        )
        per_row = self.devices.per_row
        self._init, self._play = per_row(init, 2), per_row(play, 2, static_argnums=(5, 6))
        self.begin_task, self.begin_stage, self.restart_episodes, self.train_in_turn, self.end_task = (
            # Without `keep_unused`, a replay that is only emptied is not donated, and is held twice.
            per_row(getattr(learner, name), donate_argnums=0, keep_unused=True)
            for name in ("begin_task", "begin_stage", "restart_episodes", "train_chunk", "end_task")
        )
        self.overlapped: Overlapped | None = None
        if self.active_tasks[0].hosted and isinstance(learner, TwoStageLearner) and learner.overlaps:
            self.overlapped = Overlapped(learner, self.devices)
        self._time_limits = TimeLimits(config, self.sequence)
        self.task_log = per_row(learner.task_log)
        self._set_rows([config], 0)

    def with_runs(self, configs: Sequence[Config], least_rows: int = 0) -> "Experiment":
        """Return a copy, with the same programs, for runs that differ only in seeds and traced options."""
        batch = copy(self)
        batch._set_rows(configs, least_rows)
        return batch

    def _set_rows(self, configs: Sequence[Config], least_rows: int) -> None:
        rows = [(seed, config) for config in configs for seed in config.seed_list]
        hyper = {
            name: np.array([config.option(key) for _, config in rows], np.float32)
            for name, key in self.config.traced_options(self.learner).items()
        }
        self.rows = self.devices.round_up(max(len(rows), least_rows))
        self._seeds, self._hyper = self.devices.put(
            (np.array([seed for seed, _ in rows], np.int32), hyper), self.rows
        )

    @property
    def stages(self) -> list[list[ActiveTask]]:
        """For each task that is trained on, an active task for each of its stages."""
        return self._training()[0]

    @property
    def scenario_digests(self) -> dict[str, str]:
        """The digests of the training and the evaluation pools, or nothing if the run has no pools."""
        return (
            {"training": self._training()[1], "evaluation": self.evaluation_digest}
            if self.evaluation_digest
            else {}
        )

    def _make_stages(self, say: Say) -> tuple[list[list[ActiveTask]], str]:
        planned = [[stage.params for stage in task.training_stages] for task in self.sequence.curriculum]
        params, digest = with_pools(planned, self.sequence.agents, say)
        return [
            list(map(task.with_params, own)) for task, own in zip(self.active_tasks, params, strict=False)
        ], digest

    def compile(self, task: ActiveTask) -> list[Any]:
        """Compile the programs that training on `task` needs, ahead of their first calls, and return them."""
        state, episodes = self.state_shapes(), self.config.evaluation.episodes
        calls = [
            (self.begin_task, (state, task)),
            (self._init, (self._seeds, self._hyper, task)),
            (self._play, self._play_arguments(state, self.active_tasks[0], episodes, True)),
            (self.end_task, (state, task)),
        ]
        if not self.overlapped:
            calls.append((self.train_in_turn, (state, task, 1)))
        return [function.lower(*arguments).compile() for function, arguments in calls]

    def scratch_bytes(self) -> int:
        """Return the most bytes that the first task's programs hold on one device besides the state."""
        task = self.stages[0][0]
        programs = [*self.compile(task), self.train_in_turn.lower(self.state_shapes(), task, 1).compile()]
        return max(getattr(program.memory_analysis(), "temp_size_in_bytes", 0) for program in programs)

    def check_environments(self) -> None:
        """Make every pool and start every hosted environment, so that a fault shows now and not hours in."""
        start = jax.jit(lambda task: task.close(task.reset(jax.random.PRNGKey(0)[None])[0]) or task.position)
        for task in [*(stage for stages in self.stages for stage in stages), *self.active_tasks]:
            if task.hosted:
                start(task).block_until_ready()

    def check_hooks(self) -> None:
        """Trace all that calls the method, so that a slip in a plugin shows now and not at a task's end."""
        if not loaded_plugins():
            return
        state, task = self.state_shapes(), self.stages[0][0]
        try:
            self.begin_task.trace(state, task)
            self.train_in_turn.trace(state, task, 1)
            self.end_task.trace(state, task)
        except HookError as error:
            raise CrlError(str(error)) from error

    def init(self, task: ActiveTask | None = None, policy: Policy | None = None) -> Any:
        """Return an untrained state for all seeds. With a `policy`, each seed begins with its weights."""
        state = self._init(self._seeds, self._hyper, task or self.stages[0][0])
        if policy is None:
            return state
        with_policy = cast(WarmStartingLearner, self.learner).with_policy
        return self.devices.per_row(with_policy, donate_argnums=0)(state, jax.device_get(policy))

    def train_chunk(self, state: Any, task: ActiveTask, updates: int) -> tuple[Any, dict[str, Array]]:
        """Run the learner's `train_chunk` for all seeds, and refuse to go on from NaN or infinity."""
        state, log = (self.overlapped or self.train_in_turn)(state, task, updates)
        return state, log if task.env.spec.scaled else without_fault_counts(log, self._name(task))

    def state_shapes(self, step: int = 0, rows: int | None = None) -> Any:
        """Return the shapes of the state at `step`, or of that many `rows` of it.

        They depend on the step because the state holds the environments of the task that it was last in.
        """
        chunk = next(self.schedule.chunks(min(step, self.schedule.boundaries[-1]) - 1))
        sharding = None if rows else self.devices.sharding
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(
                (rows or self.rows, *x.shape), x.dtype, sharding=sharding, weak_type=x.weak_type
            ),
            self._row_shapes(chunk.task),
        )

    def policy_shapes(self) -> Policy:
        """Return the shapes of one seed's policy."""
        return cast(Policy, jax.eval_shape(self.learner.policy, self._row_shapes(0), self.active_tasks[0]))

    def policy(self, state: Any, task: ActiveTask) -> Policy:
        """Return the policy for `task` from one seed's state."""
        if isinstance(state, Policies):
            return cast(Policy, jax.tree.map(lambda x: x[task.position], state.by_task))
        return self.learner.policy(state, task)

    def evaluate(self, state: Any, episodes: int, positions: Iterable[int] | None = None) -> list[Means]:
        """Return each metric's mean per seed on the tasks at `positions`, which default to all.

        A seed meets the same episodes at every evaluation.
        """
        identities = self.identities if positions is None else [self.identities[i] for i in positions]
        played = {i: self.play(state, self.active_tasks[i], episodes) for i in dict.fromkeys(identities)}
        return [played[identity] for identity in identities]

    def evaluation_task(self, position: int) -> EvaluationTask:
        """Return the task at `position`, with its name and its reference policies."""
        return own_task(self.sequence, self.active_tasks[position])

    def play(self, state: Any, task: ActiveTask, episodes: int, constant: int = -1) -> Means:
        """Return each metric's mean per seed. The arguments are those of `play_episodes`."""
        played = self.play_episodes(state, task, episodes, constant)
        return {name: values.mean(axis=1) for name, values in played.items()}

    def play_episodes(
        self, state: Any, task: ActiveTask, episodes: int, constant: int = -1
    ) -> dict[str, np.ndarray]:
        """Return each metric by seed and episode.

        Without a state, the actions are random, or the `constant` one. A reference's task may ignore them.
        """

        def play(greedy: bool) -> dict[str, np.ndarray]:
            found = jax.device_get(self._play(*self._play_arguments(state, task, episodes, greedy, constant)))
            check_episodes(found, self._name(task))
            return {name: values.astype(np.float64) for name, values in found.items()}

        results = play(greedy=state is not None)
        if state is not None and self.config.evaluation.sampled:
            results["sampled_return"] = play(greedy=False)["return"]
        self._time_limits.warn_of_cuts(task, self._name(task), results)
        return results

    def metric_names(self, task: ActiveTask) -> list[str]:
        """Return the metrics that playing `task` without a state gives."""
        return list(self._play.eval_shape(*self._play_arguments(None, task, 1, False)))

    def _play_arguments(
        self, state: Any, task: ActiveTask, episodes: int, greedy: bool, constant: int = -1
    ) -> tuple[Any, ...]:
        return state, self._seeds, task, self._time_limits.of(task), constant, episodes, greedy

    def _name(self, task: ActiveTask) -> str:
        return f"task {int(task.position)} ({self.tasks[int(task.position)].name})"


def evaluation_key(seed: Array | int, task: ActiveTask) -> Array:
    """Return the random key from which a seed's evaluation episodes of `task` are drawn."""
    return jax.random.fold_in(_key(seed, _EVALUATION), task.identity)


def _key(seed: Array | int, purpose: int) -> Array:
    return jax.random.fold_in(jax.random.PRNGKey(seed), purpose)
