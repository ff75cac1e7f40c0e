"""The one training loop: plain Python around compiled chunks, for every learner."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from crl_lab.config.config import Config
from crl_lab.config.resolve import Source, load_config
from crl_lab.errors import CrlError
from crl_lab.messages import notify, silent
from crl_lab.paths import local_path
from crl_lab.signals import postponing_stops
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.storage.loading import is_finished, load_results, write_summary
from crl_lab.storage.logs import EMPTY_LOGS, write_references
from crl_lab.storage.results import Results
from crl_lab.storage.run_directory import RunDirectory, folder_name
from crl_lab.training.device_check import check_device, describe_devices
from crl_lab.training.experiment import Experiment
from crl_lab.training.hosting import hosting
from crl_lab.training.memory import check_memory, explaining_exhaustion
from crl_lab.training.programs import has_diagnostics
from crl_lab.training.progress import TrainingProgress
from crl_lab.training.references import evaluate_references
from crl_lab.training.resuming import OpenRun, open_run
from crl_lab.training.saving import RunRows, Saver
from crl_lab.training.schedule import Chunk
from crl_lab.training.warm_start import starting_policy

UNTRAINED = -1


def train(
    source: Source,
    out: str | PathLike[str] | None = None,
    *,
    method: str | None = None,
    learner: str | None = None,
    scale: str | None = None,
    seeds: int | None = None,
    first_seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    checkpoint_seconds: float = 30.0,
    progress: bool = True,
    allow_changes: bool = False,
) -> Results:
    """Train a run, or resume it if its directory already has checkpoints.

    Args:
        source: A preset's name, the path of a YAML file, a mapping with such a file's keys, or a `Config`.
        out: The run directory. By default, runs/NAME-METHOD-SCALE.
        method: The method's name, or several that are chained as in "ewc+cbp", in place of the source's.
        learner: The learner's name, in place of the source's. With it, the default method is "ft".
        scale: "smoke", "cpu" or "paper", in place of the source's.
        seeds: How many seeds to train side by side.
        first_seed: The first of those consecutive seeds.
        overrides: Options to change, by dotted key, such as `{"learner.batch_size": 64}`.
        checkpoint_seconds: The least time between checkpoints within a task. It has no effect on results.
        progress: Whether to show progress on standard error. Warnings show either way.
        allow_changes: Whether to resume although the code or data that the run depends on has changed.

    Returns:
        The finished run's evaluations, as `load_results` gives them.

    Raises:
        CrlError: If the settings are invalid, or if `out` cannot hold or continue this run.
    """
    check_device()
    if isinstance(source, str | PathLike):
        local_path(source)
    config = load_config(
        source,
        method=method,
        learner=learner,
        scale=scale,
        seeds=seeds,
        first_seed=first_seed,
        overrides=overrides,
    )
    check_interval(checkpoint_seconds)
    directory = RunDirectory(default_directory(config) if out is None else Path(out))
    config = directory.continued(config)
    directory.refuse_other_contents(config)  # Before the pools, which can take minutes.
    say = notify if progress else silent
    experiment = Experiment(config, say, most_devices=config.seeds)
    check_memory(experiment)
    if not any(Checkpoints(directory.checkpoints).steps()):
        starting_policy(experiment)  # A misfit must be refused before the folder is made.
    with hosting():
        if not is_finished(directory):
            experiment.check_environments()
            experiment.check_hooks()
        with open_run(directory, config, experiment, allow_changes) as run:
            if directory.summary.exists():
                say(f"{directory.path} has already finished.")
            train_together(experiment, [run], checkpoint_seconds, progress)
            return load_results(directory.path)


def check_interval(checkpoint_seconds: float) -> None:
    """Refuse a time between checkpoints that is negative or NaN."""
    if not checkpoint_seconds >= 0:
        raise CrlError(f"checkpoint_seconds is {checkpoint_seconds}: should be 0 or more")


def default_directory(config: Config) -> Path:
    """Return the directory of a run that was given none: runs/NAME-METHOD-SCALE."""
    return Path("runs", folder_name(f"{config.name[:60]}-{config.label}-{config.scale}"))


def train_together(
    experiment: Experiment, runs: Sequence[OpenRun], checkpoint_seconds: float, progress: bool, rows: int = 0
) -> None:
    """Finish runs that share `experiment`'s program. Those at the same step train side by side.

    A batch is padded to `rows`, so that it can reuse the compilation of a larger batch.
    """
    by_step = defaultdict(list)
    for run in runs:
        by_step[run.step].append(run)
    by_step.pop(experiment.schedule.boundaries[-1], None)
    with explaining_exhaustion():
        for same_step in by_step.values():
            batch = experiment.with_runs([run.config for run in same_step], rows * (len(by_step) == 1))
            _Training(batch, same_step, checkpoint_seconds, progress).finish()
        _play_references(experiment, runs, progress)
    for run in runs:
        if not run.directory.summary.exists():
            run.lease.confirm()
            write_summary(run.directory)


def _play_references(experiment: Experiment, runs: Sequence[OpenRun], progress: bool) -> None:
    # Without a summary, nothing vouches for a references.csv that is already there.
    runs = [run for run in runs if not run.directory.summary.exists()]
    if not (runs and any(experiment.evaluation_task(i).references for i in set(experiment.identities))):
        return
    if progress:
        notify("Playing the reference policies on the same episodes.")
    # Those episodes depend on the seed alone.
    by_seeds = {tuple(run.config.seed_list): run.config for run in runs}
    rows = dict(zip(by_seeds, _rows_of(list(by_seeds.values())), strict=True))
    batch = experiment.with_runs(list(by_seeds.values()))
    results = evaluate_references(batch, experiment.config.evaluation.episodes, notify)
    for run in runs:
        run.lease.confirm()
        write_references(
            run.directory, run.config.seed_list, results, rows[tuple(run.config.seed_list)].start
        )


def _rows_of(configs: Sequence[Config]) -> list[slice]:
    ends = accumulate(config.seeds for config in configs)
    return [slice(end - config.seeds, end) for config, end in zip(configs, ends, strict=True)]


class _Training:
    """The training of runs that stand at the same step. Their seeds are the rows of one state, in order."""

    def __init__(
        self, experiment: Experiment, runs: Sequence[OpenRun], checkpoint_seconds: float, progress: bool
    ) -> None:
        self._experiment, self._step = experiment, runs[0].step
        self._runs = list(zip(runs, _rows_of([run.config for run in runs]), strict=True))
        self._names = [
            f"{seed} in {run.directory.path}" if len(runs) > 1 else str(seed)
            for run in runs
            for seed in run.config.seed_list
        ]
        self._diverged: set[str] = set()
        boundaries = experiment.schedule.boundaries
        self._saver = Saver(checkpoint_seconds, keep=set(boundaries))
        self._display = TrainingProgress(
            self._step, boundaries[-1], len(self._names), len(boundaries) - 1, progress
        )

    def finish(self) -> None:
        began = time.monotonic()
        with self._display, self._saver, ExitStack() as logs:
            where = f"{self._runs[0][0].directory.path}"
            where += f" and {len(self._runs) - 1} more" * (len(self._runs) > 1)
            device = describe_devices(self._experiment.devices.count)
            self._display.say(
                f"Resuming {where} at step {self._step:,}, on {device}."
                if self._step
                else f"Training in {where}, on {device}."
            )
            if note := self._experiment.sequence.options[0].backend_note:
                self._display.say(note)
            # Before the state, since reading them takes as much memory as it does.
            self._initial = self._initial_parameters() if self._step else None
            self._state = self._load() if self._step else self._initialise()
            for run, _ in self._runs:
                run.lease.confirm()
                logs.enter_context(run.logs)
            if self._step == 0:
                self._evaluate(UNTRAINED)
            self._fresh_process = True
            # A program's own handler may let the training go on.
            while self._step < self._experiment.schedule.boundaries[-1]:
                with postponing_stops() as stops:
                    self._train_until(stops)
            saving, whole = self._saver.seconds_spent, time.monotonic() - began
            self._display.say(f"Trained in {whole:,.0f} s, of which saving took {saving / whole:.1%}.")

    def _initialise(self) -> Any:
        state = self._experiment.init(policy=starting_policy(self._experiment))
        unsaved = [
            RunRows(run.checkpoints, rows, EMPTY_LOGS, run.lease.confirm)
            for run, rows in self._runs
            if not run.checkpoints.steps()
        ]
        self._saver.save(0, state, unsaved)
        self._saver.wait()
        if has_diagnostics(self._experiment.learner, state):  # A copy, since training reuses the memory.
            self._initial = self._joined([jax.tree.map(np.array, state.model.params)])
        return state

    def _initial_parameters(self) -> Any:
        """Read the parameters of step 0, for the diagnostics. They are NaN if that checkpoint is gone."""
        shapes = self._experiment.state_shapes(rows=self._runs[0][0].config.seeds)
        if not has_diagnostics(self._experiment.learner, shapes):
            return None

        def read(checkpoints: Checkpoints) -> Any:
            try:
                checkpoints.verify(0)
                return checkpoints.load(0, {"model": {"params": shapes.model.params}})["model"]["params"]
            except CrlError:
                return jax.tree.map(lambda x: np.full(x.shape, np.nan).astype(x.dtype), shapes.model.params)

        return self._joined([read(run.checkpoints) for run, _ in self._runs])

    def _load(self) -> Any:
        shapes = self._experiment.state_shapes(self._step, self._runs[0][0].config.seeds)
        return self._joined([run.checkpoints.load(self._step, shapes) for run, _ in self._runs])

    def _joined(self, parts: Sequence[Any]) -> Any:
        joined = jax.tree.map(lambda *x: np.concatenate(x) if len(x) > 1 else x[0], *parts)
        return self._experiment.devices.put(joined, self._experiment.rows)

    def _train_until(self, stops: Sequence[int]) -> None:
        for chunk in self._experiment.schedule.chunks(self._step):
            self._train(chunk)
            stopping = bool(stops)
            if self._saver.is_due() or chunk.ends_task or stopping:
                parts = [
                    RunRows(run.checkpoints, rows, run.logs.marks(), run.lease.confirm)
                    for run, rows in self._runs
                ]
                self._saver.save(self._step, self._state, parts)
            self._display.advance(chunk)
            if stopping:
                self._saver.wait()
                self._display.say(f"Saved at step {self._step:,}.")
                break
        self._saver.wait()

    def _train(self, chunk: Chunk) -> None:
        experiment, task = self._experiment, self._experiment.stages[chunk.task][chunk.stage]
        if chunk.begins_task:
            self._state = experiment.begin_task(self._state, task)
        elif chunk.begins_stage:
            self._state = experiment.begin_stage(self._state, task)
        elif self._fresh_process and task.hosted:  # The episodes in progress ended with their process.
            self._state = experiment.restart_episodes(self._state, task)
        self._state, metrics = experiment.train_chunk(
            self._state, task, chunk.updates, self._initial if chunk.diagnoses else None
        )
        self._step, self._fresh_process = chunk.step, False
        task_log = {}
        if chunk.ends_task:
            self._state = experiment.end_task(self._state, task)
            task_log = jax.device_get(experiment.programs.task_log(self._state))
        self._log(chunk.task, jax.device_get(metrics), task_log)
        if task_log:
            self._narrate(chunk.task, task_log)
        if chunk.evaluates:
            self._evaluate(chunk.task)

    def _log(self, task: int, *groups: Mapping[str, np.ndarray]) -> None:
        for run, rows in self._runs:
            run.lease.confirm()
            own = ({name: x[rows] for name, x in metrics.items()} for metrics in groups)
            run.logs.training(self._step, task, *own)

    def _narrate(self, task: int, log: Mapping[str, np.ndarray]) -> None:
        narrate = self._experiment.config.recipe.narrate
        for row, name in enumerate(self._names):
            if text := narrate({key: float(x[row]) for key, x in log.items()}):
                self._display.say(f"Seed {name}, after task {task}: {text}")

    def _evaluate(self, train_task: int) -> None:
        results = self._experiment.evaluate(self._state, self._experiment.config.evaluation.episodes)
        for run, rows in self._runs:
            own = [{name: x[rows] for name, x in metrics.items()} for metrics in results]
            run.lease.confirm()
            run.logs.evaluation(self._step, train_task, own)
        for row, name in enumerate(self._names):
            if name not in self._diverged and not all(
                math.isfinite(found["return"][row]) for found in results
            ):
                self._diverged.add(name)
                notify(
                    f"warning: seed {name} has diverged: its weights are not finite at step {self._step:,}."
                )
