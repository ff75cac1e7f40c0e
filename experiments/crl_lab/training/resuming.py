"""Taking hold of a run directory, and finding where its training goes on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from crl_lab.config.config import Config
from crl_lab.errors import CrlError
from crl_lab.messages import notify
from crl_lab.storage.changes import find_changes, in_words, software_changes
from crl_lab.storage.checkpoints import Checkpoints, Marks
from crl_lab.storage.loading import is_finished
from crl_lab.storage.locks import Lease
from crl_lab.storage.logs import EMPTY_LOGS, Logs
from crl_lab.storage.run_directory import RunDirectory
from crl_lab.training.allowed_changes import blocking_changes, record_changes, refuse_changes
from crl_lab.training.branch_point import branch_step
from crl_lab.training.branching import Branch
from crl_lab.training.dependencies import describe_dependencies
from crl_lab.training.experiment import Experiment
from crl_lab.training.provenance import describe_machine, describe_run


class OpenRun(NamedTuple):
    """A run that this process holds, and that goes on after `step`."""

    directory: RunDirectory
    config: Config
    step: int
    logs: Logs
    lease: Lease

    @property
    def checkpoints(self) -> Checkpoints:
        """The run's checkpoints."""
        return Checkpoints(self.directory.checkpoints)


@contextmanager
def open_run(
    directory: RunDirectory,
    config: Config,
    experiment: Experiment,
    allow_changes: bool = False,
    branch: Branch | None = None,
) -> Iterator[OpenRun]:
    """Hold the folder, and make it ready for training. A run that is refused stays as it was."""
    with directory.claim(config) as lease:
        checkpoints, last_step = Checkpoints(directory.checkpoints), experiment.schedule.boundaries[-1]
        steps, (step, marks) = checkpoints.steps(), _newest_usable(directory, experiment)
        finished = step == last_step and is_finished(directory)
        # Until a branch has all of its source's history, it can only begin again.
        restarts = bool(steps) and step < branch_step(config)
        logs = Logs(directory, config.seed_list, *((0, EMPTY_LOGS) if restarts else (step, marks)))
        if not finished:
            now = _dependencies_now(config, experiment)
            if steps and not allow_changes:
                refuse_changes(directory, blocking_changes(directory.read_record(), now, step))
            for damaged in (later for later in steps if later > step):
                checkpoints.set_aside(damaged, directory.evaluations, directory.training, directory.summary)
            directory.summary.unlink(missing_ok=True)
            if restarts:
                branch, step = branch or Branch(experiment), _start_anew(directory)
            _record_start(
                directory,
                config,
                experiment,
                now | ({"branch": branch.description} if branch and not step else {}),
                step,
            )
            checkpoints.prune(keep=experiment.schedule.boundaries)
            if step < last_step and directory.evaluations.exists():
                _note_resumption(directory, step)
        yield OpenRun(directory, config, step, logs, lease)


def accept_changes(directory: RunDirectory, config: Config, experiment: Experiment) -> None:
    """Record that an unfinished run may go on with the present code and data, for a job that resumes it."""
    with directory.claim(config):
        step, _ = _newest_usable(directory, experiment)
        _record_start(directory, config, experiment, _dependencies_now(config, experiment), step)


def _newest_usable(directory: RunDirectory, experiment: Experiment) -> tuple[int, Marks]:
    checkpoints, last_step = Checkpoints(directory.checkpoints), experiment.schedule.boundaries[-1]
    if not checkpoints.steps():
        # The first checkpoint is saved before any log, so these results cannot come from a killed start.
        if directory.evaluations.exists():
            raise CrlError(
                f"{directory.path} has results but no checkpoint to resume from. "
                "Choose another folder with --out."
            )
        return 0, EMPTY_LOGS
    step, marks = checkpoints.newest_intact(notify)
    if directory.summary.exists() and last_step not in checkpoints.steps():
        raise CrlError(
            f"{directory.path} has finished, but its last checkpoint is gone. To train again from step "
            f"{step}, which replaces the results after it, delete {directory.summary}."
        )
    return step, marks


def _dependencies_now(config: Config, experiment: Experiment) -> dict[str, Any]:
    return describe_dependencies(config) | {"scenario_digests": experiment.scenario_digests}


def _record_start(
    directory: RunDirectory, config: Config, experiment: Experiment, now: dict[str, Any], step: int
) -> None:
    """Bring run.json and config.yaml up to date for training that goes on after `step`."""
    checkpoints = Checkpoints(directory.checkpoints)
    earlier = directory.read_record() if directory.record.exists() else {}
    if checkpoints.steps() == [0] and (changes := find_changes(earlier, now)):
        notify(
            f"{directory.path} had saved no training before a change in {in_words(changes)}. It starts anew."
        )
        _start_anew(directory)
    if not checkpoints.steps():
        # A run keeps the defaults of the format that it began in.
        origin = {key: earlier[key] for key in earlier.keys() & {"began_in_format", "given_changes"}}
        directory.write_record(describe_run(experiment, config) | now | origin)
    elif step < experiment.schedule.boundaries[-1] or find_changes(earlier, now):
        record_changes(directory, now, step)


def _start_anew(directory: RunDirectory) -> int:
    """Remove a run's logs and checkpoints, and return the step that it is then at."""
    # The logs go first, because logs without a checkpoint are refused.
    directory.evaluations.unlink(missing_ok=True)
    directory.training.unlink(missing_ok=True)
    for step in (checkpoints := Checkpoints(directory.checkpoints)).steps():
        checkpoints.discard(step)
    checkpoints.prune(keep=())
    return 0


def _note_resumption(directory: RunDirectory, step: int) -> None:
    record, machine = directory.read_record(), describe_machine()
    if changes := software_changes([record, *record["resumed"]][-1], machine):
        notify(f"{directory.path} goes on after a change in {in_words(changes)}.")
    directory.write_record(record | {"resumed": [*record["resumed"], {"step": step, **machine}]})
