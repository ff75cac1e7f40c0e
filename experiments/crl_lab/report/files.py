"""Writing a report's folder."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2

from crl_jax.metrics import Averaging
from crl_lab.errors import CrlError, writing_to
from crl_lab.paths import local_path
from crl_lab.report import figures, formats, rankings, records, tables
from crl_lab.report.comparison import Comparison, compare, warn_left_out

PAGE = "report.html"
# The digests of the last report's files: the only ones that the next may replace.
_MANIFEST = ".crl-report"
_FIGURES = {
    "curves": (figures.curves, "Performance on each task against training steps"),
    "matrix": (figures.matrices, "Mean performance on each task after training on each task"),
}


def write_report(
    runs: str | PathLike[str] | Iterable[str | PathLike[str]],
    out: str | PathLike[str] = "report",
    *,
    averaging: Averaging = "pairs",
    allow_changes: bool = False,
) -> list[Comparison]:
    """Write the tables, the figures and report.html for a set of runs.

    Whatever cannot be reported is named on standard error and in the report.

    Args:
        runs: Run directories, or folders that have some anywhere below them.
        out: The report's folder. An earlier report there is replaced.
        averaging: "pairs" or "tasks", as in `Results.metrics`.
        allow_changes: Whether to pool seeds that ran on different code, data, software or devices.

    Returns:
        The runs, grouped into those that share a table.
    """
    folder, left_out = local_path(out), list[str]()

    def leave_out(reason: str) -> None:
        warn_left_out(reason)
        left_out.append(reason)

    comparisons = compare([runs] if isinstance(runs, str | PathLike) else runs, allow_changes, leave_out)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        _replace_report(folder, _contents(comparisons, averaging, left_out))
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
    comparisons: Sequence[Comparison], averaging: Averaging, left_out: Sequence[str]
) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    sections: list[dict[str, Any]] = []
    for number, comparison in enumerate(comparisons, start=1):
        section: dict[str, Any] = {
            "metrics": tables.metrics_table(comparison, averaging),
            "details": [*rankings.bootstrap_tables(comparison, averaging), *tables.matrix_tables(comparison)],
            "runs": comparison.runs,
            "figures": [],
        }
        for name, (draw, description) in _FIGURES.items() if comparison.runs else ():
            figure = draw(comparison)
            files |= {
                f"{name}-{number}.{kind}": figures.render(figure, kind) for kind in ("png", "pdf", "svg")
            }
            svg = base64.b64encode(files[f"{name}-{number}.svg"]).decode()
            section["figures"].append(
                {"svg": svg, "description": description, "width": round(100 * figure.get_figwidth())}
            )
        sections.append(section)

    all_tables = [table for section in sections for table in [section["metrics"], *section["details"]]]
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
    for name, rows in rows_of.items():
        if found := [row for one in comparisons if one.runs for row in rows(one)]:
            texts[name] = formats.to_csv(found)
    return files | {name: text.encode() for name, text in texts.items()}
