"""Choosing each method's options on validation seeds, with the same number of trials for all."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from crl_lab.errors import CrlError
from crl_lab.report.records import Record
from crl_lab.report.tables import Table
from crl_lab.storage.results import Results
from crl_lab.studies.study import Study, assignments

Options = Mapping[str, Any]


@dataclass(frozen=True)
class Search:
    """How one method's options are searched, one option after another.

    The first trial has the defaults. Each further trial changes one option of the best trial so far.

    Attributes:
        method: The method's name.
        values: For each dotted key, in the order of the search, the values to try besides its default.
        fixed: Options that every trial has.
    """

    method: str
    values: Mapping[str, Sequence[Any]]
    fixed: Options = field(default_factory=dict)

    @property
    def trials(self) -> int:
        """How many trials the search makes."""
        return 1 + sum(map(len, self.values.values()))


def tune(
    study: Study,
    presets: Sequence[str],
    searches: Mapping[str, Search],
    criterion: Callable[[Results], Any],
    seeds: int = 3,
) -> dict[str, Options]:
    """Run or resume each search on validation seeds, and save a table of the trials.

    Args:
        study: The study, whose own seeds are not used.
        presets: The presets that every trial trains on.
        searches: Each method's search, by the name that the table gives it.
        criterion: Gives a number for each seed of a run. The trial with the highest mean wins.
        seeds: How many seeds each trial has. They are counted from 1000.

    Returns:
        For each search that the study's `methods` admit, the options that its best trial changed.

    Raises:
        CrlError: If the searches do not all have the same number of trials.
    """
    if len(budgets := {search.trials: name for name, search in searches.items()}) > 1:
        counts = " and ".join(f"{name} has {count}" for count, name in budgets.items())
        raise CrlError(
            f"every method must get the same number of trials, but {counts}. Add or remove values."
        )
    validation, records = replace(study.for_validation(seeds), presets=()), list[Record]()

    def best_of(name: str) -> Options:
        return best_options(pd.DataFrame(records))[name]

    def run(name: str, search: Search, options: Options) -> None:
        variant = search.method, {**search.fixed, **options}
        for results in validation.for_variant(variant).train(presets, [variant]):
            keys = {"search": name, "options": json.dumps(options), "name": results.record["name"]}
            values = np.where(results.healthy, criterion(results), np.nan)
            records.extend(keys | {"seed": s, "value": x} for s, x in zip(results.seeds, values, strict=True))

    wanted = {name: x for name, x in searches.items() if validation.wants(presets[0], x.method)}
    study.require(wanted)
    study.check_options([search.method for search in wanted.values()])
    for name, search in wanted.items():
        run(name, search, {})
        for key, values in search.values.items():
            before = best_of(name)
            for value in values:
                run(name, search, {**before, key: value})
    study.save_table(trial_table(f"{study.title}: tuning", pd.DataFrame(records)), records, "tuning")
    return {name: best_of(name) for name in wanted}


def best_options(trials: pd.DataFrame) -> dict[str, Options]:
    """Return each search's best options, from the rows of the CSV file that `tune` wrote.

    Of equal trials the earlier wins, and a trial in which a seed diverged loses to all others.
    """
    means = _means(trials).fillna(-np.inf)
    return {str(name): json.loads(own.idxmax()[1]) for name, own in means.groupby(level=0, sort=False)}


def trial_table(title: str, trials: pd.DataFrame) -> Table:
    """Return a table with a row for each trial, from the rows of the CSV file that `tune` wrote."""
    best, rows = best_options(trials), []
    for name, text, mean in _means(trials).reset_index().itertuples(index=False):
        options = json.loads(text)
        figure = "diverged" if np.isnan(mean) else f"{mean:z.3f}"
        rows.append(
            [name, ", ".join(assignments(options)) or "None", figure, "yes" * (options == best[name])]
        )
    note = f"Means over the validation seeds {trials.seed.min()} to {trials.seed.max()}."
    return Table(title, ["Method", "Changed options", "Criterion", "Chosen"], rows, [note])


def _means(trials: pd.DataFrame) -> pd.Series:
    return trials.groupby(["search", "options"], sort=False).value.agg(lambda x: x.mean(skipna=False))
