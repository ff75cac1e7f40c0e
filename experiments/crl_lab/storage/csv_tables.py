"""The three CSV files of a run: their one written form, and reading them after others have saved them again.

Rows are always written in the same order and spelling. So the bytes that a run wrote can be rebuilt from a
file that was since sorted or saved by a spreadsheet, and a checksum of them says whether its numbers changed.
"""

import csv
import hashlib
import io
import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any

# A cell for each column. The last is the value, which stays text so that NaN can be sorted and compared.
Row = tuple[Any, ...]
# A log's length in bytes and its CRC-32, as a checkpoint saw them.
Mark = tuple[int, int]

_TEXT_COLUMNS = ("policy", "metric")
# Three zeros are left out, because 1.000 may be a thousand.
_WHOLE_NUMBER = re.compile(r"([-+]?\d+)([.,]00?)?")


@dataclass(frozen=True)
class CsvTable:
    """The layout of one file: its columns, those that its rows are sorted by, and its values' digits."""

    columns: tuple[str, ...]
    sorted_by: tuple[str, ...]
    digits: int

    def row(self, *keys: Any, value: float) -> Row:
        """Return the row for `value`. A negative zero loses its sign, as it would in a spreadsheet."""
        return (*keys, f"{value:z.{self.digits}g}")

    def in_order(self, rows: Iterable[Row]) -> list[Row]:
        """Sort rows as a log has them."""
        return sorted(rows, key=itemgetter(*map(self.columns.index, self.sorted_by), -1))

    def read(self, path: Path, metrics: Collection[str] = ()) -> list[Row]:
        """Return the file's readable rows in its own order, or only those of some `metrics`.

        Callers must check that none is lacking.
        """
        try:
            lines = path.read_text("utf-8-sig", "replace").splitlines()
            start = next(i for i, line in enumerate(lines) if all(x in line.lower() for x in self.columns))
            delimiter = csv.Sniffer().sniff(lines[start], ",;\t|").delimiter
            header, *cells = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            pick = itemgetter(*map([name.strip().lower() for name in header].index, self.columns))
        except (FileNotFoundError, StopIteration, ValueError, csv.Error):
            return []
        rows = []
        for line in cells:
            with suppress(IndexError, ValueError):
                own = pick(line)
                if not metrics or own[-2].strip() in metrics:
                    rows.append(self._parse(own))
        return rows

    def digest(self, rows: Iterable[Row]) -> str:
        """Return a SHA-256 that depends only on what the rows say."""
        return hashlib.sha256(csv_bytes([self.columns, *self.in_order(rows)])).hexdigest()

    def rebuild(self, rows: Sequence[Row], step: int, mark: Mark) -> bytes | None:
        """Return the log as the checkpoint at `step` saw it, or None if `rows` do not give its `mark`."""
        kept = [row for row in rows if row[self.columns.index("step")] <= step]
        # Format 1 wrote a task's last training rows in another order, which an unsorted file still has.
        candidates = (csv_bytes([self.columns, *order]) for order in (self.in_order(kept), kept))
        return next((data for data in candidates if mark_of(data) == mark), None)

    def _parse(self, cells: Sequence[str]) -> Row:
        *keys, value = (cell.strip() for cell in cells)
        parsed = [
            key if name in _TEXT_COLUMNS else _whole_number(key)
            for name, key in zip(self.columns, keys, strict=False)
        ]
        # pandas saves NaN as an empty cell.
        return (*parsed, f"{float(value.replace(',', '.') or 'nan'):.{self.digits}g}")


EVALUATIONS = CsvTable(
    ("seed", "step", "train_task", "eval_task", "metric", "value"), ("step", "seed", "eval_task", "metric"), 9
)
TRAINING = CsvTable(("seed", "step", "train_task", "metric", "value"), ("step", "seed", "metric"), 6)
REFERENCES = CsvTable(
    ("seed", "policy", "eval_task", "metric", "value"), ("seed", "eval_task", "policy", "metric"), 9
)


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    """Return the rows as a run writes them."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def mark_of(data: bytes) -> Mark:
    """Return the length and CRC-32 of a log."""
    return len(data), zlib.crc32(data)


@lru_cache(4096)  # The same few seeds, steps and tasks fill every file.
def _whole_number(text: str) -> int:
    if not (found := _WHOLE_NUMBER.fullmatch(text)):
        raise ValueError(f"{text!r} is not a whole number")
    return int(found[1])
