"""How far each of a sweep's runs is."""

import json
from typing import Literal, NamedTuple

from crl_lab.checkpoints import Checkpoints
from crl_lab.errors import CrlError
from crl_lab.sweeps import slurm
from crl_lab.sweeps.plan import Run, Sweep

State = Literal["new", "queued", "running", "stopped", "finished", "diverged"]


class RunStatus(NamedTuple):
    """`share` is of its steps, at its newest checkpoint. `job` is the Slurm job that last had it, if any."""

    run: Run
    state: State
    share: float
    job: str

    @property
    def done(self) -> bool:
        return self.state in ("finished", "diverged")

    @property
    def needs_a_job(self) -> bool:
        return self.state in ("new", "stopped")


def sweep_status(sweep: Sweep) -> list[RunStatus]:
    """One for each run of what `load_sweep` gave."""
    jobs = slurm.last_jobs(sweep)
    # The queue comes first, or a job that ends in between would seem to have stopped.
    live = slurm.live_jobs() if jobs else {}
    return [_status(run, job := jobs.get(slurm.key_of(sweep, run), ""), job in live) for run in sweep.runs]


def _status(run: Run, job: str, queued: bool) -> RunStatus:
    directory = run.directory
    in_use = not directory.summary.exists() and directory.in_use
    if directory.summary.exists():
        try:
            diverged = json.loads(directory.summary.read_bytes())["diverged_seeds"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise CrlError(f"{directory.summary} is damaged. Delete it, and it is written again.") from error
        return RunStatus(run, "diverged" if diverged else "finished", 1.0, job)
    step = max(Checkpoints(directory.checkpoints).steps(), default=0)
    share = step and step / directory.read_record()["tasks"][-1]["last_step"]
    if in_use or queued:
        return RunStatus(run, "running" if in_use else "queued", share, job)
    return RunStatus(run, "stopped" if job or directory.record.exists() else "new", share, job)
