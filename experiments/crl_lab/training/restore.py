"""Opening a run's checkpoints, from its directory alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import jax

from crl_jax.evaluation import all_finite
from crl_jax.learner import Policy
from crl_jax.task import ActiveTask
from crl_lab.config.catalogue import ENVIRONMENTS, choose
from crl_lab.config.config import Config
from crl_lab.config.schema import MAX_EPISODES
from crl_lab.errors import CrlError
from crl_lab.flatland.pools import scenario_folder
from crl_lab.messages import notify
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.storage.run_directory import RunDirectory
from crl_lab.training.dependencies import warn_of_changes
from crl_lab.training.evaluation_tasks import EvaluationTask, file_task
from crl_lab.training.experiment import Experiment, Means
from crl_lab.training.exports import read_export, write_export
from crl_lab.training.hosting import hosting


@dataclass(frozen=True)
class RestoredRun:
    """A run at one of its checkpoints, or an export.

    Attributes:
        experiment: The run's tasks and compiled functions.
        step: The training step of the checkpoint.
        state: The learner's whole state, with a leading axis of seeds. An export's has only the policies.
    """

    experiment: Experiment
    step: int
    state: Any

    @property
    def config(self) -> Config:
        """The run's configuration."""
        return self.experiment.config

    @property
    def tasks(self) -> list[ActiveTask]:
        """The tasks that the run is evaluated on, as compiled code takes them."""
        return self.experiment.active_tasks

    @property
    def finished(self) -> bool:
        """Whether the checkpoint is from the end of training."""
        return self.step == self.experiment.schedule.boundaries[-1]

    def policy(self, seed: int | None = None, task: int | None = None) -> Policy:
        """Return one seed's policy for one task.

        Args:
            seed: Whose policy to return. By default, the first seed's.
            task: The position of the task whose actions it chooses among. By default, the one last trained.

        Returns:
            A pytree whose `act` chooses actions.
        """
        seeds = self.config.seed_list
        if seed is not None and seed not in seeds:
            raise CrlError(f"this run has no seed {seed}; choose from {seeds[0]} to {seeds[-1]}")
        task = self.last_trained if task is None else self._position(task)
        state = jax.tree.map(lambda x: x[0 if seed is None else seeds.index(seed)], self.state)
        return self.experiment.policy(
            state, self.experiment.as_offered(self.experiment.outlines[task], self.step)
        )

    def evaluate(self, episodes: int | None = None, tasks: Sequence[int] | None = None) -> list[Means]:
        """Play greedy episodes with every seed's policy.

        Args:
            episodes: How many to play for each seed and task. By default, the run's own evaluation episodes.
            tasks: The positions of the tasks to play. By default, all.

        Returns:
            For each task, each metric's mean over the episodes, with a value for each seed.
        """
        positions = None if tasks is None else list(map(self._position, tasks))
        with hosting():
            return self.experiment.evaluate(self.state, self.step, self._episodes(episodes), positions)

    def evaluation_task(self, task: int) -> EvaluationTask:
        """Return the task at position `task`, with its name and its reference policies."""
        return self.experiment.evaluation_task(self._position(task))

    def scenario(self, path: str | PathLike[str]) -> EvaluationTask:
        """Return a task that plays the scenario file at `path`, which is a `.pkl` or an `.mpk`."""
        return file_task(self.experiment.sequence, self.experiment.outlines[self.last_trained], path)

    def play(self, task: ActiveTask, episodes: int | None = None, *, driven: bool = False) -> Means:
        """Play any task that fits the run's policies, such as that of an `EvaluationTask`.

        Args:
            task: The task to play.
            episodes: How many to play for each seed. By default, as many as in the run's evaluations.
            driven: Whether the task has a reference policy of its own, which then plays in place of the
                run's.

        Returns:
            Each metric's mean over the episodes, with a value for each seed.
        """
        state, task = (None, task) if driven else (self.state, self.experiment.as_offered(task, self.step))
        with hosting():
            return self.experiment.play(state, task, self._episodes(episodes))

    @property
    def last_trained(self) -> int:
        """The place among `tasks` of the one that was being trained at the checkpoint."""
        return self.experiment.schedule.task_at(self.step) % self.experiment.sequence.listed

    def _position(self, task: int) -> int:
        return _check_task(task, len(self.experiment.tasks))

    def _episodes(self, episodes: int | None) -> int:
        episodes = self.config.evaluation.episodes if episodes is None else episodes
        if not 1 <= episodes <= MAX_EPISODES:
            raise CrlError(f"episodes is {episodes}: should be from 1 to {MAX_EPISODES}")
        return episodes


def load_run(
    path: str | PathLike[str], *, after_task: int | None = None, backend: str | None = None
) -> RestoredRun:
    """Restore a run from its directory alone.

    Args:
        path: A run directory or an export.
        after_task: Restore the checkpoint from the end of the task at this position, and not the newest.
        backend: Play on this back end, "native" or "host", if the environment has both.

    Returns:
        The run with all its seeds, ready to evaluate or to give policies.

    Raises:
        CrlError: If the folder has no run, or no such checkpoint that is intact.
    """
    run = RunDirectory(Path(path))
    config = run.read_config()
    if backend is not None:
        if not (choices := ENVIRONMENTS[config.env["name"]].backend_choices):
            raise CrlError(f"{config.env['name']} has only one back end. Leave out --backend.")
        backend = choose("backend", backend, choices)
    trained_with = run.read_record().get("scenario_digests", {}).get("evaluation", "")

    def check_digest(digest: str) -> None:
        if digest != trained_with:
            notify(
                f"warning: {run.path} was evaluated on other scenarios, so its figures will not repeat. "
                f"Copy {scenario_folder()} from where it was trained."
            )

    experiment = Experiment(config, notify, check_digest=check_digest)
    warn_of_changes(run, config)
    if not run.policy.exists():
        step, state = _read_checkpoint(run, experiment, after_task)
    elif after_task is None:
        step, state = read_export(run, experiment)
    else:
        raise CrlError(f"{run.path} is an export, which has one checkpoint. Leave out --after-task.")
    if backend not in (None, config.env.get("backend")):
        experiment = Experiment(config, notify, backend)
    return RestoredRun(experiment, step, state)


def load_policy(
    path: str | PathLike[str],
    *,
    seed: int | None = None,
    task: int | None = None,
    after_task: int | None = None,
) -> Policy:
    """Restore one seed's policy from a run.

    Args:
        path: A run directory or an export.
        seed: Whose policy to restore. By default, the first seed's.
        task: The position of the task whose actions it chooses among. By default, the one last trained.
        after_task: Restore the checkpoint from the end of the task at this position, and not the newest.

    Returns:
        A pytree whose `act` chooses actions.
    """
    return load_run(path, after_task=after_task).policy(seed, task)


def export_policy(
    path: str | PathLike[str],
    out: str | PathLike[str],
    *,
    seed: int | None = None,
    after_task: int | None = None,
) -> None:
    """Write one seed's policies, without optimiser, replay or logs, to a folder that `load_run` opens.

    Args:
        path: A run directory.
        out: A new or empty folder.
        seed: Whose policies to write. By default, the first seed's.
        after_task: Export the checkpoint from the end of the task at this position, and not the newest.
    """
    run = load_run(path, after_task=after_task)
    seed = run.config.first_seed if seed is None else seed
    policies = [run.policy(seed, task) for task in range(len(run.experiment.tasks))]
    refuse_diverged(policies, seed)
    write_export(Path(out), RunDirectory(Path(path)).read_record(), seed, run.step, policies)


def refuse_diverged(policies: Any, seed: int) -> None:
    """Raise a `CrlError` if any weight of that seed's `policies` is not finite."""
    if not all_finite(policies):
        raise CrlError(f"seed {seed} has diverged. Choose another with --seed, or use --after-task.")


def _read_checkpoint(run: RunDirectory, experiment: Experiment, after_task: int | None) -> tuple[int, Any]:
    checkpoints = Checkpoints(run.checkpoints)
    steps = checkpoints.steps()
    if after_task is not None:
        _check_task(after_task, len(experiment.sequence.curriculum))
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
        step, _ = checkpoints.newest_intact(notify)
    else:
        checkpoints.verify(step := steps[0])
    return step, jax.device_put(checkpoints.load(step, experiment.state_shapes(step)))


def _check_task(task: int, count: int) -> int:
    if not 0 <= task < count:
        raise CrlError(f"this run has no task {task}; choose from 0 to {count - 1}")
    return task
