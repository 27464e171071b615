"""Rows as tables: for a terminal, Markdown and LaTeX."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hdcn.data.matching import get_dataset_title
from hdcn.evaluation.metrics import Score
from hdcn.models.loading import PRETRAINED

if TYPE_CHECKING:
    from hdcn.evaluation.results import Row

Column = Mapping[tuple[str, bool], Score]  # by method, and whether it was measured

_DIGITS = 2, 4  # of PSNR and SSIM
_CHANNEL_TITLES = {"rounded": "rounded Y", "luminance": "unrounded Y", "rgb": "RGB"}
_LATEX_MARKS = {1: r"\textbf{%s}", 2: r"\underline{%s}"}
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # at the start of a line they would modify the \\ before
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class RankedValue(NamedTuple):
    """A formatted PSNR or SSIM, and its rank in its column, from 1."""

    text: str
    rank: int


class TableLine(NamedTuple):
    """One method. Each cell holds a PSNR and an SSIM, a PSNR alone, or nothing."""

    name: str
    measured: bool
    cells: list[list[RankedValue]]


class Table(NamedTuple):
    """`headings` includes the column of method names."""

    headings: list[str]
    lines: list[TableLine]


def build_tables(rows: Sequence["Row"]) -> list[Table]:
    """Return a table for each scale, with a column for each dataset. A dataset with cases has a table of its own."""
    tables = []
    for scale in dict.fromkeys(row.scale for row in rows):
        columns = {}
        for name in dict.fromkeys(row.set for row in rows if row.scale == scale):
            cell_rows = [row for row in rows if (row.set, row.scale) == (name, scale)]
            count = cell_rows[0].pictures
            title = f"{name} ({count} image{'s' * (count != 1)})"
            case_columns = {
                case: {(row.method, True): Score(row.cases[case].psnr, math.nan) for row in cell_rows}
                for case in cell_rows[0].cases
            }
            if case_columns:
                tables.append(_build_table(f"x{scale}, {title}", {**case_columns, "mean": _make_column(cell_rows)}))
            else:
                columns[title] = _make_column(cell_rows)
        if columns:
            tables.append(_build_table(f"x{scale}", columns))
    return tables


def format_text(rows: Sequence["Row"], notes: Sequence[str]) -> str:
    """Return the notes, then the tables with aligned columns."""
    text = list(notes)
    for table in build_tables(rows):
        lines = _format_cells(table, str, {})
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        text += ["", *("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)]
    return "\n".join(text)


def format_markdown(rows: Sequence["Row"], notes: Sequence[str]) -> str:
    """Return the notes as a list, then the tables."""
    notes = [*notes, "The best is bold, and the second best italic."]
    blocks = ["\n".join(f"- {_escape_markdown(note)}" for note in notes)]
    for table in build_tables(rows):
        headings, *lines = _format_cells(table, _escape_markdown, {1: "**%s**", 2: "*%s*"})
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in (headings, ["---"] * len(headings), *lines)))
    return "\n\n".join(blocks) + "\n"


def format_latex(rows: Sequence["Row"], notes: Sequence[str]) -> str:
    """Return one booktabs `tabular` with a block of lines for each scale. The notes become comments."""
    datasets = list(dict.fromkeys(row.set for row in rows))
    titles = [get_dataset_title(Path(name)) for name in datasets]
    if len(set(titles)) < len(titles):
        titles = datasets
    text = [f"% {_join_lines(note)}" for note in (r"Requires \usepackage{booktabs}.", *notes)]
    text += [rf"\begin{{tabular}}{{lc{'c' * len(datasets)}}}", r"\toprule"]
    text.append(_join_latex_cells(["Method", "Scale", *map(_escape_latex, titles)]))
    text.append(_join_latex_cells(["", "", *["PSNR / SSIM"] * len(datasets)]))
    for scale in sorted({row.scale for row in rows}):
        text += [r"\midrule", *_format_latex_block([row for row in rows if row.scale == scale], datasets)]
    text.append(r"\bottomrule")
    for footnote in _list_latex_footnotes(rows):
        text.append(rf"\multicolumn{{{len(datasets) + 2}}}{{l}}{{\footnotesize {footnote}}} \\")
    return "\n".join([*text, r"\end{tabular}", ""])


def _format_latex_block(rows: Sequence["Row"], datasets: Sequence[str]) -> list[str]:
    """The baselines come first, then the published methods, then the other measured ones."""
    columns = [_make_column([row for row in rows if row.set == name]) for name in datasets]
    methods = {(row.method, row.measured): row for row in rows}
    lines = []
    for key, row in sorted(methods.items(), key=lambda item: (item[0][0] not in ("bicubic", "Lanczos"), item[0][1])):
        name = _escape_latex(_get_method_title(row)) + ("" if row.measured else r"$^\dagger$")
        cells = [_format_cell(_rank_score(column, key), _LATEX_MARKS) for column in columns]
        lines.append(_join_latex_cells([name, rf"$\times${row.scale}", *cells]))
    return lines


def _list_latex_footnotes(rows: Sequence["Row"]) -> list[str]:
    footnotes = [f"Measured on {_CHANNEL_TITLES[row.settings.channels]}." for row in rows[:1] if row.settings]
    if not all(row.measured for row in rows):
        footnotes.append(r"$^\dagger$ Published, on rounded Y (MATLAB) or unrounded Y (SwinIR-light).")
    return footnotes


def _get_method_title(row: "Row") -> str:
    """Replace the default name `model` by one that a paper can print."""
    if row.method == "bicubic":
        return "Bicubic"
    if not (row.model and re.fullmatch(r"model(\+|, one pass\+?)?", row.method)):
        return row.method
    if row.model.recipe == "unknown":
        title = Path(row.model.weights).stem
    elif row.model.weights == "hdcn":
        title = "HDCN"
    else:
        title = f"HDCN ({row.model.weights if row.model.weights in PRETRAINED else row.model.recipe})"
    return title + row.method.removeprefix("model")


def _make_column(rows: Sequence["Row"]) -> Column:
    return {(row.method, row.measured): Score(row.psnr, row.ssim) for row in rows}


def _build_table(title: str, columns: Mapping[str, Column]) -> Table:
    lines = []
    for method, measured in dict.fromkeys(key for column in columns.values() for key in column):
        cells = [_rank_score(column, (method, measured)) for column in columns.values()]
        lines.append(TableLine(f"{method} ({'measured' if measured else 'published'})", measured, cells))
    return Table([title, *columns], lines)


def _rank_score(column: Column, key: tuple[str, bool]) -> list[RankedValue]:
    """Values that print alike share a rank."""
    ranked = []
    for index, value in enumerate(column.get(key, ())):
        if not math.isnan(value):
            digits = _DIGITS[index]
            rounded = {round(score[index], digits) for score in column.values()}
            ranked.append(RankedValue(f"{value:.{digits}f}", 1 + sum(v > round(value, digits) for v in rounded)))
    return ranked


def _format_cells(table: Table, escape: Callable[[str], str], marks: Mapping[int, str]) -> list[list[str]]:
    lines = [[escape(line.name), *(_format_cell(cell, marks) for cell in line.cells)] for line in table.lines]
    return [list(map(escape, table.headings)), *lines]


def _format_cell(values: Sequence[RankedValue], marks: Mapping[int, str]) -> str:
    return " / ".join(marks.get(value.rank, "%s") % value.text for value in values) or "-"


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#!@])", r"\\\1", _join_lines(text))


def _escape_latex(text: str) -> str:
    return _join_lines(text).translate(_LATEX_ESCAPES)


def _join_latex_cells(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _join_lines(text: str) -> str:
    return " ".join(text.split())
