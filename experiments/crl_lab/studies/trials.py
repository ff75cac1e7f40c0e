"""Comparing methods seed for seed, and judging a paper's claims by the outcome."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from crl_lab.errors import CrlError
from crl_lab.report.records import Record
from crl_lab.report.references import reference_label
from crl_lab.report.statistics import INTERVAL, estimate, format_estimate
from crl_lab.report.tables import Table
from crl_lab.storage.results import Results
from crl_lab.studies.study import Study, Variant
from crl_lab.studies.tuning import Search, best_options


class Column(NamedTuple):
    """One measure of a trial: a `metric` on a `preset`. Its `sign` is −1 if lower is better."""

    preset: str
    metric: str
    sign: int = 1


def tuned(searches: Mapping[str, Search], trials: Path) -> dict[str, Variant]:
    """Return each search's method with the best options in the CSV file that `tune` wrote."""
    if not trials.exists():
        raise CrlError(f"{trials} is missing. Run this script with --tune, and copy its CSV file there.")
    best = best_options(pd.read_csv(trials))
    return {name: (x.method, {**x.fixed, **best[name]}) for name, x in searches.items() if name in best}


def run_trial(
    study: Study,
    presets: Sequence[str],
    variants: Mapping[str, Variant],
    measure: Callable[[Results], Mapping[str, Any]] = lambda run: {},
) -> list[Record]:
    """Train or resume each variant, and return a row for each seed of each run and reference policy.

    A row has the run's metrics, each cell of its matrix as `after I on J`, and what `measure` adds.
    """
    study.check_options([x if isinstance(x, str) else x[0] for x in variants.values()])
    rows: dict[tuple[str, str, int], Record] = {}

    def add(name: str, run: Results, columns: Mapping[str, Any], healthy: Any = True) -> None:
        values = {key: np.where(healthy, x, np.nan) for key, x in columns.items()}
        for place, seed in enumerate(run.seeds):
            keys = {"method": name, "name": run.record["name"], "seed": seed}
            rows.setdefault((name, run.record["name"], seed), keys | {k: x[place] for k, x in values.items()})

    runs = [(name, run) for name, x in variants.items() for run in study.for_variant(x).train(presets, [x])]
    for name, run in runs:
        cells = {f"after {i - 1} on {j}": run.matrix[:, i, j] for i, j in np.ndindex(run.matrix.shape[1:])}
        add(name, run, {**run.metrics(), **cells, **measure(run)}, run.healthy)
    for _, run in runs:
        for policy, metrics in run.reference_metrics().items():
            last, found = len(run.order) - 1, run.references[policy][run.measure].T
            add(
                reference_label(policy),
                run,
                metrics | {f"after {last} on {j}": x for j, x in enumerate(found)},
            )
    return list(rows.values())


def values_of(seeds: pd.DataFrame, method: str, column: Column) -> pd.Series:
    """Return a method's values by seed, from the rows of a trial. A seed that diverged has NaN."""
    own = seeds[(seeds.method == method) & (seeds.name == column.preset)].set_index("seed")
    return own.get(column.metric, pd.Series(np.nan, own.index))


def lead(seeds: pd.DataFrame, method: str, other: str, column: Column) -> np.ndarray:
    """Return by how much `method` is better than `other`, on each seed that both have."""
    ours, theirs = values_of(seeds, method, column).align(values_of(seeds, other, column), join="inner")
    return np.asarray(column.sign * (ours - theirs))


def verdict(leads: np.ndarray, claimed: float) -> str:
    """Judge the claim of a lead by the 95% interval of its values on paired seeds.

    It has `held` if the interval is above 0. Otherwise it has `failed` if the interval is below 0 or below
    half of the `claimed` lead, and it is `not shown` if neither is so.
    """
    mean, _, half_width = estimate(leads)
    if mean - half_width > 0:
        return "held"
    return "failed" if mean + half_width < max(claimed / 2, 0) else "not shown"


def means_table(title: str, seeds: pd.DataFrame, columns: Mapping[str, Column]) -> Table:
    """Return a table with a row for each method of a trial, and these columns by their headings."""
    if seeds.empty:
        raise CrlError("the command line leaves out every run. Change --presets or --methods.")

    def row(method: str) -> list[str]:
        each = [values_of(seeds, method, column) for column in columns.values()]
        return [method, str(max(map(len, each))), *map(cell, each)]

    rows = [row(method) for method in seeds.method.unique()]
    shown = [own for own in rows if any(own[2:])]
    return Table(title, ["Method", "Seeds", *columns], shown, [f"Values are {INTERVAL}."])


def leads_table(title: str, seeds: pd.DataFrame, method: str, columns: Mapping[str, Column]) -> Table:
    """Return a table of by how much `method` is better than each other one, seed for seed."""
    others = [x for x in seeds.method.unique() if x != method and not x.endswith(reference_label(""))]
    rows = [[x, *(cell(pd.Series(lead(seeds, method, x, own))) for own in columns.values())] for x in others]
    return Table(title, [f"Lead of {method} over", *columns], rows, [f"Values are {INTERVAL}."])


def cell(values: pd.Series) -> str:
    """Return the seeds' estimate as text, with how many of them diverged, or nothing if none has a value."""
    known, diverged = values.dropna().to_numpy(), values.isna().sum()
    return format_estimate(known) + f" ({diverged} diverged)" * bool(diverged) if len(known) else ""
