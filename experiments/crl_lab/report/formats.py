"""Tables for a terminal, Markdown, LaTeX and CSV. In each, users' text stays text."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
import rich.box
import rich.table
from rich.console import Console

from crl_lab.report.tables import Table

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After the \\ that ends a row, [ and * would be read as its arguments.
    | {character: "{" + character + "}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def print_table(table: Table) -> None:
    """Print a table with its title and notes to standard output."""
    console = Console(markup=False, emoji=False, highlight=False)
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(table.header):
        widest = max(len(row[index]) for row in table.rows)
        # A number is never cut or wrapped; a label may be folded.
        grid.add_column(
            name, justify="right" if index else "left", overflow="fold", min_width=widest if index else 9
        )
    for row in table.rows:
        grid.add_row(*row)
    numbers_width = sum(
        3 + max(map(len, column)) for column in list(zip(table.header, *table.rows, strict=True))[1:]
    )
    console.width = max(console.width if console.is_terminal else 200, numbers_width + 12)
    console.print(table.title, style="bold", soft_wrap=True)
    console.print(grid)
    for note in table.notes:
        console.print(note, style="dim", soft_wrap=True)
    console.print()


def to_markdown(table: Table) -> str:
    """Return a table as a section of Markdown."""
    alignment = "|:--|" + "--:|" * (len(table.header) - 1)
    header, *rows = (f"| {' | '.join(map(_markdown, row))} |" for row in [table.header, *table.rows])
    return "\n".join(
        [f"## {_markdown(table.title)}", "", header, alignment, *rows, "", *map(_markdown, table.notes), ""]
    )


def markdown_list(title: str, items: Sequence[str]) -> list[str]:
    """Return the lines of a section that lists `items`, or none if there are none."""
    return [f"## {title}", "", *(f"- {_markdown(item)}" for item in items), ""] if items else []


def latex_comments(title: str, items: Sequence[str]) -> list[str]:
    """Return a comment line for each of `items`."""
    # TeX reads ^^M as the end of a line, so comments are escaped too.
    return [f"% {title}: {_one_line(item).translate(_LATEX)}" for item in items]


def to_latex(table: Table) -> str:
    """Return a table as a LaTeX float, which needs the booktabs package."""

    def escape(text: str) -> str:
        return _one_line(text).translate(_LATEX)

    def cells(row: Sequence[str]) -> str:
        numbers = (re.sub(r"^-(?=\d)", "$-$", escape(cell)) for cell in row[1:])
        return " & ".join([escape(row[0]), *numbers]) + r" \\"

    lines = [
        r"\begin{table}[ht]",
        r"\centering\small",
        rf"\caption{{{escape(' '.join([table.title + '.', *table.notes]))}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        cells(table.header),
        r"\midrule",
        *map(cells, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def to_csv(records: Sequence[dict[str, Any]]) -> str:
    """Return records as CSV text, in which a spreadsheet takes no cell for a formula."""

    def not_a_formula(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    return (
        pd.DataFrame(records).map(not_a_formula).to_csv(index=False, float_format="%.6f", lineterminator="\n")
    )


def _markdown(text: str) -> str:
    # An underscore inside a word is not emphasis, and option names read better without a backslash.
    return re.sub(r"[\\`*\[\]<>|&#$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def _one_line(text: str) -> str:
    return " ".join(text.split())
