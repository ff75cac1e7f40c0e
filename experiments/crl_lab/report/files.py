"""Writing a report's folder."""

import base64
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2

from crl_jax.metrics import Averaging
from crl_lab.errors import CrlError, writing_to
from crl_lab.report import figures, formats, tables
from crl_lab.report.comparison import Comparison, compare

PAGE = "report.html"
# Lists the files of the last report here: the only ones that the next may replace.
_MANIFEST = ".crl-report"
_FIGURES = {
    "curves": (figures.curves, "Return on each task against training steps"),
    "matrix": (figures.matrices, "Mean return on each task after training on each task"),
}


def write_report(
    runs: str | PathLike[str] | Iterable[str | PathLike[str]],
    out: str | PathLike[str] = "report",
    *,
    averaging: Averaging = "pairs",
) -> list[Comparison]:
    """Write tables, figures and report.html for run directories, or folders of them, and return the runs."""
    comparisons = compare([runs] if isinstance(runs, str | PathLike) else runs)
    folder = Path(out)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        files = _contents(comparisons, averaging)
        manifest = folder / _MANIFEST
        ours = set(manifest.read_text("utf-8").split()) if manifest.exists() else set()
        present = {entry.name for entry in folder.iterdir()}
        if foreign := (present & files.keys()) - ours:
            raise CrlError(
                f"{folder / min(foreign)} exists and no report wrote it. Move it, or choose another --out."
            )
        for stale in (present & ours) - files.keys():
            (folder / stale).unlink()
        manifest.write_text("\n".join(files) + "\n", "utf-8")
        for name, content in files.items():
            (folder / name).write_bytes(content)
    return comparisons


def _contents(comparisons: Sequence[Comparison], averaging: Averaging) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    sections: list[dict[str, Any]] = []
    for number, comparison in enumerate(comparisons, start=1):
        section: dict[str, Any] = {
            "metrics": tables.metrics_table(comparison, averaging),
            "matrices": tables.matrix_tables(comparison),
            "runs": comparison.runs,
            "figures": [],
        }
        for name, (draw, description) in _FIGURES.items():
            figure = draw(comparison)
            files |= {f"{name}-{number}.{kind}": figures.render(figure, kind) for kind in ("png", "pdf")}
            png = base64.b64encode(files[f"{name}-{number}.png"]).decode()
            section["figures"].append(
                {"png": png, "description": description, "width": round(100 * figure.get_figwidth())}
            )
        sections.append(section)

    all_tables = [table for section in sections for table in [section["metrics"], *section["matrices"]]]
    templates = jinja2.Environment(loader=jinja2.PackageLoader("crl_lab", "report"), autoescape=True)
    texts = {
        PAGE: templates.get_template("page.html").render(sections=sections),
        "tables.md": "\n".join(map(formats.to_markdown, all_tables)),
        "tables.tex": "\n".join(map(formats.to_latex, all_tables)),
        "metrics.csv": formats.to_csv(
            [row for one in comparisons for row in tables.metric_records(one, averaging)]
        ),
        "matrix.csv": formats.to_csv([row for one in comparisons for row in tables.matrix_records(one)]),
    }
    return files | {name: text.encode() for name, text in texts.items()}
