"""The report's figures."""

import io
import textwrap
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from crl_lab.report.comparison import Comparison
from crl_lab.report.statistics import estimate
from crl_lab.report.styles import lines_of

# Without parse_math, a dollar sign in a task's name is only a dollar sign.
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}
_TRAINING_SHADE = "0.9"
_REFERENCE_DASHES = (":", "--", "-.", (0, (8, 3)), (0, (5, 2, 1, 2, 1, 2)), (0, (1, 4)))


@mpl.rc_context(STYLE)
def curves(comparison: Comparison) -> Figure:
    """Draw every run's main measure on each task over the whole sequence, without smoothing.

    The bands are standard errors: with a few seeds, confidence intervals would cover the panels.
    """
    tasks, first = comparison.distinct_tasks, comparison.runs[0]
    measure, references = first.measure, {one.label: one.values for one in comparison.references}
    columns = min(3, len(tasks))
    rows = -(-len(tasks) // columns)
    labels = [
        textwrap.fill(
            f"{label}, {run.healthy.sum()} of {len(run.seeds)} seeds" if run.diverged_seeds else label, 45
        )
        for label, run in zip(comparison.labels, comparison.runs, strict=True)
    ]
    figure = Figure(figsize=(10, 0.9 + 2.4 * rows + 0.1 * len(labels)), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    estimates = [estimate(run.values[measure][run.healthy]) for run in comparison.runs]
    lines = lines_of(run.record["method"] for run in comparison.runs)
    for panel, (task, title) in zip(panels, tasks.items(), strict=False):
        for position, trained in enumerate(first.record["tasks"]):
            if trained["identity"] == task:
                panel.axvspan(*first.boundaries[position : position + 2], color=_TRAINING_SHADE, linewidth=0)
        for run, line, (mean, error, _) in zip(comparison.runs, lines, estimates, strict=True):
            panel.plot(run.steps, mean[:, task], **line)
            band = (mean - error)[:, task], (mean + error)[:, task]
            panel.fill_between(run.steps, *band, color=line["color"], alpha=0.18, linewidth=0)
        for values, dashes in zip(references.values(), cycle(_REFERENCE_DASHES)):
            panel.axhline(values[measure][:, task].mean(), color="0.3", linestyle=dashes, linewidth=0.9)
        panel.set(
            title=textwrap.fill(f"Task {title}", 45), xlabel="Training steps", xlim=(0, first.boundaries[-1])
        )
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    for panel in panels[len(tasks) :]:
        panel.remove()
    for panel in panels[::columns]:
        panel.set_ylabel(f"Greedy {measure}")
    shown = [run.values[measure][run.healthy] for run in comparison.runs]
    shown += [values[measure] for values in references.values()]
    seen = np.concatenate([[0.0], *(values.ravel() for values in shown)])
    seen = seen[np.isfinite(seen)]
    margin = 0.05 * (np.ptp(seen) or 1.0)
    panels[0].set_ylim(seen.min() - margin, seen.max() + margin)

    handles = [*panels[0].lines, Patch(color=_TRAINING_SHADE)]
    labels += [*(textwrap.fill(label, 45) for label in references), "training on this task"]
    if any(run.healthy.sum() > 1 for run in comparison.runs):
        handles.append(Patch(color=lines[0]["color"], alpha=0.18, linewidth=0))
        labels.append("± 1 standard error over seeds")
    figure.legend(
        handles, labels, loc="outside lower center", ncols=4 if len(labels) <= 4 else 3, frameon=False
    )
    figure.suptitle(comparison.title)
    return figure


@mpl.rc_context(STYLE)
def matrices(comparison: Comparison) -> Figure:
    """Draw every run's train × evaluation matrix of means, on one colour scale."""
    tasks, stages = comparison.distinct_tasks, comparison.stage_labels
    means = np.array([estimate(run.matrix[run.healthy]).mean[:, list(tasks)] for run in comparison.runs])
    seen = np.append(means[np.isfinite(means)], 0.0)
    low, high = seen.min(), seen.max() if np.ptp(seen) else 1.0
    columns = min(3, len(means))
    rows = -(-len(means) // columns)
    titles = [textwrap.fill(label, 32) for label in comparison.labels]
    height = 1.4 + 0.3 * len(stages) + 0.2 * max(title.count("\n") for title in titles)
    size = (1.4 + columns * (0.6 + 0.75 * max(3, len(tasks))), 0.4 + rows * height)
    figure = Figure(figsize=(min(size[0], 30), min(size[1], 40)), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for panel, title, mean in zip(panels, titles, means, strict=False):
        # Unlike imshow's, these cells stay vectors.
        panel.pcolormesh(
            *(np.arange(count + 1) - 0.5 for count in mean.shape[::-1]),
            mean,
            cmap="Blues",
            vmin=low,
            vmax=high,
        )
        panel.set_ylim(len(stages) - 0.5, -0.5)
        if mean.size <= 1000:  # Beyond that the numbers would be too small to read.
            for (row, column), value in np.ndenumerate(mean):
                colour = "white" if value > low + 0.6 * (high - low) else "black"
                panel.text(column, row, f"{value:z.2f}", ha="center", va="center", color=colour)
        names = [textwrap.shorten(name, 30, placeholder="...") for name in tasks.values()]
        panel.set_xticks(range(len(tasks)), names, rotation=20, ha="right", rotation_mode="anchor")
        panel.set_yticks(
            range(len(stages)), [textwrap.shorten(name, 30, placeholder="...") for name in stages]
        )
        panel.set(title=title, xlabel="Evaluated on")
    for panel in panels[len(means) :]:
        panel.remove()
    for panel in panels[::columns]:
        panel.set_ylabel("After training on")
    figure.suptitle(textwrap.fill(f"{comparison.title}: mean {comparison.runs[0].measure}", 45 * columns))
    return figure


@mpl.rc_context(STYLE)
def render(figure: Figure, file_type: str) -> bytes:
    """Return the bytes of a figure as a file of that type, such as "png"."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_type, dpi=150)
    return buffer.getvalue()
