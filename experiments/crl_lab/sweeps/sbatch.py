"""What sbatch is given for a sweep's jobs: its arguments, its environment and the script."""

import os
import shlex
import sys
from pathlib import Path

from crl_lab.resources import THREAD_LIMITS
from crl_lab.storage.run_directory import folder_name
from crl_lab.sweeps.options import SlurmOptions, SweepOptions
from crl_lab.sweeps.submission import Submission

# The beginnings of the variables that would change what a sweep file always decides, or how its jobs work.
_ALWAYS_DECIDED = (
    *("SBATCH_TIMELIMIT", "SBATCH_GRES", "SBATCH_GPUS", "SBATCH_CPUS_PER_", "SBATCH_JOB_NAME"),
    *("SBATCH_ARRAY_INX", "SBATCH_SIGNAL", "SBATCH_NO_REQUEUE", "SBATCH_WAIT", "SBATCH_EXPORT"),
    *("SBATCH_GET_USER_ENV", "SBATCH_OUTPUT", "SBATCH_ERROR", "SBATCH_OPEN_MODE"),
    # The job's srun would read these.
    *("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NNODES", "SLURM_CPUS_PER_", "SLURM_MEM_PER_", "SLURM_GPUS"),
    *("SLURM_GRES", "SLURM_TIMELIMIT", "SLURM_SIGNAL", "SLURM_STDERRMODE", "SLURM_EXPORT_ENV"),
    *("SRUN_CPUS_PER_TASK", "SRUN_EXPORT_ENV", "SRUN_ERROR"),
)
_OPTIONAL = ("partition", "account", "qos", "constraint", "wckey")
# Within a job, all other SLURM_ variables describe that job, and new ones must not inherit them.
_NOT_OF_A_JOB = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")


def log_file(folder: Path, job: str) -> Path:
    """Return the path of a job's log."""
    return folder / f"{job}_0_log.out"


def command(sweep: SweepOptions, submission: Submission, jobs: int) -> list[str]:
    """Return the command that submits `jobs` jobs. Unlike #SBATCH lines, arguments outrank all variables."""
    options = sweep.slurm
    values = {name: getattr(options, name) for name in _OPTIONAL} | {
        "job-name": folder_name(sweep.name),
        "array": f"0-{jobs - 1}%{min(jobs, options.most_jobs)}" if jobs > 1 else None,
        "time": options.time,
        "nodes": 1,
        "ntasks-per-node": 1,
        "cpus-per-task": options.cpus,
        "gres": f"gpu:{options.gpus}" if options.gpu_count else None,
        "mem": options.memory and f"{options.memory}M",
        "signal": f"USR2@{options.warning_seconds}",
        "export": "ALL",
    }
    given = [f"--{name}={value}" for name, value in values.items() if value is not None]
    return ["sbatch", "--parsable", "--requeue", *given, *_logging(submission, jobs), str(submission.script)]


def script(sweep: SweepOptions, submission: Submission, jobs: int) -> str:
    """Return the shell script that each of the submission's jobs runs."""
    cpus = sweep.slurm.cpus
    # Some releases of srun do not inherit the number of CPUs from sbatch.
    srun = ["srun", "--unbuffered", "--ntasks=1", f"--cpus-per-task={cpus}", *_logging(submission, jobs)]
    python = [sys.executable, "-uP", "-m", "crl_lab.sweeps.job", str(submission.folder), submission.name]
    lines = [
        "#!/bin/bash",
        f"# Submitted with: {shlex.join(command(sweep, submission, jobs))}",
        "unset SLURM_CLUSTERS SBATCH_CLUSTERS  # A job talks to the cluster that it runs on.",
        *(f"export {variable}={cpus}" for variable in THREAD_LIMITS),
        shlex.join([*srun, *python]),
    ]
    return "\n".join(lines) + "\n"


def environment(options: SlurmOptions) -> tuple[dict[str, str], list[str]]:
    """Return the variables for sbatch and its jobs, and the names of the user's that the sweep overrules.

    A variable such as SBATCH_ACCOUNT still holds where the sweep file leaves the choice to the cluster.
    """
    inherited = dict(os.environ)
    if "SLURM_JOB_ID" in inherited:
        inherited = {
            name: value
            for name, value in inherited.items()
            if name.startswith(_NOT_OF_A_JOB) or not name.startswith(("SLURM_", "SLURMD_", "SRUN_"))
        }
    decided = [*_ALWAYS_DECIDED, *(f"SBATCH_{name.upper()}" for name in _OPTIONAL if getattr(options, name))]
    decided += ["SBATCH_MEM_PER_"] * bool(options.memory)
    overruled = {name for name in inherited if name.startswith(tuple(decided))} - {"SBATCH_GRES_FLAGS"}
    if not options.gpu_count and "gpu" not in inherited.get("SBATCH_GRES", ""):
        overruled.discard("SBATCH_GRES")  # It asks for something else, such as scratch space.
    return {name: value for name, value in inherited.items() if name not in overruled}, sorted(overruled)


def _logging(submission: Submission, jobs: int) -> list[str]:
    return [f"--output={log_file(submission.folder, '%A_%a' if jobs > 1 else '%j')}", "--open-mode=append"]
