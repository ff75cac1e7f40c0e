"""The one training loop: plain Python around compiled chunks, for every learner."""

import re
import time
from collections.abc import Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from crl_lab.catalogue import METHODS
from crl_lab.checkpoints import Checkpoint, Checkpoints
from crl_lab.config import Config
from crl_lab.errors import CrlError
from crl_lab.experiment import Experiment
from crl_lab.hosting import hosting
from crl_lab.logs import EMPTY_LOGS, Logs, write_references
from crl_lab.memory import check_memory, explaining_exhaustion
from crl_lab.pools import scenario_folder, silent
from crl_lab.progress import TrainingProgress, notify
from crl_lab.provenance import describe_machine, describe_run
from crl_lab.resolve import Source, load_config
from crl_lab.results import Results, read_evaluations
from crl_lab.run_directory import RunDirectory, write_json
from crl_lab.schedule import Chunk

UNTRAINED = -1


def train(
    source: Source,
    out: str | PathLike[str] | None = None,
    *,
    method: str | None = None,
    scale: str | None = None,
    seeds: int | None = None,
    first_seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    checkpoint_seconds: float = 30.0,
    progress: bool = True,
) -> Results:
    """Train in `out`, or resume there. `source` and the next five arguments are those of `load_config`.

    Args:
        out: The run directory. By default, runs/NAME-METHOD-SCALE.
        checkpoint_seconds: The time between checkpoints within a task. It has no effect on results.
        progress: Whether to show progress on standard error.
    """
    config = load_config(
        source, method=method, scale=scale, seeds=seeds, first_seed=first_seed, overrides=overrides
    )
    if not checkpoint_seconds >= 0:
        raise CrlError(f"checkpoint_seconds is {checkpoint_seconds}: should be 0 or more")
    run = RunDirectory(default_directory(config) if out is None else Path(out))
    run.refuse_other_contents(config)  # Before the pools, which can take minutes.
    experiment = Experiment(config, notify if progress else silent)
    check_memory(experiment)
    with hosting(), ExitStack() as stack:
        if not run.summary.exists():
            experiment.check_environments()
        stack.enter_context(run.claim(config))
        stack.enter_context(explaining_exhaustion())
        start = _load_or_initialise(run, experiment)
        logs = Logs(run, config.seed_list, start.step, start.logs)
        last_step = experiment.schedule.boundaries[-1]
        with TrainingProgress(start.step, last_step, config.seeds, len(config.tasks), progress) as display:
            if start.step == last_step:
                display.say(f"{run.path} has already finished.")
            else:
                display.say(
                    f"Resuming {run.path} at step {start.step:,}."
                    if start.step
                    else f"Training in {run.path}."
                )
                _note_start(run, config, start.step)
                with logs:
                    _run_chunks(
                        experiment, start, Checkpoints(run.checkpoints), logs, display, checkpoint_seconds
                    )
            if experiment.arena(0).references and not run.references.exists():
                display.say("Playing the reference policies on the same episodes.")
                references = experiment.evaluate_references(config.evaluation.episodes, display.say)
                write_references(run, config.seed_list, references)
        results = read_evaluations(run)
        if not run.summary.exists():
            write_json(run.summary, results.summary())
    return results


def default_directory(config: Config) -> Path:
    return Path("runs", re.sub(r"[^\w-]+", "-", f"{config.name[:60]}-{config.method['name']}-{config.scale}"))


def _load_or_initialise(run: RunDirectory, experiment: Experiment) -> Checkpoint:
    checkpoints = Checkpoints(run.checkpoints)
    if steps := checkpoints.steps():
        start = checkpoints.load(steps[-1], experiment.state_shapes(steps[-1]))
        if run.summary.exists() and start.step < experiment.schedule.boundaries[-1]:
            raise CrlError(
                f"{run.path} has finished, but its last checkpoint is gone. To train again from step "
                f"{start.step}, which replaces the results after it, delete {run.summary}."
            )
        recorded = run.read_record().get("scenario_digests", {})
        if not run.summary.exists() and recorded != experiment.scenario_digests:
            raise CrlError(
                f"{run.path} began on other scenarios than those in {scenario_folder()}, so it cannot go on. "
                "Copy that folder from where the run began, or choose another --out."
            )
        return start
    # The first checkpoint is saved before any log, so these results cannot come from a killed start.
    if run.evaluations.exists():
        raise CrlError(
            f"{run.path} has results but no checkpoint to resume from. Choose another folder with --out."
        )
    write_json(run.record, describe_run(experiment))
    run.write_config(experiment.config)
    start = Checkpoint(0, experiment.init(), EMPTY_LOGS)
    checkpoints.prune(keep=())
    checkpoints.save(start)
    return start


def _note_start(run: RunDirectory, config: Config, step: int) -> None:
    if not run.config.exists():
        run.write_config(config)
    if run.evaluations.exists():
        record = run.read_record()
        write_json(
            run.record, record | {"resumed": [*record["resumed"], {"step": step, **describe_machine()}]}
        )


def _run_chunks(
    experiment: Experiment,
    start: Checkpoint,
    checkpoints: Checkpoints,
    logs: Logs,
    display: TrainingProgress,
    checkpoint_seconds: float,
) -> None:
    config, state = experiment.config, start.state
    boundaries = set(experiment.schedule.boundaries)
    diverged: set[int] = set()

    def evaluate(step: int, train_task: int) -> None:
        results = experiment.evaluate(state, config.evaluation.episodes)
        logs.evaluation(step, train_task, results)
        for seed, value in zip(config.seed_list, results[0]["return"], strict=True):
            if np.isnan(value) and seed not in diverged:
                diverged.add(seed)
                display.say(
                    f"warning: seed {seed} has diverged: its weights are not finite at step {step:,}."
                )

    def log_task_end(chunk: Chunk) -> None:
        if not (log := jax.device_get(experiment.task_log(state))):
            return
        logs.training(chunk.step, chunk.task, log)
        for row, seed in enumerate(config.seed_list):
            if text := METHODS[config.method["name"]].narrate(
                {name: float(x[row]) for name, x in log.items()}
            ):
                display.say(f"Seed {seed}, after task {chunk.task}: {text}")

    checkpoints.prune(keep=boundaries)
    if start.step == 0:
        evaluate(0, UNTRAINED)
    due = time.monotonic() + checkpoint_seconds
    for count, chunk in enumerate(experiment.schedule.chunks(start.step)):
        task = experiment.stages[chunk.task][chunk.stage]
        if chunk.begins_task:
            state = experiment.begin_task(state, task)
        elif chunk.begins_stage:
            state = experiment.begin_stage(state, task)
        elif count == 0 and task.hosted:  # The episodes that were in progress ended with their process.
            state = experiment.restart_episodes(state, task)
        state, metrics = experiment.train_chunk(state, task, chunk.updates)
        logs.training(chunk.step, chunk.task, jax.device_get(metrics))
        if chunk.ends_task:
            state = experiment.end_task(state, task)
            log_task_end(chunk)
        if chunk.evaluates:
            evaluate(chunk.step, chunk.task)
        if chunk.ends_task or time.monotonic() >= due:
            began = time.monotonic()
            checkpoints.save(Checkpoint(chunk.step, state, logs.marks()))
            checkpoints.prune(keep=boundaries)
            # A large replay is slow to save, which must not take more than a tenth of the run.
            now = time.monotonic()
            due = now + (checkpoint_seconds and max(checkpoint_seconds, 9 * (now - began)))
        display.advance(chunk)
