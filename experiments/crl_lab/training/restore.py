"""Opening a run's checkpoints, from its directory alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np

from crl_envs.flatland.options import Backend
from crl_jax.evaluation import all_finite
from crl_jax.learner import Policy
from crl_jax.task import ActiveTask
from crl_lab.config.config import Config
from crl_lab.config.schema import MAX_EPISODES
from crl_lab.config.validation import choose
from crl_lab.errors import CrlError
from crl_lab.flatland.pools import scenario_folder
from crl_lab.messages import notify
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.storage.run_directory import RunDirectory
from crl_lab.training.dependencies import warn_of_changes
from crl_lab.training.evaluation_tasks import Arena, scenario_arena
from crl_lab.training.experiment import Experiment, Means
from crl_lab.training.exports import read_export, write_export
from crl_lab.training.hosting import hosting


@dataclass(frozen=True)
class RestoredRun:
    """A run at one checkpoint. `state` is the learner's whole state, with a leading seed axis.

    Of an export, it has only the policies.
    """

    experiment: Experiment
    step: int
    state: Any

    @property
    def config(self) -> Config:
        return self.experiment.config

    @property
    def tasks(self) -> list[ActiveTask]:
        return self.experiment.active_tasks

    @property
    def finished(self) -> bool:
        return self.step == self.experiment.schedule.boundaries[-1]

    def policy(self, seed: int | None = None, task: int | None = None) -> Policy:
        """One seed's policy, with one task's actions. The defaults: the first seed, the task last trained."""
        seeds = self.config.seed_list
        if seed is not None and seed not in seeds:
            raise CrlError(f"this run has no seed {seed}; choose from {seeds[0]} to {seeds[-1]}")
        task = self.last_trained if task is None else _check_task(task, len(self.tasks))
        state = jax.tree.map(lambda x: x[0 if seed is None else seeds.index(seed)], self.state)
        return self.experiment.policy(state, self.tasks[task])

    def evaluate(self, episodes: int | None = None, tasks: Sequence[int] | None = None) -> list[Means]:
        """For each task, each metric's mean per seed. By default, on the run's own evaluation episodes."""
        positions = None if tasks is None else [_check_task(task, len(self.tasks)) for task in tasks]
        with hosting():
            return self.experiment.evaluate(self.state, self._episodes(episodes), positions)

    def arena(self, task: int) -> Arena:
        return self.experiment.arena(_check_task(task, len(self.tasks)))

    def scenario(self, path: str | PathLike[str]) -> Arena:
        """One of Flatland's `.pkl` or `.mpk` files."""
        return scenario_arena(self.experiment.sequence, self.tasks[self.last_trained], path)

    def play(self, task: ActiveTask, episodes: int | None = None, *, driven: bool = False) -> Means:
        """Each metric's mean per seed, on an arena's task or, if `driven`, on one of its references."""
        with hosting():
            return self.experiment.play(None if driven else self.state, task, self._episodes(episodes))

    @property
    def last_trained(self) -> int:
        return int(np.searchsorted(self.experiment.schedule.boundaries[1:], self.step))

    def _episodes(self, episodes: int | None) -> int:
        episodes = self.config.evaluation.episodes if episodes is None else episodes
        if not 1 <= episodes <= MAX_EPISODES:
            raise CrlError(f"episodes is {episodes}: should be from 1 to {MAX_EPISODES}")
        return episodes


def load_run(
    path: str | PathLike[str], *, after_task: int | None = None, backend: str | None = None
) -> RestoredRun:
    """Restore the newest checkpoint, or the one saved when task `after_task` ended. `path` may be an export.

    A Flatland run plays on `backend`, "native" or "host", if one is given.
    """
    run = RunDirectory(Path(path))
    config = run.read_config()
    if backend is not None:
        if "backend" not in config.env:
            raise CrlError(f"{config.env['name']} has only one back end. Leave out --backend.")
        backend = choose("backend", backend, get_args(Backend))
    experiment = Experiment(config, notify)
    warn_of_changes(run, config)
    if not run.policy.exists():
        step, state = _read_checkpoint(run, experiment, after_task)
    elif after_task is None:
        step, state = read_export(run, experiment)
    else:
        raise CrlError(f"{run.path} is an export, which has one checkpoint. Leave out --after-task.")
    if backend not in (None, config.env.get("backend")):
        experiment = Experiment(config, notify, backend)
    elif run.read_record().get("scenario_digests", {}).get("evaluation", "") != experiment.evaluation_digest:
        notify(
            f"warning: {run.path} was evaluated on other scenarios, so its figures will not repeat. "
            f"Copy {scenario_folder()} from where it was trained."
        )
    return RestoredRun(experiment, step, state)


def load_policy(
    path: str | PathLike[str],
    *,
    seed: int | None = None,
    task: int | None = None,
    after_task: int | None = None,
) -> Policy:
    """`load_run(path, after_task=after_task).policy(seed, task)`."""
    return load_run(path, after_task=after_task).policy(seed, task)


def export_policy(
    path: str | PathLike[str],
    out: str | PathLike[str],
    *,
    seed: int | None = None,
    after_task: int | None = None,
) -> None:
    """Write one seed's policies to the new folder `out`, which `load_run` opens. By default, the first's."""
    run = load_run(path, after_task=after_task)
    seed = run.config.first_seed if seed is None else seed
    policies = [run.policy(seed, task) for task in range(len(run.tasks))]
    refuse_diverged(policies, seed)
    write_export(Path(out), RunDirectory(Path(path)).read_record(), seed, run.step, policies)


def refuse_diverged(policies: Any, seed: int) -> None:
    if not all_finite(policies):
        raise CrlError(f"seed {seed} has diverged. Choose another with --seed, or use --after-task.")


def _read_checkpoint(run: RunDirectory, experiment: Experiment, after_task: int | None) -> tuple[int, Any]:
    checkpoints = Checkpoints(run.checkpoints)
    steps = checkpoints.steps()
    if after_task is not None:
        _check_task(after_task, len(experiment.config.tasks))
        steps = [step for step in steps if step == experiment.schedule.boundaries[after_task + 1]]
    elif run.summary.exists() and experiment.schedule.boundaries[-1] not in steps:
        raise CrlError(
            f"{run.path} has finished, but has no checkpoint of its last step. "
            "Restore it from a copy, or choose an earlier one with --after-task."
        )
    if not steps:
        which = "" if after_task is None else f" from the end of task {after_task}"
        raise CrlError(f"{run.path} has no checkpoint{which}. If it is unfinished, run: {run.resume_command}")
    if after_task is None:
        step, _ = checkpoints.newest_sound(notify)
    else:
        checkpoints.verify(step := steps[0])
    return step, jax.device_put(checkpoints.load(step, experiment.state_shapes(step)))


def _check_task(task: int, count: int) -> int:
    if not 0 <= task < count:
        raise CrlError(f"this run has no task {task}; choose from 0 to {count - 1}")
    return task
