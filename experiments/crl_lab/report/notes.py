"""What a reader must be told beside a table: how its runs were pooled, resumed and evaluated."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from crl_lab.report.labels import method_label
from crl_lab.report.pooling import all_changes, by_setting, code_and_data_changes
from crl_lab.storage.changes import FLAG, find_changes, history_notes, in_words, software_changes
from crl_lab.storage.results import Results


def run_notes(label: str, run: Results) -> list[str]:
    """Return the notes that belong under every table with this run's figures."""
    notes = _cut_note(label, run)
    if branch := run.record.get("branch"):
        anew = f" Then it started {' and '.join(branch['anew'])} anew." if branch["anew"] else ""
        source = run.record["config"]["branch"]["source"]
        unlike = {k: x for k, x in branch["source"]["changes"].items() if run.record["changes"].get(k) != x}
        earlier = method_label(branch["source"] | {"changes": unlike})
        notes.append(f"Up to step {branch['step']:,}, {label} is the run of {earlier} in {source}.{anew}")
        if changed := branch["code_changes"]:
            notes.append(f"Between that run and {label}, there was a change in {in_words(changed)}.")
    for part in run.parts:
        subject = label if len(run.parts) == 1 else f"{label} in {part.path}"
        notes += history_notes(part.record, subject)
        later = [
            name for one in part.record.get("resumed", []) for name in software_changes(part.record, one)
        ]
        notes += [f"{subject} was resumed after a change in {in_words(later)}."] * bool(later)
    # A study pools seeds across software without being told, and has a note of its own for that.
    if changes := (code_and_data_changes if "mixed" in run.record else all_changes)([run]):
        notes.append(f"The seeds of {label} were pooled with {FLAG}, and differ in {in_words(changes)}.")
    return notes


def comparison_notes(labels: Sequence[str], runs: Sequence[Results]) -> list[str]:
    """Return the notes on rows that were not pooled, and on rows of one method whose code differs."""
    label_of = {run.paths: label for label, run in zip(labels, runs, strict=True)}
    by_method, mixed = defaultdict(list), any("learner.name" in run.record["changes"] for run in runs)
    for run in runs:
        by_method[method_label(run.record | {"changes": {}}, with_learner=mixed)].append(run.record)
    notes = []
    for rows in by_setting(runs):
        if len(rows) > 1 and (changes := all_changes(rows)):
            notes.append(
                f"These rows are not pooled, because they differ in {in_words(changes)}: "
                f"{in_words(label_of[run.paths] for run in rows)}."
            )
    for method, (first, *others) in by_method.items() if not notes else ():
        code = {"dependencies": first["dependencies"]} if "dependencies" in first else {}
        if changes := [name for other in others for name in find_changes(code, other)]:
            notes.append(f"The rows of {method} differ in {in_words(changes)}.")
    return notes


def _cut_note(label: str, run: Results) -> list[str]:
    shares = [
        np.nan_to_num(part.values["cut"][:, np.searchsorted(part.steps, part.boundaries)]).max()
        for part in run.parts
        if "cut" in part.values
    ]
    if not any(shares):
        return []
    return [
        f"Episodes of {label} were cut at an imposed time limit, up to {100 * max(shares):.3g}% of them in "
        "one evaluation. Their returns count only the steps until then."
    ]
