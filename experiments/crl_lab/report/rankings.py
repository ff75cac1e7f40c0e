"""The report's bootstrap figures: how sure each mean is, and which method beats which."""

from collections.abc import Iterator
from typing import Any

from crl_jax.metrics import Averaging
from crl_lab.report import bootstrap
from crl_lab.report.comparison import Comparison
from crl_lab.report.notes import run_notes
from crl_lab.report.tables import Table, heading, seed_count

# A sweep can have thousands of rows, and its pairs would be millions.
_MOST_RIVALS = 6
_METHOD = (
    "Brackets are 95% percentile bootstrap intervals over seeds. Below about 10 seeds they are too narrow."
)


def main_tables(comparison: Comparison) -> list[Table]:
    """Return the bootstrap tables of the main metric: its means, and which method beats which.

    There are none unless some run has two seeds.
    """
    if not any(run.healthy.sum() > 1 for run in comparison.runs):
        return []
    pairs = [_pairs_table(comparison)] if len(comparison.runs) > 1 else []
    return [_means_table(comparison, comparison.main_metric), *pairs]


def bootstrap_tables(comparison: Comparison, averaging: Averaging) -> list[Table]:
    """Return the `main_tables`, followed by a table of means for each other metric."""
    if not (main := main_tables(comparison)):
        return []
    others = [metric for metric in comparison.metric_names() if metric != comparison.main_metric]
    return main + [_means_table(comparison, metric, averaging) for metric in others]


def _means_table(comparison: Comparison, metric: str, averaging: Averaging = "pairs") -> Table:
    return Table(
        f"{heading(metric)} on {comparison.title}",
        ["Method", "Seeds", "Mean", "Interquartile mean"],
        [
            [
                label,
                seed_count(run),
                *map(str, bootstrap.centres(run.metrics(averaging)[metric][run.healthy])),
            ]
            for label, run in zip(comparison.labels, comparison.runs, strict=True)
            if metric in run.metrics()
        ],
        [_METHOD, "With fewer than four seeds, the interquartile mean is the mean.", *_run_notes(comparison)],
    )


def _pairs_table(comparison: Comparison) -> Table:
    pairs = {(row, rival): interval for row, rival, interval in _pairs(comparison)}
    rivals = sorted({rival for _, rival in pairs})
    notes = [
        f"It is the chance that the row's seed has the higher {heading(comparison.main_metric).lower()}."
    ]
    notes += ["A tie counts half.", _METHOD, *_run_notes(comparison)]
    if len(rivals) < len(comparison.runs):
        notes.append(f"The columns are the {len(rivals)} with the highest means.")
    return Table(
        f"Probability that one method beats another on {comparison.title}",
        ["Method", *(f"Beats {rival + 1}" for rival in rivals)],
        [
            [f"{row + 1}: {label}", *(str(pairs.get((row, rival), "")) for rival in rivals)]
            for row, label in enumerate(comparison.labels)
        ],
        notes,
    )


def _run_notes(comparison: Comparison) -> list[str]:
    notes = map(run_notes, comparison.labels, comparison.runs)
    return [note for own in notes for note in own] + [*comparison.naming.shared_note, *comparison.notes]


def pair_records(comparison: Comparison) -> list[dict[str, Any]]:
    """Return the rows of pairs.csv, which give the chance that one method beats another."""
    labels, record = comparison.labels, comparison.record
    return [
        {"name": record["name"], "scale": record["scale"], "metric": comparison.main_metric}
        | {"method": labels[row], "rival": labels[rival]}
        | dict(zip(("probability", "ci95_low", "ci95_high"), interval, strict=True))
        for row, rival, interval in _pairs(comparison)
    ]


def _pairs(comparison: Comparison) -> Iterator[tuple[int, int, bootstrap.Interval]]:
    scores = [run.metrics()[comparison.main_metric][run.healthy] for run in comparison.runs]
    rivals = comparison.best(_MOST_RIVALS)
    for row, score in enumerate(scores):
        for rival in (rival for rival in rivals if rival != row):
            yield row, rival, bootstrap.probability_of_beating(score, scores[rival])
