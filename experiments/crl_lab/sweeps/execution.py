"""Running what is left of a sweep."""

import time
from collections import defaultdict
from collections.abc import Iterable
from os import PathLike

from crl_lab.config.catalogue import choose
from crl_lab.errors import CrlError
from crl_lab.messages import notify, silent
from crl_lab.paths import local_path
from crl_lab.sweeps import slurm
from crl_lab.sweeps.changes import check_changes
from crl_lab.sweeps.plan import Run, Sweep, SweepSource, load_sweep
from crl_lab.sweeps.status import RunStatus, sweep_status
from crl_lab.sweeps.waves import train_in_waves
from crl_lab.training.device_check import check_device, check_platforms
from crl_lab.training.driver import check_interval

EXECUTORS = ("local", "slurm")
_SECONDS_BETWEEN_POLLS = 10


def sweep(
    source: SweepSource | Sweep,
    out: str | PathLike[str] | None = None,
    *,
    executor: str = "local",
    wait: bool = False,
    checkpoint_seconds: float = 30.0,
    progress: bool = True,
    allow_changes: bool = False,
) -> list[RunStatus]:
    """Train the runs of a sweep that are neither finished nor in another job's hands.

    One job's failure does not stop the others. It is raised at the end.

    Args:
        source: A sweep file or a mapping with its keys, or what `load_sweep` made of one.
        out: The sweep's folder. By default, runs/NAME-SCALE.
        executor: "local" trains in this process. "slurm" submits jobs.
        wait: Whether to stay until Slurm's jobs have ended.
        checkpoint_seconds: The least time between checkpoints within a task.
        progress: Whether to show progress on standard error.
        allow_changes: Whether to resume runs and add seeds although code or data that they depend on changed.

    Returns:
        The status of each of the sweep's runs afterwards.
    """
    if isinstance(source, Sweep) and out is not None:
        raise CrlError("a loaded sweep already has its folder. Give out to load_sweep.")
    say, executor = notify if progress else silent, choose("executor", executor, EXECUTORS)
    if executor == "local":
        check_device()
    else:
        check_platforms()
    if isinstance(source, str | PathLike):
        local_path(source)
    plan = source if isinstance(source, Sweep) else load_sweep(source, out)
    check_interval(checkpoint_seconds)
    if executor == "slurm":
        slurm.check_can_submit(plan)
    statuses = sweep_status(plan)
    check_changes(statuses, allow_changes, local=executor == "local")
    programs = by_program(status.run for status in statuses if status.needs_a_job)
    most = plan.options.runs_per_job
    if executor == "local":
        for number, runs in enumerate(programs, start=1):
            say(f"Program {number} of {len(programs)}, for {len(runs):,} of the {len(plan.runs):,} runs.")
            train_in_waves(runs, most, checkpoint_seconds, progress)
    elif programs:
        jobs = [runs[first : first + most] for runs in programs for first in range(0, len(runs), most)]
        ids = slurm.submit(plan, jobs, checkpoint_seconds)
        say(f"Submitted {' to '.join(dict.fromkeys([ids[0], ids[-1]]))}. Logs: {slurm.folder_of(plan)}")
    while wait and (jobs_of := slurm.last_jobs(plan)) and slurm.live_jobs().keys() & jobs_of.values():
        time.sleep(_SECONDS_BETWEEN_POLLS)
    statuses = sweep_status(plan)
    if damaged := [status.problem for status in statuses if status.problem]:
        raise CrlError(f"{len(damaged):,} of {len(statuses):,} runs cannot be opened. {damaged[0]}")
    if failed := [status for status in statuses if status.needs_a_job]:
        where = slurm.log_of(plan, failed[0].job) if executor == "slurm" else "the errors above"
        raise CrlError(
            f"{len(failed):,} of {len(statuses):,} runs did not finish, such as {failed[0].run.path}. "
            f"See {where}, and run the sweep again to go on."
        )
    return statuses


def by_program(runs: Iterable[Run]) -> list[list[Run]]:
    """Group runs by the compiled program that they share."""
    programs = defaultdict(list)
    for run in runs:
        programs[run.program].append(run)
    return list(programs.values())
