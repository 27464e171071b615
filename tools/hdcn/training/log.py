"""The training log: log.csv. It is an output only; a run's state is in run.json."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hdcn.utils.files import write_atomically


class LogRow(NamedTuple):
    """One row of log.csv. The field names are its column names."""

    iteration: int
    seconds: float  # total training time, without validation and checkpoints
    rate: float  # learning rate
    loss: float | None  # mean since the previous row; None at iteration 0
    psnr: float | None  # on the validation set at x2, in dB
    bicubic: float | None  # the same for the protocol's baseline, which is Lanczos for the photo model
    weight_norm: float | None = None  # L2 norm of all parameters after this iteration
    gradient_norm: float | None = None  # L2 norm of this iteration's gradient, before clipping


_REQUIRED_COLUMNS = {"iteration", "seconds", "rate"}


def write_log(path: Path, rows: Iterable[LogRow]) -> None:
    """Replace the CSV file `path` atomically."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([LogRow._fields, *rows])
    write_atomically(path, text.getvalue())


def read_log(path: Path) -> tuple[list[LogRow], bool]:
    """Return the readable rows of `path`, and whether they hold all of its content. A missing file has no rows.

    The file may have been saved by a spreadsheet: with other delimiters, decimal commas, blank lines or another order.
    """
    if not path.exists():
        return [], True
    lines = [line for line in path.read_text("utf-8-sig", errors="replace").splitlines() if line.strip(',;\t" ')]
    columns: list[str] = []
    delimiter = ","
    rows = []
    for line in lines:
        try:
            if set(columns) >= _REQUIRED_COLUMNS:
                rows.append(_parse_row(columns, _split_line(line, delimiter), delimiter))
            else:
                delimiter = max(",;\t|", key=line.count)
                columns = [cell.lower() for cell in _split_line(line, delimiter)]
        except (ValueError, csv.Error):
            continue
    has_only_known_columns = _REQUIRED_COLUMNS <= set(columns) <= {*LogRow._fields, ""}
    return rows, not lines or (has_only_known_columns and len(rows) == len(lines) - 1)


def _split_line(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _parse_row(columns: Sequence[str], cells: Sequence[str], delimiter: str) -> LogRow:
    """Raises ValueError if a value is missing or is not a number."""
    if delimiter != ",":
        cells = [cell.replace(",", ".") for cell in cells]
    texts = dict(zip(columns, cells, strict=False))
    iteration, seconds, rate, *optional_texts = (texts.get(name, "") for name in LogRow._fields)
    if any(cells[len(columns) :]) or not re.fullmatch(r"\d{1,15}(\.0)?", iteration):
        raise ValueError("not a log row")
    optional_values = (float(text) if text else None for text in optional_texts)
    return LogRow(int(float(iteration)), float(seconds), float(rate), *optional_values)
