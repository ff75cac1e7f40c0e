"""Tables in the papers' layout, from the rows of a per-seed CSV file."""

from collections.abc import Sequence

import pandas as pd

from crl_lab.report.labels import method_label
from crl_lab.report.notes import run_notes
from crl_lab.report.references import reference_label
from crl_lab.report.statistics import INTERVAL, format_estimate
from crl_lab.report.tables import SAMPLED_NOTE, Table, heading
from crl_lab.storage.results import Results

SHORT_NAMES = {"continual_return": "return", "sampled_return": "sampled", "forward_transfer": "transfer"}

_LEARNER_NOTES = {
    "mask_in_loss": "Unlike in CORA, unavailable actions are masked in the loss, unless a row says not.",
    "blue_screen": "At this scale the agent has aids that the paper's lacks, so its returns do not compare.",
}


def caveats(runs: Sequence[Results], metrics: Sequence[str]) -> list[str]:
    """Return the notes that a reader needs before setting the table beside the paper's."""
    notes = [run.record["caveat"] for run in runs]
    notes += [
        note
        for run in runs
        for key, note in _LEARNER_NOTES.items()
        if run.record["config"]["learner"].get(key)
    ]
    notes += [
        note for run in runs for note in run_notes(f"{method_label(run.record)} on {run.record['name']}", run)
    ]
    if "sampled_return" in metrics:
        notes.append(SAMPLED_NOTE)
    if "score" in metrics:
        notes.append("The paper's score has the other sign and another reward, so compare completion.")
    if mixed := dict.fromkeys(method_label(run.record) for run in runs if run.record.get("mixed")):
        notes.append(f"The seeds of {', '.join(mixed)} ran on different software or devices.")
    return list(dict.fromkeys(filter(None, notes)))


def cell(rows: pd.DataFrame) -> str:
    """Return the estimate from one metric's rows as text, with the number of seeds that diverged, if any."""
    text = format_estimate(rows.value[~rows.diverged].to_numpy())
    return f"{text} ({rows.diverged.sum()} diverged)" if rows.diverged.any() else text


def grid_table(title: str, seeds: pd.DataFrame, metrics: Sequence[str]) -> Table:
    """Return a table of `metrics` from the rows of a per-seed CSV file.

    Presets stand side by side if each has every method. Otherwise a row's label names its preset, unless that
    is the first.
    """
    is_reference = seeds.method.str.endswith(reference_label(""))
    presets, pairs = list(seeds.name.unique()), seeds[~is_reference][["name", "method"]].drop_duplicates()
    seeds = pd.concat([seeds[~is_reference], seeds[is_reference]])
    if len(pairs) < len(presets) * pairs.method.nunique():
        seeds = seeds[(seeds.name == presets[0]) | ~seeds.method.str.endswith(reference_label(""))]
        labels = seeds.method.where(seeds.name == presets[0], seeds.method + " on " + seeds.name)
        seeds, presets = seeds.assign(method=labels, name=presets[0]), presets[:1]
    columns = {
        (preset, metric): f"{preset}: {SHORT_NAMES.get(metric, metric)}"
        if len(presets) > 1
        else heading(metric)
        for preset in presets
        for metric in metrics
    }
    rows = [
        [
            str(method),
            *(cell(own[(own.name == preset) & (own.metric == metric)]) for preset, metric in columns),
        ]
        for method, own in seeds.groupby("method", sort=False)
    ]
    count = seeds.seed.nunique()
    notes = [
        f"{count} seeds. Values are {INTERVAL}." if count > 1 else "One seed, so there are no intervals."
    ]
    if len(presets) == 1:
        notes.insert(0, f"On {presets[0]}.")
    if "completion" in metrics:
        notes.append("All are measured on the evaluation map, at the end of training. Higher is better.")
    return Table(title, ["Method", *columns.values()], rows, notes)
