"""Submitting a sweep's jobs to Slurm, and asking after them."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from crl_lab.allowance import THREAD_LIMITS
from crl_lab.errors import CrlError, writing_to
from crl_lab.plugins import loaded_plugins
from crl_lab.run_directory import check_format, folder_name, write_json
from crl_lab.sweeps.job import Job, run_job
from crl_lab.sweeps.plan import Run, Sweep

# Slurm's default limit.
_LARGEST_ARRAY = 1000


def folder_of(sweep: Sweep) -> Path:
    """Where the jobs' scripts and logs are."""
    return sweep.out / "slurm"


def log_of(sweep: Sweep, job: str) -> Path:
    return folder_of(sweep) / f"{job}_0_log.out"


def check_can_submit(sweep: Sweep) -> None:
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise CrlError("Slurm's sbatch is not on the PATH. Run this on a cluster, or use --executor local.")
    if not (path := str(sweep.out.absolute())).isprintable() or {"%", "\\"} & set(path):
        raise CrlError(f"Slurm cannot log to {path!r}. Choose an --out without %, \\ or line breaks.")


def submit(sweep: Sweep, jobs: Sequence[Sequence[Run]], checkpoint_seconds: float) -> list[str]:
    """As job arrays. Gives the jobs' ids."""
    executor, options = submitit.SlurmExecutor(folder_of(sweep)), sweep.options.slurm
    executor.update_parameters(**_parameters(sweep))
    submitted, ids = last_jobs(sweep), []
    for first in range(0, len(jobs), _LARGEST_ARRAY):
        array = jobs[first : first + _LARGEST_ARRAY]
        work = [
            Job(
                [(run.path.absolute(), run.config.to_dict()) for run in runs],
                loaded_plugins(),
                checkpoint_seconds,
                options.most_requeues,
            )
            for runs in array
        ]
        with writing_to(sweep.out), _outside_any_job():
            try:
                handles = executor.map_array(run_job, work)
            except FailedJobError as error:
                raise CrlError(
                    f"Slurm refused the jobs:\n{str(error).strip()}\nCheck the sweep's slurm section."
                ) from None
            for handle, runs in zip(handles, array, strict=True):
                submitted |= dict.fromkeys((key_of(sweep, run) for run in runs), handle.job_id)
                ids.append(handle.job_id)
            write_json(_record(sweep), {"jobs": submitted})
    return ids


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """New jobs would inherit the allowance and the ids of a job that submits them."""
    users_own = {name: x for name, x in os.environ.items() if name.startswith(("SLURM_CONF", "SBATCH_"))}
    with submitit.helpers.clean_env() if "SLURM_JOB_ID" in os.environ else nullcontext():
        os.environ.update(users_own)
        yield


def _parameters(sweep: Sweep) -> dict[str, Any]:
    options = sweep.options.slurm
    return options.model_dump(include={"partition", "account", "qos", "constraint", "time"}) | {
        "job_name": folder_name(sweep.options.name),
        "ntasks_per_node": 1,
        "cpus_per_task": options.cpus,
        "gres": None if options.gpus == "0" else f"gpu:{options.gpus}",
        "mem": options.memory and f"{options.memory}M",
        "signal_delay_s": options.warning_seconds,
        "array_parallelism": options.most_jobs,
        "stderr_to_stdout": True,
        # In the script, because submitit imports NumPy before any of our code.
        "setup": [f"export {variable}={options.cpus}" for variable in THREAD_LIMITS],
        # Some releases of srun do not inherit this from sbatch.
        "srun_args": [f"--cpus-per-task={options.cpus}"],
        "additional_parameters": {"requeue": True},
    }


def key_of(sweep: Sweep, run: Run) -> str:
    return run.path.relative_to(sweep.out).as_posix()


def last_jobs(sweep: Sweep) -> dict[str, str]:
    """For each run's `key_of`, the job that it was last given to."""
    if not (path := _record(sweep)).exists():
        return {}
    try:
        record = json.loads(path.read_bytes())
        check_format(record["format_version"], path)
        return dict(record["jobs"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CrlError(
            f"{path} is damaged. When none of its jobs is left in the queue, delete it."
        ) from error


def live_jobs() -> dict[str, str]:
    """The state of each of this user's jobs that is in the queue. Without Slurm, there are none."""
    if not shutil.which("squeue"):
        return {}
    done = subprocess.run(["squeue", "--me", "--array", "-h", "-o", "%i %T"], capture_output=True, text=True)
    if done.returncode:
        raise CrlError(f"squeue cannot say which jobs are still queued:\n{done.stderr.strip()}\nTry again.")
    return dict(line.split() for line in done.stdout.splitlines())


def _record(sweep: Sweep) -> Path:
    return folder_of(sweep) / "jobs.json"
