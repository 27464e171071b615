"""The results of scoring: rows, the published rows, and the files that they are written to."""

import csv
import io
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hdcn.errors import ArgumentError
from hdcn.evaluation import tables
from hdcn.evaluation.metrics import Score, average_scores
from hdcn.utils.arguments import check_choice, convert_path_argument
from hdcn.utils.outputs import check_output_paths, write_output
from hdcn.utils.paths import StrPath

PUBLISHED_CONVENTION = "as their sources give them: on rounded Y if scored in MATLAB, on unrounded Y for SwinIR-light"


@dataclass(frozen=True)
class ScoreSettings:
    """What moves a score besides the images. `protocol` is None for `score`; `border` is None for the scale."""

    protocol: str | None
    channels: str
    border: int | None = None
    peak: float | None = None


@dataclass(frozen=True)
class ModelInfo:
    """Which weights a row is of, and how they were run. `recipe` is "unknown" unless hdcn trained them."""

    weights: str
    sha256: str
    recipe: str
    iteration: int | None
    passes: str
    engine: str
    ensemble: bool = False
    deploy: str | None = None


class ImageScore(NamedTuple):
    """One method's score on one image. `picture` is its path within the dataset; `case` names the degradation."""

    method: str
    set: str
    scale: int
    picture: str
    case: str
    psnr: float
    ssim: float


@dataclass(frozen=True)
class Row:
    """One method's mean on one dataset at one scale.

    Attributes:
        ssim: NaN if none was published.
        source: "measured", or where the figures were published.
        pictures: The number of images in the mean.
        results: The directory of an external method's result files.
        cases: The mean for each everyday degradation; `psnr` and `ssim` are the mean of these.
    """

    method: str
    set: str
    scale: int
    psnr: float
    ssim: float
    source: str = "measured"
    pictures: int | None = None
    settings: ScoreSettings | None = None
    model: ModelInfo | None = None
    results: str | None = None
    cases: Mapping[str, Score] = field(default_factory=dict)

    @property
    def measured(self) -> bool:
        """Whether hdcn computed the figures."""
        return self.source == "measured"


@dataclass(frozen=True)
class Scores:
    """What `bench` and `score` return. It prints as their table, and displays as one in a notebook.

    Attributes:
        rows: The measured rows, then the published ones.
        pictures: The score of each method on each image.
        notes: What was measured, and how.
        remarks: The warnings, each of which was also logged.
    """

    rows: list[Row]
    pictures: list[ImageScore]
    notes: list[str]
    remarks: list[str]

    def row(self, method: str, set: str, scale: int) -> Row:
        """Return the measured row of this name, or else the published one. Raises KeyError if there is neither."""
        return {(row.method, row.set, row.scale): row for row in reversed(self.rows)}[method, set, scale]

    def __str__(self) -> str:
        return tables.format_text(self.rows, self.notes)

    def _repr_markdown_(self) -> str:
        return tables.format_markdown(self.rows, self.notes + self.remarks)


def compute_mean_row(
    scores: Sequence[ImageScore], settings: ScoreSettings, model: ModelInfo | None, results: str | None
) -> Row:
    """Average one method's scores on one dataset at one scale: over images, then over cases."""
    cases = {
        case: average_scores([Score(score.psnr, score.ssim) for score in scores if score.case == case])
        for case in dict.fromkeys(score.case for score in scores)
    }
    first = scores[0]
    return Row(
        first.method,
        first.set,
        first.scale,
        *average_scores(list(cases.values())),
        pictures=len(scores) // len(cases),
        settings=settings,
        model=model,
        results=results,
        cases=cases if first.case else {},
    )


def read_published_rows() -> list[Row]:
    """Return the figures that other papers report for the paper's protocol."""
    with Path(__file__).with_name("published.csv").open(newline="", encoding="utf-8") as file:
        return [
            Row(r["method"], r["set"], int(r["scale"]), float(r["psnr"]), float(r["ssim"] or math.nan), r["source"])
            for r in csv.DictReader(file)
        ]


class OutputFiles:
    """The files that scores will be written to. Creating it checks them, so that a refusal comes before the work."""

    def __init__(self, outputs: Mapping[str, StrPath] | None, inputs: Iterable[Path], overwrite: bool) -> None:
        """`outputs` maps any of "json", "csv", "per_picture", "markdown" and "latex" to a path."""
        if not isinstance(outputs, Mapping | None):
            message = f"outputs must map each format to a path, as {{'json': 'scores.json'}} does, not {outputs!r}"
            raise ArgumentError(message, parameter="outputs", value=outputs)
        self._paths = {name: convert_path_argument("outputs", path) for name, path in (outputs or {}).items()}
        formats: dict[str, str] = {}
        for name, path in self._paths.items():
            check_choice("outputs", name, list(_FORMATTERS))
            other = formats.setdefault(os.path.realpath(path), name)
            if other != name:
                raise ArgumentError(f"{path} cannot hold both {other} and {name}", parameter="outputs", value=path)
        check_output_paths(self._paths.values(), overwrite=overwrite, inputs=inputs)

    def write(self, scores: Scores) -> None:
        """Write every file."""
        for name, path in self._paths.items():
            write_output(path, _FORMATTERS[name](scores))


def _make_record(row: Row) -> dict[str, Any]:
    record = {name: getattr(row, name) for name in ("method", "set", "scale", "psnr", "ssim", "source")}
    if row.pictures is not None:
        record["pictures"] = row.pictures
    if row.model:
        record |= asdict(row.model)
    if row.results:
        record["results"] = row.results
    if row.settings:
        record |= asdict(row.settings) | {"border": row.scale if row.settings.border is None else row.settings.border}
    return record


def _format_json(scores: Scores) -> str:
    def replace_nonfinite(score: Score) -> dict[str, float | None]:  # JSON has no infinity or NaN
        return {name: value if math.isfinite(value) else None for name, value in score._asdict().items()}

    records = []
    for row in scores.rows:
        record = _make_record(row) | replace_nonfinite(Score(row.psnr, row.ssim))
        if row.cases:
            record["cases"] = {case: replace_nonfinite(score) for case, score in row.cases.items()}
        records.append(record)
    return json.dumps(records, indent=1) + "\n"


def _format_rows_csv(scores: Scores) -> str:
    return _format_csv(
        [_make_record(row) | {f"psnr, {case}": score.psnr for case, score in row.cases.items()} for row in scores.rows]
    )


def _format_csv(records: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for record in records for key in record)))
    writer.writeheader()
    writer.writerows({key: _escape_formula(value) for key, value in record.items()} for record in records)
    return text.getvalue()


def _escape_formula(value: object) -> object:
    """Keep a spreadsheet from evaluating a name."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


_FORMATTERS: dict[str, Callable[[Scores], str]] = {
    "json": _format_json,
    "csv": _format_rows_csv,
    "per_picture": lambda scores: _format_csv([score._asdict() for score in scores.pictures]),
    "markdown": Scores._repr_markdown_,
    "latex": lambda scores: tables.format_latex(scores.rows, scores.notes + scores.remarks),
}
