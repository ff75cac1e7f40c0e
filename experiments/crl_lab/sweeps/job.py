"""What runs inside a Slurm job. It imports little at first, so that it is soon ready for signals."""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from crl_lab.errors import CrlError
from crl_lab.signals import Stopped, raising_stopped


class Job(NamedTuple):
    """`runs` has each one's directory and configuration. They share a program."""

    runs: Sequence[tuple[Path, dict[str, Any]]]
    plugins: Sequence[Path]
    checkpoint_seconds: float
    most_requeues: int


def run_job(job: Job) -> None:
    with raising_stopped():
        try:
            _train(job)
        except Stopped as stop:
            print(f"Stopped by {stop.signal.name}.", file=sys.stderr)
            _requeue(job.most_requeues)
            sys.exit(128 + stop.signal)
        except CrlError as error:
            sys.exit(f"error: {error}")


def _train(job: Job) -> None:
    from crl_lab.plugins import load_plugin
    from crl_lab.process import set_up_process
    from crl_lab.resolve import load_config
    from crl_lab.sweeps.plan import Run
    from crl_lab.sweeps.waves import train_in_waves

    set_up_process()
    for plugin in job.plugins:
        load_plugin(plugin)
    runs = [Run(path, load_config(config), config["first_seed"], 0) for path, config in job.runs]
    train_in_waves(runs, len(runs), job.checkpoint_seconds, progress=True)
    if unfinished := sum(not run.directory.summary.exists() for run in runs):
        raise CrlError(f"{unfinished} of this job's {len(runs)} runs did not finish.")


def _requeue(most_requeues: int) -> None:
    """Unless Slurm has already decided: a cancelled job also gets SIGTERM, and must stay cancelled."""
    array, number = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ["SLURM_JOB_ID"]
    job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else number
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= most_requeues:
        print("It has reached slurm.most_requeues. Submit the sweep again to go on.", file=sys.stderr)
        return
    with suppress(subprocess.CalledProcessError):  # Slurm's own message is in the log.
        if subprocess.check_output(["squeue", "-h", "-o", "%T", "-j", job], text=True).strip() == "RUNNING":
            print("Requeueing.", file=sys.stderr)
            subprocess.check_call(["scontrol", "requeue", job])
