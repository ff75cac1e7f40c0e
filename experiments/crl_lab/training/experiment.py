"""A configuration as compiled functions of all its seeds at once."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.diagnostics import PROBE
from crl_jax.distributions import narrow
from crl_jax.hook_checks import HookError
from crl_jax.learner import Policy, TwoStageLearner, WarmStartingLearner
from crl_jax.state import LearnerState
from crl_jax.task import ActiveTask, activate
from crl_jax.wrapper import unwrapped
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
from crl_lab.training.programs import Call, Programs, compile_together
from crl_lab.training.schedule import Schedule
from crl_lab.training.time_limits import TimeLimits

# Each metric's mean over episodes, per seed.
Means = dict[str, np.ndarray]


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
        check_digest: Is given the digest of the evaluation pools, when they are first needed.

    Attributes:
        outlines: The `active_tasks` with one scenario in each pool. They serve all that plays no episode.
    """

    def __init__(
        self,
        config: Config,
        say: Say = silent,
        backend: str | None = None,
        most_devices: int = 1,
        check_digest: Callable[[str], None] = lambda digest: None,
    ) -> None:
        self.config = config
        self.sequence = build_sequence(config, backend)
        self.devices = Devices(most_devices)
        self.tasks = self.sequence.tasks
        self.outlines, has_pools = self._activate(say, only_first=True)

        @cache
        def evaluation() -> tuple[list[ActiveTask], str]:
            with jax.ensure_compile_time_eval():  # The first use may be inside a user's jitted function.
                tasks, digest = self._activate(say) if has_pools else (self.outlines, "")
            check_digest(digest)
            return tasks, digest

        # Pools are made on first use. A user's file needs none, and evaluation needs no training pool.
        self._evaluation, self._training = evaluation, cache(lambda: self._make_stages(say))
        self._first_on = {task.env: task for task in reversed(self.outlines)}
        for active in self._first_on.values():
            if not (active.hosted or unwrapped(active.env).spec.scaled):
                check_shapes(active, self._name(active))
        self.identities = [int(task.identity) for task in self.outlines]
        self.learner = learner = KeepingStatistics.where_needed(config.build_learner(), self.tasks)
        budgets = [[stage.steps for stage in task.training_stages] for task in self.sequence.curriculum]
        inherited = (config.branch and config.branch.last_steps) or ()
        self.schedule = Schedule(
            budgets, learner.steps_per_update, config.evaluation.interval, learner.steps_per_chunk, inherited
        )
        self.programs = programs = Programs(learner, self.devices)
        self._row_shapes: Callable[[Any], Any] = cache(
            lambda env: jax.eval_shape(programs.init_row, np.int32(0), {}, self._first_on[env])
        )
        self.overlapped: Overlapped | None = None
        overlaps = isinstance(learner, TwoStageLearner) and learner.overlaps
        # A shift or a permutation needs each row's seed, which the actors' thread does not get.
        perturbed = any("draw" in origin.wrappers for origin in self.sequence.origins)
        if overlaps and not perturbed and any(task.hosted for task in self._first_on.values()):
            self.overlapped = Overlapped(cast(TwoStageLearner, learner), self.devices)
        self._time_limits = TimeLimits(config, self.sequence)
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
        self.seeds, self._hyper = self.devices.put(
            (np.array([seed for seed, _ in rows], np.int32), hyper), self.rows
        )

    @property
    def active_tasks(self) -> list[ActiveTask]:
        """The tasks that the run is evaluated on."""
        return self._evaluation()[0]

    @property
    def stages(self) -> list[list[ActiveTask]]:
        """For each task that is trained on, an active task for each of its stages."""
        return self._training()[0]

    @property
    def scenario_digests(self) -> dict[str, str]:
        """The digests of the training and the evaluation pools, or nothing if the run has no pools."""
        evaluation = self._evaluation()[1]
        return {"training": self._training()[1], "evaluation": evaluation} if evaluation else {}

    def _activate(self, say: Say, only_first: bool = False) -> tuple[list[ActiveTask], str]:
        params, digest = with_pools([x.params for x in self.tasks], self.sequence.agents, say, only_first)
        return activate([replace(t, params=p) for t, p in zip(self.tasks, params, strict=True)]), digest

    def _make_stages(self, say: Say) -> tuple[list[list[ActiveTask]], str]:
        listed = self.tasks[: self.sequence.listed]
        planned = [[stage.params for stage in task.training_stages] for task in listed]
        params, digest = with_pools(planned, self.sequence.agents, say)
        cycle = [list(map(x.with_params, own)) for x, own in zip(self.outlines, params, strict=False)]
        return [
            [stage.replace(position=jnp.int32(position)) for stage in stages]
            for position, stages in enumerate(cycle * self.sequence.cycles)
        ], digest

    def calls(self, task: ActiveTask) -> dict[str, Call]:
        """Return by name the programs that training on `task` needs, with arguments to compile them for."""
        state, episodes, programs = self.state_shapes(), self.config.evaluation.episodes, self.programs
        return {
            "init": (programs.init, (self.seeds, self._hyper, task)),
            "begin_task": (programs.begin_task, (state, self.seeds, task)),
            "train_chunk": (programs.train_chunk, (state, self.seeds, task, 1)),
            "end_task": (programs.end_task, (state, self.seeds, task)),
            "play": (programs.play, self._play_arguments(state, self.active_tasks[0], episodes, True)),
        }

    def compile(self, task: ActiveTask, names: Iterable[str] | None = None) -> dict[str, Any]:
        """Compile those of the `calls` that training makes, or the named ones, ahead of their first use."""
        calls = self.calls(task)
        unused = {"train_chunk"} if self.overlapped and task.hosted else set()
        names = [name for name in names or calls if name not in unused]
        return dict(zip(names, compile_together(calls[name] for name in names), strict=True))

    def compile_start(self, evaluating: bool = True) -> None:
        """Compile side by side all that comes before a new run's first update, beginning with the slowest."""
        self.compile(self.stages[0][0], ["train_chunk", *["play"] * evaluating, "begin_task", "init"])

    def task_bytes(self) -> int:
        """Return the size of all tasks' parameters, such as pools of scenarios, which stay on the device."""
        arrays = {id(x): x for x in jax.tree.leaves((self.stages, self.active_tasks))}
        return sum(getattr(x, "nbytes", 0) for x in arrays.values())

    def check_environments(self) -> None:
        """Make every pool and start every hosted environment, so that a fault shows now and not hours in."""

        @jax.jit
        def start(task: ActiveTask) -> Array:
            task.close(task.for_seed(0).reset(jax.random.PRNGKey(0)[None])[0])
            return task.position

        for task in [*chain(*self.stages[: self.sequence.listed]), *self.active_tasks]:
            if task.hosted:
                start(task).block_until_ready()

    def check_hooks(self) -> None:
        """Trace all that calls the method, so that a slip in a plugin shows now and not at a task's end."""
        if not loaded_plugins():
            return
        state, task = self.state_shapes(), self.stages[0][0]
        try:
            self.programs.begin_task.trace(state, self.seeds, task)
            self.programs.train_chunk.trace(state, self.seeds, task, 1)
            self.programs.end_task.trace(state, self.seeds, task)
        except HookError as error:
            raise CrlError(str(error)) from error

    def init(self, task: ActiveTask | None = None, policy: Policy | None = None) -> Any:
        """Return an untrained state for all seeds. With a `policy`, each seed begins with its weights."""
        state = self.programs.init(self.seeds, self._hyper, task or self.stages[0][0])
        if policy is None:
            return state
        with_policy = cast(WarmStartingLearner, self.learner).with_policy
        return self.devices.per_row(with_policy, donate_argnums=0)(state, jax.device_get(policy))

    def begin_task(self, state: Any, task: ActiveTask) -> Any:
        """Run the learner's `begin_task`. One program serves a task whichever environment came before it."""
        if self._switches(state):
            if task.position == 0:  # A learner's `init` may have started environments.
                self._close(state, task)
            shapes = self._with_rows(self._row_shapes(task.env).actors.env_state)
            blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
            state = _with_env_state(state, self.devices.put(blank, self.rows))
        return self.programs.begin_task(state, self.seeds, task)

    def begin_stage(self, state: Any, task: ActiveTask) -> Any:
        """Run the learner's `begin_stage` for all seeds."""
        return self.programs.begin_stage(state, self.seeds, task)

    def restart_episodes(self, state: Any, task: ActiveTask) -> Any:
        """Run the learner's `restart_episodes` for all seeds."""
        return self.programs.restart_episodes(state, self.seeds, task)

    def train_in_turn(self, state: Any, task: ActiveTask, updates: int) -> tuple[Any, dict[str, Any]]:
        """Run the learner's `train_chunk` for all seeds as one program, and give its log unchecked."""
        return self.programs.train_chunk(state, self.seeds, task, updates)

    def train_chunk(
        self, state: Any, task: ActiveTask, updates: int, initial: Any = None
    ) -> tuple[Any, dict[str, Array]]:
        """Run the learner's `train_chunk` for all seeds, and refuse to go on from NaN or infinity.

        Given the `initial` parameters, the log also has the diagnostics.
        """
        train = self.overlapped if self.overlapped and task.hosted else self.train_in_turn
        state, log = train(state, task, updates)
        if (probe := log.pop(PROBE, None)) is not None and initial is not None:
            log |= self.programs.diagnose(state, probe, initial, task)
        return state, log if task.env.spec.scaled else without_fault_counts(log, self._name(task))

    def end_task(self, state: Any, task: ActiveTask) -> Any:
        """Run the learner's `end_task`, and free hosted environments if the next task may have none."""
        state = self.programs.end_task(state, self.seeds, task)
        if self._switches(state):
            self._close(state, task)
        return state

    def state_shapes(self, step: int = 0, rows: int | None = None) -> Any:
        """Return the shapes of the state at `step`, or of that many `rows` of it.

        They depend on the step because the state holds the environments of the task that it was last in.
        """
        task = self.outlines[self.schedule.task_at(step) % self.sequence.listed]
        return self._with_rows(self._row_shapes(task.env), rows)

    def policy_shapes(self) -> Policy:
        """Return the shapes of one seed's policy."""
        first = self.outlines[0]
        return cast(Policy, jax.eval_shape(self.learner.policy, self._row_shapes(first.env), first))

    def policy(self, state: Any, task: ActiveTask) -> Policy:
        """Return the policy for `task` from one seed's state."""
        return self.programs.policy(state, task)

    def as_offered(self, task: ActiveTask, step: int) -> ActiveTask:
        """Return the task with those of its actions that training had offered by `step`, if it has any such.

        Otherwise a method that knows which of its outputs are untrained would have an advantage.
        """
        offered = self.sequence.offered(step and self.schedule.task_at(step) + 1, task.env)
        if offered is None or offered.all() or self.config.evaluation.unseen_actions:
            return task
        return task.replace(action_mask=narrow(task.action_mask, jnp.asarray(offered)))

    def evaluate(
        self, state: Any, step: int, episodes: int, positions: Iterable[int] | None = None
    ) -> list[Means]:
        """Return each metric's mean per seed at `step`, on the tasks at `positions`, which default to all.

        A seed meets the same episodes at every evaluation. A metric that only other tasks have is NaN.
        """
        identities = self.identities if positions is None else [self.identities[i] for i in positions]
        played = {
            i: self.play(state, self.as_offered(self.active_tasks[i], step), episodes)
            for i in dict.fromkeys(identities)
        }
        return with_all_metrics([played[identity] for identity in identities])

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
            found = jax.device_get(
                self.programs.play(*self._play_arguments(state, task, episodes, greedy, constant))
            )
            check_episodes(found, self._name(task))
            return {name: values.astype(np.float64) for name, values in found.items()}

        results = play(greedy=state is not None)
        if state is not None and self.config.evaluation.sampled:
            results["sampled_return"] = play(greedy=False)["return"]
        self._time_limits.warn_of_cuts(task, self._name(task), results)
        return results

    def metric_names(self, task: ActiveTask) -> list[str]:
        """Return the metrics that playing `task` without a state gives."""
        return list(self.programs.play.eval_shape(*self._play_arguments(None, task, 1, False)))

    def evaluated_metrics(self) -> list[str]:
        """Return the metrics that `evaluate` gives."""
        names = [name for task in self._first_on.values() for name in self.metric_names(task)]
        return list(dict.fromkeys(names + ["sampled_return"] * self.config.evaluation.sampled))

    def _play_arguments(
        self, state: Any, task: ActiveTask, episodes: int, greedy: bool, constant: int = -1
    ) -> tuple[Any, ...]:
        # Otherwise each pair of a trained and an evaluated environment would need a program of its own.
        state = _with_env_state(state, None) if self._switches(state) else state
        either = greedy if state is not None and self.config.evaluation.sampled else None
        return state, self.seeds, task, self._time_limits.of(task), constant, episodes, either

    def _switches(self, state: Any) -> bool:
        """Whether the state holds environments whose kind changes between tasks."""
        return len(self._first_on) > 1 and isinstance(state, LearnerState)

    def _close(self, state: Any, task: ActiveTask) -> None:
        if task.hosted:
            self.programs.close(state, task)
            jax.effects_barrier()

    def _with_rows(self, shapes: Any, rows: int | None = None) -> Any:
        sharding = None if rows else self.devices.sharding
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(
                (rows or self.rows, *x.shape), x.dtype, sharding=sharding, weak_type=x.weak_type
            ),
            shapes,
        )

    def _name(self, task: ActiveTask) -> str:
        # A later cycle's position is beyond the list, and so is a scenario file's identity.
        place = int(min(task.position, task.identity))
        return f"task {place} ({self.tasks[place].name})"


def with_all_metrics(results: Sequence[Means]) -> list[Means]:
    """Give each of the results the metrics of all, with NaN for those that it lacks."""
    every = {name: np.full(np.shape(x), np.nan) for metrics in results for name, x in metrics.items()}
    return [every | metrics for metrics in results]


def _with_env_state(state: LearnerState, env_state: Any) -> LearnerState:
    return state.replace(actors=state.actors._replace(env_state=env_state))
