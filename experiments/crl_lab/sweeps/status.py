"""How far each of a sweep's runs is."""

from contextlib import suppress
from typing import Literal, NamedTuple

from crl_lab.errors import CrlError
from crl_lab.paths import local_path
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.storage.finished_runs import UnfinishedError
from crl_lab.storage.loading import load_results
from crl_lab.storage.run_directory import OtherConfigurationError
from crl_lab.sweeps import slurm
from crl_lab.sweeps.plan import Run, Sweep

State = Literal["new", "queued", "running", "stopped", "finished", "diverged", "damaged"]


class RunStatus(NamedTuple):
    """How far one of a sweep's runs is.

    Attributes:
        run: The run.
        state: "new", "queued", "running", "stopped", "finished", "diverged" or "damaged".
        share: The share of its steps that its newest checkpoint has.
        job: The id of the Slurm job that last had it, if any.
        problem: Why a damaged run cannot be opened.
    """

    run: Run
    state: State
    share: float
    job: str
    problem: str = ""

    @property
    def done(self) -> bool:
        """Whether the run has reached its last step, even if it diverged."""
        return self.state in ("finished", "diverged")

    @property
    def needs_a_job(self) -> bool:
        """Whether the run has steps left, and no process or queued job is seeing to them."""
        return self.state in ("new", "stopped")


def sweep_status(sweep: Sweep) -> list[RunStatus]:
    """Find out how far each run of a sweep is, from its files and from Slurm's queue.

    Args:
        sweep: What `load_sweep` returned.

    Returns:
        A status for each run, in the order of `sweep.runs`.

    Raises:
        CrlError: If a run's folder holds a run with another configuration.
    """
    if (local_path(sweep.out) / "run.json").exists() or sweep.out.is_file():
        raise CrlError(f"{sweep.out} is a file or a single run. Choose another folder with --out.")
    jobs = slurm.last_jobs(sweep)
    # The queue comes first, or a job that ends in between would seem to have stopped.
    live = slurm.live_jobs() if jobs else {}
    return [_status(run, job := jobs.get(slurm.key_of(sweep, run), ""), job in live) for run in sweep.runs]


def _status(run: Run, job: str, queued: bool) -> RunStatus:
    try:
        run.directory.refuse_other_contents(run.config)
        return _progress(run, job, queued)
    except OtherConfigurationError:
        raise
    except CrlError as error:
        return RunStatus(run, "damaged", 0.0, job, str(error))


def _progress(run: Run, job: str, queued: bool) -> RunStatus:
    directory = run.directory
    in_use = directory.in_use  # First, or a run that finishes in between would seem to have stopped.
    if directory.summary.exists():
        with suppress(UnfinishedError):
            diverged = load_results(directory.path).diverged_seeds
            if directory.training.exists() and not directory.training.stat().st_size:
                raise CrlError(f"{directory.training} is empty. Restore it from a copy, or delete it.")
            return RunStatus(run, "diverged" if diverged else "finished", 1.0, job)
    step = Checkpoints(directory.checkpoints).newest_step()
    share = step and step / directory.read_record()["tasks"][-1]["last_step"]
    if in_use or queued:
        return RunStatus(run, "running" if in_use else "queued", share, job)
    return RunStatus(run, "stopped" if job or directory.record.exists() else "new", share, job)
