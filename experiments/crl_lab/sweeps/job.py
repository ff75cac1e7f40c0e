"""What runs inside a Slurm job. It imports little at first, so that it is soon ready for signals."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from crl_lab import sweeps
from crl_lab.errors import CrlError
from crl_lab.signals import Stopped, raising_stopped
from crl_lab.sweeps.slurm_commands import SlurmError, retrying, scontrol, squeue
from crl_lab.sweeps.submission import Submission


class Job(NamedTuple):
    """The work of one Slurm job.

    `runs` has each run's directory and configuration, and they share a program.
    """

    runs: Sequence[tuple[Path, dict[str, Any]]]
    plugins: Sequence[Path]
    checkpoint_seconds: float
    most_requeues: int
    gpus: int = 0


def main(folder: str, name: str) -> None:
    """Run this job's part of the submission of that name."""
    submission = Submission(Path(folder), name)
    job_id = os.environ.get("SLURM_ARRAY_JOB_ID") or os.environ["SLURM_JOB_ID"]
    if submission.confirm(job_id):
        run_job(submission.read(job_id)[int(os.environ.get("SLURM_ARRAY_TASK_ID", 0))])
    else:
        sys.exit(f"Nothing to do: {folder} has no work for this job. Its runs may have been submitted again.")


def run_job(job: Job) -> None:
    """Train a job's runs. If a signal stops them, ask Slurm to run the job again."""
    with raising_stopped():
        try:
            sweeps.job_training.train_runs(job.runs, job.plugins, job.checkpoint_seconds, job.gpus)
        except Stopped as stop:
            print(f"Stopped by {stop.signal.name}.", file=sys.stderr)
            _requeue(job.most_requeues)
            sys.exit(128 + stop.signal)
        except CrlError as error:
            sys.exit(f"error: {error}")


def _requeue(most_requeues: int) -> None:
    """Requeue this job, unless Slurm has already decided: a cancelled job also gets SIGTERM."""
    array, number = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ["SLURM_JOB_ID"]
    job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else number
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= most_requeues:
        print("It has reached slurm.most_requeues. Submit the sweep again to go on.", file=sys.stderr)
        return

    # Each attempt asks again, because a request that timed out may have been carried out.
    def attempt() -> None:
        if [line.strip() for line in squeue("-o", "%T", "-j", job)] == ["RUNNING"]:
            print("Requeueing.", file=sys.stderr)
            scontrol("requeue", job)

    try:
        retrying(attempt)
    except SlurmError as error:
        print(f"It could not be requeued: {error}\nSubmit the sweep again to go on.", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
