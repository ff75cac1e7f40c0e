"""The report's figures."""

import io
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from crl_lab.report.comparison import Comparison
from crl_lab.report.layout import STYLE, Layout, draw_mean, shown_runs
from crl_lab.report.statistics import estimate
from crl_lab.report.styles import lines_of
from crl_lab.storage.results import Results
from crl_lab.storage.run_directory import RunDirectory
from crl_lab.storage.training_log import RETURN, read_curves

_TRAINING_SHADE, _OTHER_SHADE = "0.9", "0.94"
_REFERENCE_DASHES = (":", "--", "-.", (0, (8, 3)), (0, (5, 2, 1, 2, 1, 2)), (0, (1, 4)))
_PRINT = "for print"
_BAND = "± 1 standard error"
_LOGGED = {
    RETURN: "Return in training",
    "dormant_units": "Share of dormant units",
    "effective_rank": "Effective rank",
    "weight_norm": "Weight norm",
    "grad_norm": "Gradient norm",
    "distance_from_init": "Distance from the start",
}
# A longer log is drawn as this many means of neighbouring entries.
_MOST_POINTS = 250


def _styled(draw: Callable[[Comparison, Layout], Figure]) -> Callable[..., Figure]:
    @wraps(draw)
    def styled(comparison: Comparison, layout: Layout | None = None) -> Figure:
        with mpl.rc_context((layout := layout or Layout()).style):
            figure = draw(comparison, layout)
        figure.set_label(_PRINT * layout.for_print)
        return figure

    return styled


@_styled
def curves(comparison: Comparison, layout: Layout) -> Figure:
    """Draw the runs' main measure on each task over the whole sequence, without smoothing.

    Tasks of one game share their axis, and each game has its own.
    """
    (runs, labels, title), tasks = shown_runs(comparison), comparison.distinct_tasks
    first, lines = runs[0], lines_of((run.record["method"] for run in runs), layout.for_print)
    measure, references = first.measure, {one.label: one.values for one in comparison.references}
    has_bands = any(run.healthy.sum() > 1 for run in runs)
    legend = [*labels, *references, "training on this task", *[_BAND] * has_bands]
    figure, panels = layout.panels(len(tasks), title, legend)
    games, columns = defaultdict(list), layout.columns(len(tasks))
    for panel, (task, name) in zip(panels, tasks.items(), strict=True):
        for position, trained in enumerate(first.record["tasks"]):
            if trained["identity"] == task:
                panel.axvspan(*first.boundaries[position : position + 2], color=_TRAINING_SHADE, linewidth=0)
        for run, line in zip(runs, lines, strict=True):
            draw_mean(panel, run.steps, run.values[measure][run.healthy, :, task], line)
        for values, dashes in zip(references.values(), cycle(_REFERENCE_DASHES)):
            panel.axhline(values[measure][:, task].mean(), color="0.3", linestyle=dashes, linewidth=0.9)
        name = first.tasks[task]["name"] if layout.for_print else f"Task {name}"
        panel.set(title=textwrap.fill(name, layout.characters(columns) - 4), xlim=(0, first.boundaries[-1]))
        games[tuple(first.tasks[task]["env"].get(key) for key in ("name", "id"))].append((panel, task))
    for panel in panels[::columns]:
        panel.set_ylabel(measure.capitalize() if layout.for_print else f"Greedy {measure}")
    shown = [run.values[measure][run.healthy] for run in runs] + [x[measure] for x in references.values()]
    for own in games.values():
        _share_limits([panel for panel, _ in own], [x[..., [task for _, task in own]] for x in shown])
    band = Patch(color=lines[0]["color"], alpha=0.18, linewidth=0)
    layout.add_legend(figure, [*panels[0].lines, Patch(color=_TRAINING_SHADE), *[band] * has_bands], legend)
    return figure


@_styled
def diagnostics(comparison: Comparison, layout: Layout) -> Figure:
    """Draw the return in training beside the signs of lost plasticity. Every other task is shaded."""
    runs, labels, title = shown_runs(comparison)
    first, lines = runs[0], lines_of((run.record["method"] for run in runs), layout.for_print)
    logs = [read_curves(list(map(RunDirectory, run.paths)), run.seeds, _LOGGED) for run in runs]
    logged = [name for name in _LOGGED if name == RETURN or any(name in log for log in logs)]
    has_bands = any(run.healthy.sum() > 1 for run in runs)
    legend = [*labels, "every other task", *[_BAND] * has_bands]
    figure, panels = layout.panels(len(logged), title, legend)
    for panel, name in zip(panels, logged, strict=True):
        for position in range(1, len(first.order), 2):
            panel.axvspan(*first.boundaries[position : position + 2], color=_OTHER_SHADE, linewidth=0)
        for run, log, line in zip(runs, logs, lines, strict=True):
            if name in log:
                steps, values = log[name]
                values = _as_scores(run, steps, values) if name == RETURN and run.normalised else values
                draw_mean(panel, *_thinned(steps, values[run.healthy]), line)
        heading = "Score in training" if name == RETURN and first.normalised else _LOGGED[name]
        panel.set(title=heading, xlim=(0, first.boundaries[-1]))
        seen = np.concatenate([[], *(line.get_ydata() for line in panel.lines)])
        if (
            name not in (RETURN, "dormant_units")
            and len(seen)
            and seen.min() > 0
            and seen.max() > 100 * seen.min()
        ):
            # One run that explodes would flatten all the others.
            panel.set(yscale="log", ylim=(seen.min() / 2, seen.max() * 2))
            panel.yaxis.set_major_formatter("{x:g}")
        elif name == "dormant_units":
            panel.set_ylim(bottom=0)
    band = Patch(color=lines[0]["color"], alpha=0.18, linewidth=0)
    handles = [*(Line2D([], [], **line) for line in lines), Patch(color=_OTHER_SHADE), *[band] * has_bands]
    layout.add_legend(figure, handles, legend)
    return figure


def _as_scores(run: Results, steps: np.ndarray, returns: np.ndarray) -> np.ndarray:
    positions = np.searchsorted(run.boundaries, steps).clip(1, len(run.order)) - 1
    return run.scores(returns, np.array(run.order)[positions])


def _thinned(steps: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = np.arange(0, len(steps), -(-len(steps) // _MOST_POINTS))
    known = np.isfinite(values)
    sums, counts = (np.add.reduceat(x, starts, 1) for x in (np.where(known, values, 0), known * 1))
    return np.maximum.reduceat(steps, starts), sums / np.where(counts, counts, np.nan)


def _share_limits(panels: Sequence[Any], shown: Sequence[np.ndarray]) -> None:
    seen = np.concatenate([[0.0], *(values.ravel() for values in shown)])
    seen = seen[np.isfinite(seen)]
    margin = 0.05 * (np.ptp(seen) or 1.0)
    for panel in panels:
        panel.set_ylim(seen.min() - margin, seen.max() + margin)


@_styled
def matrices(comparison: Comparison, layout: Layout) -> Figure:
    """Draw the runs' train × evaluation matrices of means, on one colour scale, for games as scores."""
    (runs, labels, title), tasks, stages = (
        shown_runs(comparison),
        comparison.distinct_tasks,
        comparison.stage_labels,
    )
    scored = runs[0].normalised and runs[0].measure == "return"
    each = [(run.scores(run.matrix) if scored else run.matrix)[run.healthy] for run in runs]
    means = np.array([estimate(matrix).mean[:, list(tasks)] for matrix in each])
    seen = np.append(means[np.isfinite(means)], 0.0)
    low, high = seen.min(), seen.max() if np.ptp(seen) else 1.0
    fitting = int((layout.width - 1) / (0.4 * max(2, len(tasks)))) if layout.for_print else 3
    columns = min(max(1, fitting), len(means))
    rows = -(-len(means) // columns)
    titles = [textwrap.fill(label, min(32, layout.characters(columns) - 10)) for label in labels]
    height = 1.4 + 0.3 * len(stages) + 0.2 * max(title.count("\n") for title in titles)
    size = (1.4 + columns * (0.6 + 0.75 * max(3, len(tasks))), 0.4 + rows * height)
    size = (layout.width, 0.6 * size[1] + 0.3) if layout.for_print else size
    figure = Figure(figsize=(min(size[0], 30), min(size[1], 40)), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for panel, label, mean in zip(panels, titles, means, strict=False):
        # Unlike imshow's, these cells stay vectors.
        cells = panel.pcolormesh(
            *(np.arange(count + 1) - 0.5 for count in mean.shape[::-1]),
            mean,
            cmap="Blues",
            vmin=low,
            vmax=high,
        )
        panel.set_ylim(len(stages) - 0.5, -0.5)
        if means.size <= 1500 and fitting:  # Beyond that the numbers would be too small to read.
            for (row, column), value in np.ndenumerate(mean):
                colour = "white" if value > low + 0.6 * (high - low) else "black"
                panel.text(
                    column,
                    row,
                    f"{value:z.{2 if high - low < 100 else 0}f}",
                    ha="center",
                    va="center",
                    color=colour,
                )
        names = [textwrap.shorten(name, 30, placeholder="...") for name in tasks.values()]
        panel.set_xticks(range(len(tasks)), names, rotation=20, ha="right", rotation_mode="anchor")
        panel.set_yticks(
            range(len(stages)), [textwrap.shorten(name, 30, placeholder="...") for name in stages]
        )
        panel.set(title=label, xlabel="Evaluated on")
    for panel in panels[len(means) :]:
        panel.remove()
    for panel in panels[::columns]:
        panel.set_ylabel("After training on")
    shown = "normalised score" if scored else runs[0].measure
    if layout.for_print:
        figure.colorbar(cells, ax=panels[: len(means)], location="bottom", aspect=40, label=f"Mean {shown}")
    else:
        figure.suptitle(textwrap.fill(f"{title}: mean {shown}", 45 * columns))
    return figure


def render(figure: Figure, file_type: str) -> bytes:
    """Return the bytes of a figure as a file of that type, such as "png"."""
    buffer = io.BytesIO()
    # Ticks are made while drawing, so they need the figure's own style again.
    with mpl.rc_context(Layout(figure.get_figwidth()).style if figure.get_label() == _PRINT else STYLE):
        figure.savefig(buffer, format=file_type, dpi=300 if figure.get_label() == _PRINT else 150)
        figure.set_layout_engine("none")  # The next file type can use the same layout.
    return buffer.getvalue()
