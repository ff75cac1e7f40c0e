"""Keeping a sweep from training some seeds of a point on other code or data than the rest."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from crl_lab.errors import CrlError
from crl_lab.messages import notify
from crl_lab.storage.changes import EXPORT, FLAG, find_changes, in_words
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.storage.run_directory import RunDirectory
from crl_lab.sweeps.plan import Run
from crl_lab.sweeps.status import RunStatus
from crl_lab.training.allowed_changes import blocking_changes
from crl_lab.training.dependencies import describe_dependencies
from crl_lab.training.experiment import Experiment
from crl_lab.training.resuming import accept_changes


def check_changes(statuses: Sequence[RunStatus], allow_changes: bool, local: bool) -> None:
    """Refuse to go on with a point whose earlier seeds depended on something that has changed since.

    With `allow_changes`, the change is recorded now in each run that is to be resumed, so that the job which
    resumes it needs no flag, and still refuses any later change.

    Args:
        statuses: The status of each of the sweep's runs.
        allow_changes: Whether to go on regardless.
        local: Whether this machine trains. If not, it leaves the pools of scenarios for the jobs to check.
    """
    points = defaultdict(list)
    for status in statuses:
        points[status.run.path.parent].append(status)
    experiments: dict[int, Experiment] = {}

    def experiment_of(run: Run) -> Experiment:
        if run.program not in experiments:
            experiments.clear()  # Each holds its pools.
            experiments[run.program] = Experiment(run.config, notify)
        return experiments[run.program]

    for folder, seeds in points.items():
        left = [status.run for status in seeds if status.needs_a_job]
        if not (left and (begun := _records_in(folder))):
            continue
        now = describe_dependencies(left[0].config)
        if (local or allow_changes) and _use_pools(begun):
            now["scenario_digests"] = experiment_of(left[0]).scenario_digests
        steps = {run.path: Checkpoints(run.directory.checkpoints).newest_step() for run in left}
        starts_anew = not all(steps.values())
        changes = {}
        for path, record in begun.items():
            found = blocking_changes(record, now, 0) if steps.get(path) == 0 else find_changes(record, now)
            if found := [name for name in found if starts_anew or name != EXPORT]:
                changes[path] = found
        if not changes:
            continue
        named = in_words(name for found in changes.values() for name in found)
        if not allow_changes:
            raise CrlError(
                f"since {next(iter(changes))} began, there was a change in {named}, so the seeds in {folder} "
                f"would not be of one experiment. Undo the change, or choose another --out. "
                f"To go on regardless, add {FLAG}."
            )
        notify(f"warning: the seeds in {folder} go on across a change in {named}, with {FLAG}.")
        for run in left:
            if run.path in changes:
                accept_changes(run.directory, run.config, experiment_of(run))


def _records_in(folder: Path) -> dict[Path, dict[str, Any]]:
    """Return the run.json of every seed in a point's folder, since a report joins all that it finds."""
    records = {}
    for path in sorted(folder.glob("seed-*")):
        with suppress(CrlError):  # It has not begun, or the sweep's status names the damage.
            records[path] = RunDirectory(path).read_record()
    return records


def _use_pools(records: dict[Path, dict[str, Any]]) -> bool:
    return any(record.get("scenario_digests") for record in records.values())
