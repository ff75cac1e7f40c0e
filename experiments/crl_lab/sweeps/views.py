"""What `crl sweep` prints."""

from collections import Counter
from collections.abc import Sequence

import jax
import psutil

from crl_lab.messages import notify
from crl_lab.report.tables import Table
from crl_lab.sweeps import slurm
from crl_lab.sweeps.execution import by_program
from crl_lab.sweeps.plan import Sweep
from crl_lab.sweeps.status import RunStatus
from crl_lab.training.experiment import Experiment
from crl_lab.training.memory import estimate, wave_rows


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def tally(sweep: Sweep, statuses: Sequence[RunStatus]) -> str:
    """Return a line that counts the sweep's runs in each state."""
    counts = Counter(status.state for status in statuses)
    return f"{sweep.out}: {', '.join(f'{count:,} {state}' for state, count in counts.items())}"


def status_table(sweep: Sweep, statuses: Sequence[RunStatus]) -> Table:
    """Return a table of each run's state and progress, and of its job if any run has one."""
    header = ["Run", "State", "Saved", "Program", "Job"][: 4 + any(status.job for status in statuses)]
    rows = [
        [slurm.key_of(sweep, run), state, f"{int(100 * share)}%", str(run.program + 1), job][: len(header)]
        for run, state, share, job, _ in statuses
    ]
    notes = [f"Each job's log is {slurm.log_of(sweep, 'JOB')}."] * ("Job" in header)
    notes += [status.problem for status in statuses if status.problem]
    return Table(tally(sweep, statuses), header, rows, notes)


def cost_table(sweep: Sweep, statuses: Sequence[RunStatus]) -> Table:
    """Return a table of what the remaining runs would take on this machine. Nothing is compiled."""
    programs, most = by_program(s.run for s in statuses if s.needs_a_job), sweep.options.runs_per_job
    base, rows = psutil.Process().memory_info().rss, []
    for runs in programs:
        experiment = Experiment(runs[0].config, notify, most_devices=min(most, len(runs)))
        size = wave_rows(experiment, len(runs), most, compiled=False)
        need = estimate(experiment, size)
        counts = len(runs), -(-len(runs) // most), -(-len(runs) // size), experiment.devices.count
        rows.append(
            [
                f"{runs[0].program + 1}: {runs[0].point.label} on {runs[0].point.name}",
                *(f"{count:,}" for count in (*counts, experiment.schedule.boundaries[-1])),
                *(f"{x / 1e9:,.2f} GB" for x in (base + need.host, need.device)),
            ]
        )
    header = ["Program", "Runs", "Jobs", "Waves", "Devices", "Steps a run", "Host memory", "On each device"]
    columns = len(header) - (jax.default_backend() == "cpu")
    notes = [
        "Memory is an estimate for one wave on this machine: the program, the state and its checkpoint. "
        "Compiling, intermediate results and hosted simulators take more."
    ]
    title = (
        f"Left to do: {_counted(sum(map(len, programs)), 'run')}, in {_counted(len(programs), 'compilation')}"
    )
    return Table(title, header[:columns], [row[:columns] for row in rows], notes)
