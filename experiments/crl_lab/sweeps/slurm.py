"""Submitting a sweep's jobs to Slurm, and asking after them."""

import json
import re
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from crl_lab.config.plugins import loaded_plugins
from crl_lab.errors import CrlError, writing_to
from crl_lab.messages import notify
from crl_lab.storage.run_directory import check_format, write_json
from crl_lab.sweeps import sbatch, slurm_commands
from crl_lab.sweeps.job import Job
from crl_lab.sweeps.plan import Run, Sweep
from crl_lab.sweeps.slurm_commands import NoAnswerError, SlurmError
from crl_lab.sweeps.submission import PREFIX, Submission

# Slurm's default limit.
_LARGEST_ARRAY = 1000
# How often to look again for jobs whose sbatch got no answer.
_FURTHER_LOOKS = 3


def folder_of(sweep: Sweep) -> Path:
    """Return the folder of the jobs' scripts and logs."""
    return sweep.out / "slurm"


def log_of(sweep: Sweep, job: str) -> Path:
    """Return the path of the log of one of the sweep's jobs."""
    return sbatch.log_file(folder_of(sweep), job)


def check_can_submit(sweep: Sweep) -> None:
    """Raise a `CrlError` if Slurm's commands are missing, or if Slurm cannot log to the sweep's folder."""
    for name in ("sbatch", "srun", "squeue"):
        if not shutil.which(name):
            raise CrlError(
                f"Slurm's {name} is not on the PATH. Run this on a cluster, or use --executor local."
            )
    if not (path := str(sweep.out.absolute())).isprintable() or {"%", "\\"} & set(path):
        raise CrlError(f"Slurm cannot log to {path!r}. Choose an --out without %, \\ or line breaks.")


def submit(sweep: Sweep, jobs: Sequence[Sequence[Run]], checkpoint_seconds: float) -> list[str]:
    """Submit one job for each list of runs, in job arrays, and return the jobs' ids."""
    options, ids = sweep.options.slurm, []
    environment, overruled = sbatch.environment(options)
    if overruled:
        notify(f"warning: ignoring {', '.join(overruled)}, because the sweep decides what its jobs ask for.")
    for first in range(0, len(jobs), _LARGEST_ARRAY):
        array = jobs[first : first + _LARGEST_ARRAY]
        work = [
            Job(
                [(run.path.absolute(), run.config.to_dict()) for run in runs],
                loaded_plugins(),
                checkpoint_seconds,
                options.most_requeues,
                options.gpu_count,
            )
            for runs in array
        ]
        with writing_to(sweep.out):
            ids += _submit_array(
                sweep, [[key_of(sweep, run) for run in runs] for runs in array], work, environment
            )
    return ids


def _submit_array(
    sweep: Sweep, keys: list[list[str]], work: list[Job], environment: dict[str, str]
) -> list[str]:
    """Submit `work`, whose jobs have the runs of `keys`, with one call of sbatch."""
    earlier = _take_over(sweep, [key for of_job in keys for key in of_job])
    submission = Submission.create(folder_of(sweep), work)
    submission.script.write_text(sbatch.script(sweep.options, submission, len(work)), encoding="utf-8")

    def record(name: str) -> list[str]:
        ids = [f"{name}_{index}" for index in range(len(work))] if len(work) > 1 else [name]
        given = {key: job for job, of_job in zip(ids, keys, strict=True) for key in of_job}
        write_json(_record(sweep), {"jobs": earlier | given})
        return ids

    # The submission's name stands in for the id, so that the jobs can be found whatever happens next.
    record(submission.name)
    try:
        job_id = _job_id(
            slurm_commands.run_command(sbatch.command(sweep.options, submission, len(work)), environment)
        )
    except NoAnswerError as error:
        job_id = _look_for(submission, error)
    except SlurmError as error:
        submission.withdraw()
        if not submission.job_id:
            write_json(_record(sweep), {"jobs": earlier})
        raise CrlError(f"Slurm refused the jobs:\n{error}\nCheck the sweep's slurm section.") from None
    if not submission.confirm(job_id):
        raise CrlError(
            f"another command has submitted these runs meanwhile, so job {job_id} will do nothing."
        )
    return record(job_id)


def _take_over(sweep: Sweep, keys: Sequence[str]) -> dict[str, str]:
    """Make sure that no earlier job can still train these runs, and return what the record should keep."""
    recorded, known = _recorded_jobs(sweep), last_jobs(sweep)
    for name in {recorded[key].partition("_")[0] for key in keys if key in recorded and key not in known}:
        Submission(folder_of(sweep), name).withdraw()
    known = last_jobs(sweep)  # A job may have started just before the withdrawal.
    if (earlier := {known[key] for key in keys if key in known}) and (live := earlier & live_jobs().keys()):
        raise CrlError(f"job {min(live)} has just been queued for some of these runs. Run the sweep again.")
    return _recorded_jobs(sweep) | known


def _job_id(output: str) -> str:
    """Find the id in what sbatch printed, to which a cluster's own wrapper may have added."""
    if not (
        match := re.search(r"^(?:Submitted batch job )?(\d+)(?:;.*| on cluster .*)?$", output, re.MULTILINE)
    ):
        raise NoAnswerError(f"sbatch printed no job id, but {output.strip()!r}")
    return match[1]


def _look_for(submission: Submission, error: NoAnswerError) -> str:
    """Return the id of jobs that Slurm took although sbatch did not hear so."""
    notify(f"warning: {error}\nLooking for the jobs in the queue.")
    for pause in slurm_commands.PAUSES[:_FURTHER_LOOKS]:
        time.sleep(pause)
        if job_id := _id_of(submission):
            return job_id
    raise CrlError(
        f"Slurm did not answer:\n{error}\nThe jobs are not in the queue, but may still appear. "
        "Run the sweep again: it keeps them if they have, and otherwise replaces them."
    )


def _id_of(submission: Submission) -> str | None:
    """Return the id of a submission's job or array, if Slurm is known to have taken it."""
    if submission.is_unconfirmed and shutil.which("squeue"):
        for line in _own_jobs("%F %o"):
            if submission.script.name in line:
                return line.split()[0]
    return submission.job_id


def key_of(sweep: Sweep, run: Run) -> str:
    """Return the name of a run in the record of jobs, which is its path within the sweep's folder."""
    return run.path.relative_to(sweep.out).as_posix()


def last_jobs(sweep: Sweep) -> dict[str, str]:
    """Return, for each run's `key_of`, the job that it was last given to."""
    recorded = {key: job.partition("_") for key, job in _recorded_jobs(sweep).items()}
    ids = {
        name: _id_of(Submission(folder_of(sweep), name)) if name.startswith(PREFIX) else name
        for name in {name for name, _, _ in recorded.values()}
    }
    return {key: f"{ids[name]}{mark}{index}" for key, (name, mark, index) in recorded.items() if ids[name]}


def _recorded_jobs(sweep: Sweep) -> dict[str, str]:
    """Return each run's last job as recorded, with a submission's name where sbatch gave no id."""
    if not (path := _record(sweep)).exists():
        return {}
    try:
        record = json.loads(path.read_bytes())
        check_format(record["format_version"], path)
        return {key: str(job) for key, job in dict(record["jobs"]).items()}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CrlError(
            f"{path} is damaged. When none of its jobs is left in the queue, delete it."
        ) from error


def live_jobs() -> dict[str, str]:
    """Return the state of each of this user's jobs that is in the queue. Without Slurm, there are none."""
    if not shutil.which("squeue"):
        return {}
    # With several clusters, squeue also prints their names.
    return {
        words[0]: words[1] for words in map(str.split, _own_jobs("%i %T")) if words and words[0][0].isdigit()
    }


def _own_jobs(columns: str) -> list[str]:
    try:
        return slurm_commands.retrying(lambda: slurm_commands.squeue("--me", "--array", "-o", columns))
    except SlurmError as error:
        raise CrlError(
            f"squeue cannot say which jobs are still queued:\n{error}\n"
            "Jobs that were submitted go on. Run this again when Slurm answers."
        ) from None


def _record(sweep: Sweep) -> Path:
    return folder_of(sweep) / "jobs.json"
