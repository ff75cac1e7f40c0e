"""Writing a report's folder."""

import base64
import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2

from crl_jax.metrics import Averaging
from crl_lab.errors import CrlError, writing_to
from crl_lab.paths import local_path
from crl_lab.report import figures, formats, rankings, records, tables
from crl_lab.report.arranging import arranged, with_single_task_runs
from crl_lab.report.comparison import Comparison
from crl_lab.report.grouping import Paths, compare, warn_left_out
from crl_lab.report.layout import Layout
from crl_lab.report.progress import Track, untracked, with_bar

PAGE = "report.html"
# The digests of the last report's files: the only ones that the next may replace.
_MANIFEST = ".crl-report"
_FIGURES = {
    "curves": (figures.curves, "Performance on each task against training steps"),
    "diagnostics": (figures.diagnostics, "The return in training, and signs of lost plasticity"),
    "matrix": (figures.matrices, "Mean performance on each task after training on each task"),
}


def write_report(
    runs: Paths,
    out: str | PathLike[str] = "report",
    *,
    averaging: Averaging = "pairs",
    allow_changes: bool = False,
    labels: Mapping[str, str] | None = None,
    order: Sequence[str] = (),
    width: str | float = "screen",
    single_task: Paths = (),
    progress: bool = False,
) -> list[Comparison]:
    """Write the tables, the figures and report.html for a set of runs.

    Whatever cannot be reported is named on standard error and in the report.

    Args:
        runs: Run directories, or folders that have some anywhere below them.
        out: The report's folder. An earlier report there is replaced.
        averaging: "pairs" or "tasks", as in `Results.metrics`.
        allow_changes: Whether to pool seeds that ran on different code, data, software or devices.
        labels: New names for runs, by their label or their method's name, as in `{"ewc": "EWC"}`.
        order: Labels or methods, whose runs then come first and in this order.
        width: The figures' width: "column" (3.25 inches), "page" (6.75), "screen", or a number of inches.
        single_task: Runs of one task each, against which the area transfer is measured.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The runs, grouped into those that share a table.
    """
    folder, left_out = local_path(out), list[str]()
    layout, track = Layout.of(width), with_bar if progress else untracked

    def leave_out(reason: str) -> None:
        warn_left_out(reason)
        left_out.append(reason)

    comparisons = compare(runs, allow_changes, leave_out, track)
    comparisons = arranged(comparisons, labels or {}, order)
    if single_task:
        comparisons = with_single_task_runs(comparisons, single_task, allow_changes)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        _replace_report(folder, _contents(comparisons, averaging, left_out, layout, track))
    return comparisons


def _replace_report(folder: Path, files: dict[str, bytes]) -> None:
    def entry(name: str, content: bytes) -> str:
        return f"{hashlib.sha256(content).hexdigest()}  {name}\n"

    manifest = folder / _MANIFEST
    written = manifest.read_text("utf-8", "replace").splitlines(keepends=True) if manifest.exists() else []
    names = files.keys() | {line.strip().partition("  ")[2] for line in written}
    present = [path for path in sorted(folder.iterdir()) if path.name in names]
    ours = [path for path in present if entry(path.name, path.read_bytes()) in written]
    for path in present:
        if path.name in files and path not in ours:
            raise CrlError(f"{path} was edited, or no report wrote it. Move it, or choose another --out.")
    for path in ours:
        path.unlink()
    manifest.write_text("".join(entry(name, content) for name, content in files.items()), "utf-8")
    for name, content in files.items():
        (folder / name).write_bytes(content)


def _contents(
    comparisons: Sequence[Comparison],
    averaging: Averaging,
    left_out: Sequence[str],
    layout: Layout,
    track: Track,
) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    sections: list[dict[str, Any]] = [
        {"summaries": tables.summary_tables(one, averaging)[::-1], "runs": one.runs, "figures": []}
        | {"details": [*rankings.bootstrap_tables(one, averaging), *tables.matrix_tables(one)]}
        for one in track(comparisons, "Making tables")
    ]
    wanted = [(place, name) for place, one in enumerate(comparisons) if one.runs for name in _FIGURES]
    for place, name in track(wanted, "Drawing figures"):
        (draw, description), stem = _FIGURES[name], f"{name}-{place + 1}"
        figure = draw(comparisons[place], layout)
        files |= {f"{stem}.{kind}": figures.render(figure, kind) for kind in ("png", "pdf", "svg")}
        svg, pixels = base64.b64encode(files[f"{stem}.svg"]).decode(), 160 if layout.for_print else 100
        sections[place]["figures"].append(
            {"svg": svg, "description": description, "width": round(pixels * figure.get_figwidth())}
        )

    all_tables = [table for section in sections for table in [*section["summaries"], *section["details"]]]
    templates = jinja2.Environment(loader=jinja2.PackageLoader("crl_lab", "report"), autoescape=True)
    texts = {
        PAGE: templates.get_template("page.html").render(sections=sections, left_out=left_out),
        "tables.md": "\n".join(
            [*map(formats.to_markdown, all_tables), *formats.markdown_list("Left out", left_out)]
        ),
        "tables.tex": "\n".join(
            [*formats.latex_comments("Left out", left_out), *map(formats.to_latex, all_tables)]
        ),
    }
    rows_of: dict[str, Callable[[Comparison], list[records.Record]]] = {
        "metrics.csv": partial(records.metric_records, averaging=averaging),
        "seeds.csv": partial(records.seed_records, averaging=averaging, located=True),
        "matrix.csv": records.matrix_records,
        "pairs.csv": rankings.pair_records,
    }
    for name, rows in track(list(rows_of.items()), "Writing CSV files"):
        if found := [row for one in comparisons if one.runs for row in rows(one)]:
            texts[name] = formats.to_csv(found)
    return files | {name: text.encode() for name, text in texts.items()}
