"""Training a run from its configuration to its summary."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from crl_lab.config.config import Config
from crl_lab.config.resolve import Source
from crl_lab.errors import CrlError
from crl_lab.messages import notify, silent
from crl_lab.paths import local_path
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.storage.loading import is_finished, load_results, write_summary
from crl_lab.storage.logs import write_references
from crl_lab.storage.results import Results
from crl_lab.storage.run_directory import RunDirectory, folder_name
from crl_lab.training.branch_point import (
    as_branched,
    branch_step,
    load_run_config,
    refuse_writing_into_source,
    with_branch_point,
)
from crl_lab.training.branching import Branch
from crl_lab.training.device_check import check_device
from crl_lab.training.experiment import Experiment
from crl_lab.training.hosting import hosting
from crl_lab.training.loop import Training, rows_of
from crl_lab.training.memory import check_memory, explaining_exhaustion
from crl_lab.training.references import evaluate_references
from crl_lab.training.resuming import OpenRun, open_run
from crl_lab.training.warm_start import starting_policy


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
    from_run: str | PathLike[str] | None = None,
    after_task: int | None = None,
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
        from_run: A run to go on from, with its whole state. Its tasks must be the first of this run's. Unless
            seeds are given, this run has all of that one's.
        after_task: The position of the last task to take from `from_run`. By default, its last finished one.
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
    config = load_run_config(
        source,
        from_run=from_run,
        after_task=after_task,
        method=method,
        learner=learner,
        scale=scale,
        seeds=seeds,
        first_seed=first_seed,
        overrides=overrides,
    )
    check_interval(checkpoint_seconds)
    directory = RunDirectory(default_directory(config) if out is None else Path(out))
    if config.branch:
        refuse_writing_into_source(config, directory.path)
        config = as_branched(config, directory) or with_branch_point(config)
    config = directory.continued(config)
    directory.refuse_other_contents(config)  # Before the pools, which can take minutes.
    say = notify if progress else silent
    experiment = Experiment(config, say, most_devices=config.seeds)
    check_memory(experiment)
    branch = check_start(experiment, Checkpoints(directory.checkpoints).newest_step())
    with hosting():
        if not is_finished(directory):
            experiment.check_environments()
            experiment.check_hooks()
        with open_run(directory, config, experiment, allow_changes, branch) as run:
            if directory.summary.exists():
                say(f"{directory.path} has already finished.")
            train_together(experiment, [run], checkpoint_seconds, progress, branch=branch)
            return load_results(directory.path)


def check_start(experiment: Experiment, step: int) -> Branch | None:
    """Refuse an export or a source that a run at `step` still needs and does not fit, before it has a folder.

    Returns:
        The start from its source, if it is a branch that has yet to take that over.
    """
    if step < branch_step(experiment.config):
        return Branch(experiment)
    if not step:
        starting_policy(experiment)
    return None


def check_interval(checkpoint_seconds: float) -> None:
    """Refuse a time between checkpoints that is negative or NaN."""
    if not checkpoint_seconds >= 0:
        raise CrlError(f"checkpoint_seconds is {checkpoint_seconds}: should be 0 or more")


def default_directory(config: Config) -> Path:
    """Return the directory of a run that was given none: runs/NAME-METHOD-SCALE, and -branch for one."""
    suffix = "-branch" if config.branch else ""
    return Path("runs", folder_name(f"{config.name[:60]}-{config.label}-{config.scale}{suffix}"))


def train_together(
    experiment: Experiment,
    runs: Sequence[OpenRun],
    checkpoint_seconds: float,
    progress: bool,
    rows: int = 0,
    branch: Branch | None = None,
) -> None:
    """Finish runs that share `experiment`'s program. Those at the same step train side by side.

    A batch is padded to `rows`, so that it can reuse the compilation of a larger batch.
    """
    by_step = defaultdict(list)
    for run in runs:
        by_step[run.step].append(run)
    by_step.pop(experiment.schedule.boundaries[-1], None)
    with explaining_exhaustion():
        for step, same_step in by_step.items():
            batch = experiment.with_runs([run.config for run in same_step], rows * (len(by_step) == 1))
            # A branch whose later checkpoints are all damaged takes over its source again.
            branch = branch or (check_start(experiment, 0) if experiment.config.branch and not step else None)
            Training(batch, same_step, checkpoint_seconds, progress, branch).finish()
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
    rows = dict(zip(by_seeds, rows_of(list(by_seeds.values())), strict=True))
    batch = experiment.with_runs(list(by_seeds.values()))
    results = evaluate_references(batch, experiment.config.evaluation.episodes, notify)
    for run in runs:
        run.lease.confirm()
        write_references(
            run.directory, run.config.seed_list, results, rows[tuple(run.config.seed_list)].start
        )
