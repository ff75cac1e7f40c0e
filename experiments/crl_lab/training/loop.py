"""The one training loop: plain Python around compiled chunks, for every learner."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate
from typing import Any

import jax
import numpy as np

from crl_lab.config.config import Config
from crl_lab.errors import CrlError
from crl_lab.messages import notify
from crl_lab.signals import postponing_stops
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.storage.logs import EMPTY_LOGS
from crl_lab.training.branching import Branch
from crl_lab.training.device_check import describe_devices
from crl_lab.training.experiment import Experiment
from crl_lab.training.programs import has_diagnostics
from crl_lab.training.progress import TrainingProgress
from crl_lab.training.resuming import OpenRun
from crl_lab.training.saving import RunRows, Saver
from crl_lab.training.schedule import Chunk
from crl_lab.training.warm_start import starting_state

UNTRAINED = -1


def rows_of(configs: Sequence[Config]) -> list[slice]:
    """Return the rows that each configuration's seeds have in a batch of them all."""
    ends = accumulate(config.seeds for config in configs)
    return [slice(end - config.seeds, end) for config, end in zip(configs, ends, strict=True)]


class Training:
    """The training of runs that stand at the same step. Their seeds are the rows of one state, in order."""

    def __init__(
        self,
        experiment: Experiment,
        runs: Sequence[OpenRun],
        checkpoint_seconds: float,
        progress: bool,
        branch: Branch | None,
    ) -> None:
        self._experiment, self._step, self._branch = experiment, runs[0].step, branch
        self._runs = list(zip(runs, rows_of([run.config for run in runs]), strict=True))
        self._names = [
            f"{seed} in {run.directory.path}" if len(runs) > 1 else str(seed)
            for run in runs
            for seed in run.config.seed_list
        ]
        self._seeds = [seed for run in runs for seed in run.config.seed_list]
        self._diverged: set[str] = set()
        boundaries = experiment.schedule.boundaries
        self._saver = Saver(checkpoint_seconds, keep=set(boundaries))
        self._display = TrainingProgress(
            self._step, boundaries[-1], len(self._names), len(boundaries) - 1, progress
        )

    def finish(self) -> None:
        """Train the runs to their last step, saving them on the way."""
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
            if self._step == 0 and self._branch:
                self._inherit(self._branch)
            elif self._step == 0:
                self._evaluate(UNTRAINED)
            self._fresh_process = True
            # A program's own handler may let the training go on.
            while self._step < self._experiment.schedule.boundaries[-1]:
                with postponing_stops() as stops:
                    self._train_until(stops)
            saving, whole = self._saver.seconds_spent, time.monotonic() - began
            self._display.say(f"Trained in {whole:,.0f} s, of which saving took {saving / whole:.1%}.")

    def _initialise(self) -> Any:
        experiment = self._experiment
        if not self._branch:
            experiment.compile_start()
        state = (
            self._branch.first_state(experiment, self._seeds) if self._branch else starting_state(experiment)
        )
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

    def _inherit(self, branch: Branch) -> None:
        """Take over the source's history, with a checkpoint at each of its boundaries."""
        for line in branch.explanation():
            (notify if line.startswith("warning") else self._display.say)(line)
        loggers = self._log, self._log_evaluation
        for step, state in branch.replay(self._experiment, self._seeds, self._state, *loggers):
            self._step, self._state = step, state
            self._save()
            self._saver.wait()

    def _save(self) -> None:
        parts = [
            RunRows(run.checkpoints, rows, run.logs.marks(), run.lease.confirm) for run, rows in self._runs
        ]
        self._saver.save(self._step, self._state, parts)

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
                self._save()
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
        self._log(self._step, chunk.task, jax.device_get(metrics), task_log)
        if task_log:
            self._narrate(chunk.task, task_log)
        if chunk.evaluates:
            self._evaluate(chunk.task)

    def _log(self, step: int, task: int, *groups: Mapping[str, np.ndarray]) -> None:
        for run, rows in self._runs:
            run.lease.confirm()
            own = ({name: x[rows] for name, x in metrics.items()} for metrics in groups)
            run.logs.training(step, task, *own)

    def _narrate(self, task: int, log: Mapping[str, np.ndarray]) -> None:
        narrate = self._experiment.config.recipe.narrate
        for row, name in enumerate(self._names):
            if text := narrate({key: float(x[row]) for key, x in log.items()}):
                self._display.say(f"Seed {name}, after task {task}: {text}")

    def _log_evaluation(
        self, step: int, train_task: int, results: Sequence[Mapping[str, np.ndarray]]
    ) -> None:
        for run, rows in self._runs:
            own = [{name: x[rows] for name, x in metrics.items()} for metrics in results]
            run.lease.confirm()
            run.logs.evaluation(step, train_task, own)

    def _evaluate(self, train_task: int) -> None:
        results = self._experiment.evaluate(
            self._state, self._step, self._experiment.config.evaluation.episodes
        )
        self._log_evaluation(self._step, train_task, results)
        for row, name in enumerate(self._names):
            if name not in self._diverged and not all(
                math.isfinite(found["return"][row]) for found in results
            ):
                self._diverged.add(name)
                notify(
                    f"warning: seed {name} has diverged: its weights are not finite at step {self._step:,}."
                )
