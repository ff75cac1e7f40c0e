"""The papers' kinds of figure that a report does not have."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from crl_lab.report.labels import method_label
from crl_lab.report.layout import STYLE
from crl_lab.report.statistics import estimate
from crl_lab.report.styles import line_of
from crl_lab.report.tables import heading
from crl_lab.storage.results import Results

# Okabe and Ito's colours, for what is not a method: tasks, actions and anchors.
COLOURS = ("#E69F00", "#0072B2", "#009E73", "#CC79A7", "#000000", "#56B4E9", "#D55E00")
_ERRORS = "Means ± 1 standard error over seeds"


def panels(title: str, rows: int, columns: int, **sharing: Any) -> tuple[Figure, np.ndarray]:
    """Make a figure in the reports' style, and return it with its axes by row and column."""
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(max(5.0, 0.6 + 3.1 * columns), 0.9 + 2.3 * rows), layout="constrained")
        figure.suptitle(textwrap.fill(title, max(60, 45 * columns)))
        return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


@mpl.rc_context(STYLE)
def add_legend(figure: Figure, title: str | None = None) -> None:
    """Add a legend below all panels, with each label once."""
    entries = {
        label: handle
        for panel in figure.axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    columns = min(len(entries), int(figure.get_figwidth() / 1.3))
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, title=title
    )


@mpl.rc_context(STYLE)
def against_options(
    title: str, runs: Sequence[Results], options: Mapping[str, str], metrics: Sequence[str]
) -> Figure:
    """Draw metrics against the values of `options`, which maps dotted keys to their labels.

    There is a column for each option, and a row for each preset and metric. A panel has the runs that change
    none of the other options. A method without the option is a level line.
    """
    presets = dict.fromkeys(run.record["name"] for run in runs)
    rows = [(preset, metric) for preset in presets for metric in metrics]
    shape = (len(rows), len(options)) if len(options) > 1 else (len(presets), len(metrics))
    figure, axes = panels(title, *shape, sharey="row" if len(options) > 1 else False)
    places = [(*row, key) for row in rows for key in options]
    for panel, (preset, metric, key) in zip(axes.flat, places, strict=True):
        section, option = key.split(".")
        others = options.keys() - {key}
        shown = [r for r in runs if r.record["name"] == preset and others.isdisjoint(r.record["changes"])]
        values = sorted({run.record["config"][section].get(option) for run in shown} - {None})
        for method in dict.fromkeys(run.record["method"] for run in shown):
            found = {
                run.record["config"][section].get(option): estimate(run.metrics()[metric][run.healthy])
                for run in shown
                if run.record["method"] == method
            }
            line = line_of(method) | {"label": method, "markevery": 1}
            if None in found:
                mean, error, _ = found[None]
                panel.axhline(mean, **line, linestyle="--")
                panel.axhspan(mean - error, mean + error, color=line["color"], alpha=0.18, linewidth=0)
            else:
                means, errors, _ = np.array([found[value] for value in sorted(found)]).T
                panel.errorbar(
                    [values.index(value) for value in sorted(found)], means, errors, **line, capsize=2
                )
        panel.set_xticks(range(len(values)), [f"{value:,g}" for value in values])
        panel.set(xlabel=options[key], ylabel=heading(metric), title=preset)
    add_legend(figure, _note(runs))
    return figure


@mpl.rc_context(STYLE)
def skills(title: str, runs: Sequence[Results]) -> Figure:
    """Draw a panel for each run, with a line for each task that it is evaluated on."""
    columns = 2 if len(runs) == 4 else min(3, len(runs))
    figure, axes = panels(title, -(-len(runs) // columns), columns, sharey=True)
    names = sorted({task["name"] for run in runs for task in run.tasks})
    test = runs[0].tasks[runs[0].record["headline"]["task"]]["name"]
    for panel, run in zip(axes.flat, runs, strict=False):
        mean, error, _ = estimate(run.values[run.measure][run.healthy])
        for name, position in {task["name"]: task["identity"] for task in run.tasks}.items():
            colour, middle, margin = COLOURS[names.index(name)], mean[:, position], error[:, position]
            panel.plot(
                run.steps,
                middle,
                color=colour,
                label=f"{name} (test)" if name == test else name,
                linewidth=1.3,
            )
            panel.fill_between(run.steps, middle - margin, middle + margin, color=colour, alpha=0.15, lw=0)
        for step in run.boundaries[1:-1]:
            panel.axvline(step, color="0.5", linewidth=0.8)
        order = ", ".join(task["name"] for task in run.record["tasks"])
        panel.set(title=f"{method_label(run.record)}\n{order}", xlabel="Training steps")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    for panel in axes[:, 0]:
        panel.set_ylabel(f"Greedy {runs[0].measure}")
    for panel in axes.flat[len(runs) :]:
        panel.remove()
    add_legend(figure, _note(runs))
    return figure


def _note(runs: Sequence[Results]) -> str:
    diverged = sum(len(run.diverged_seeds) for run in runs)
    text = _ERRORS if len(runs[0].seeds) > 1 else "One seed"
    return f"{text}, without {diverged} that diverged" if diverged else text
