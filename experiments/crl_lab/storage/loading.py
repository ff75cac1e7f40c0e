"""Reading a finished run's results, and writing the summary that marks it as finished."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from crl_lab.errors import CrlError
from crl_lab.storage import finished_runs
from crl_lab.storage.csv_tables import EVALUATIONS, REFERENCES, Row
from crl_lab.storage.results import Results
from crl_lab.storage.run_directory import RunDirectory, write_json
from crl_lab.storage.training_log import training_returns


def load_results(path: str | PathLike[str]) -> Results:
    """Read a finished run, and check that its logs are as it wrote them.

    Args:
        path: The run directory. Its checkpoints are not needed.

    Returns:
        The run's evaluations, from which `Results.metrics` computes the continual-learning metrics.

    Raises:
        CrlError: If the run has not finished, or if one of its files is damaged or was edited.
    """
    run = RunDirectory(Path(path))
    record = run.read_record()
    refuse_export(run)
    try:
        summary = finished_runs.read_summary(run)
        evaluations, references = EVALUATIONS.read(run.evaluations), REFERENCES.read(run.references)
    except OSError as error:
        raise CrlError(f"cannot read {error.filename}: {error.strerror}. Check its permissions.") from error
    results = _from_evaluations(run, record, evaluations, summary)
    finished_runs.check_evaluations(run, evaluations, summary)
    results = _with_references(run, results, references)
    finished_runs.check_references(run, references, results.reference_metrics(), summary)
    finished_runs.check_metrics(run, results.metrics(), summary)
    # The summary has the policies in the order that they were played in, which a sorted file has lost.
    policies = summary.get("references", {})
    return replace(results, references={policy: results.references[policy] for policy in policies})


def refuse_export(run: RunDirectory) -> None:
    """Raise a `CrlError` if `run` is an export, and so has no results."""
    if run.policy.exists():
        raise CrlError(f"{run.path} is an export, which has no logs to report. Score it with crl eval.")


def is_finished(run: RunDirectory) -> bool:
    """Return whether `crl train` has nothing left to do in `run`. An edited log raises a `CrlError`."""
    try:
        return run.summary.exists() and bool(load_results(run.path))
    except finished_runs.UnfinishedError:
        return False


def write_summary(run: RunDirectory) -> None:
    """Write summary.json for a run whose last checkpoint is saved, which marks it as finished."""
    evaluations, references = EVALUATIONS.read(run.evaluations), REFERENCES.read(run.references)
    finished_runs.check_against_checkpoint(run, evaluations)
    results = _with_references(run, _from_evaluations(run, run.read_record(), evaluations, {}), references)
    digests = finished_runs.log_digests(evaluations, references)
    write_json(run.summary, results.summary() | {"log_digests": digests})


def _from_evaluations(
    run: RunDirectory, record: dict[str, Any], rows: Sequence[Row], summary: dict[str, Any]
) -> Results:
    empty = Results((run.path,), record, np.zeros(0), {}, {})
    steps, values = finished_runs.evaluation_arrays(
        run, rows, empty.seeds, len(empty.tasks), empty.boundaries
    )
    if {"return", *empty.headline_metrics} - values.keys():
        raise finished_runs.incomplete(run.evaluations)
    # The summary's copy needs no check of training.csv. Earlier formats have none.
    if "training_returns" not in summary:
        during = training_returns(run, empty.seeds, empty.boundaries)
    else:
        during = finished_runs.saved_array(
            run, summary["training_returns"], len(empty.seeds), len(empty.order)
        )
    return replace(empty, steps=steps, values=values, training_returns=during)


def _with_references(run: RunDirectory, results: Results, rows: Sequence[Row]) -> Results:
    references = finished_runs.reference_arrays(run, rows, results.seeds, len(results.tasks))
    if any({"return", *results.headline_metrics} - values.keys() for values in references.values()):
        raise finished_runs.incomplete(run.references)
    return replace(results, references=references)
