"""Taking hold of a run directory, and finding where its training goes on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from crl_lab.checkpoints import Checkpoints, Marks
from crl_lab.config import Config
from crl_lab.errors import CrlError
from crl_lab.experiment import Experiment
from crl_lab.logs import EMPTY_LOGS, Logs
from crl_lab.pools import scenario_folder
from crl_lab.progress import notify
from crl_lab.provenance import describe_machine, describe_run
from crl_lab.run_directory import RunDirectory, write_json


class OpenRun(NamedTuple):
    """A run that this process holds, and that goes on after `step`."""

    directory: RunDirectory
    config: Config
    step: int
    logs: Logs

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.directory.checkpoints)


@contextmanager
def open_run(directory: RunDirectory, config: Config, experiment: Experiment) -> Iterator[OpenRun]:
    """A run that is refused stays as it was."""
    with directory.claim(config):
        checkpoints, last_step = Checkpoints(directory.checkpoints), experiment.schedule.boundaries[-1]
        if steps := checkpoints.steps():
            step, marks = _newest_usable(directory, experiment)
        # The first checkpoint is saved before any log, so these results cannot come from a killed start.
        elif directory.evaluations.exists():
            raise CrlError(
                f"{directory.path} has results but no checkpoint to resume from. "
                "Choose another folder with --out."
            )
        else:
            step, marks = 0, EMPTY_LOGS
            write_json(directory.record, describe_run(experiment, config))
        logs = Logs(directory, config.seed_list, step, marks)
        for damaged in steps[steps.index(step) + 1 :] if steps else ():
            checkpoints.set_aside(damaged, directory.evaluations, directory.training, directory.summary)
        if step < last_step:
            directory.summary.unlink(missing_ok=True)
            checkpoints.prune(keep=experiment.schedule.boundaries)
            _note_start(directory, config, step)
        yield OpenRun(directory, config, step, logs)


def _newest_usable(directory: RunDirectory, experiment: Experiment) -> tuple[int, Marks]:
    checkpoints, last_step = Checkpoints(directory.checkpoints), experiment.schedule.boundaries[-1]
    step, marks = checkpoints.newest_sound(notify)
    if directory.summary.exists() and last_step not in checkpoints.steps():
        raise CrlError(
            f"{directory.path} has finished, but its last checkpoint is gone. To train again from step "
            f"{step}, which replaces the results after it, delete {directory.summary}."
        )
    unfinished = step < last_step or not directory.summary.exists()
    if unfinished and directory.read_record().get("scenario_digests", {}) != experiment.scenario_digests:
        raise CrlError(
            f"{directory.path} began on other scenarios than those in {scenario_folder()}, so it cannot go "
            "on. Copy that folder from where the run began, or choose another --out."
        )
    return step, marks


def _note_start(directory: RunDirectory, config: Config, step: int) -> None:
    if not directory.config.exists():
        directory.write_config(config)
    if directory.evaluations.exists():
        record = directory.read_record()
        resumed = [*record["resumed"], {"step": step, **describe_machine()}]
        write_json(directory.record, record | {"resumed": resumed})
