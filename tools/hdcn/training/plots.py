"""Training curves: validation PSNR, loss, learning rate, and the weight and gradient norms."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hdcn.errors import ArgumentError, CheckpointError
from hdcn.training.log import LogRow
from hdcn.training.run_directory import RunDirectory
from hdcn.utils.dependencies import is_importable, require_module
from hdcn.utils.files import encode_text, write_atomically
from hdcn.utils.outputs import check_output_paths, write_output
from hdcn.utils.progress import logger

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Logs = Mapping[str, Sequence[LogRow]]

_FILE_FORMATS = ("svg", "png", "pdf")
_STAGE_LABEL_STYLE: dict[str, Any] = {"rotation": 90, "ha": "right", "va": "center", "color": "gray", "size": "x-small"}


class _Panel(NamedTuple):
    column: str
    title: str
    y_scale: str
    style: dict[str, Any]


_MAIN_PANELS = [
    _Panel("psnr", "validation PSNR at x2 (dB)", "linear", {"marker": "."}),
    _Panel("loss", "loss per patch", "log", {}),
    _Panel("rate", "learning rate", "linear", {"drawstyle": "steps-pre"}),
]
_NORM_PANELS = [
    _Panel("weight_norm", "weight norm (L2)", "linear", {}),
    _Panel("gradient_norm", "gradient norm (L2, before clipping)", "log", {}),
]


def create_curves_figure(logs: Logs, baseline: str = "bicubic", stage_ends: Sequence[Sequence[int]] = ()) -> "Figure":
    """Return a figure with one line for each named log, and norm panels if any log has norms.

    `stage_ends` has the stage ends of each run, which are marked where the curves reach them.
    """
    from matplotlib.figure import Figure  # slow to import

    has_norms = any(row.weight_norm is not None for log in logs.values() for row in log)
    panels = _MAIN_PANELS + _NORM_PANELS if has_norms else _MAIN_PANELS
    row_count = 2 if has_norms else 1
    figure = Figure(figsize=(11, 3.4 * row_count))
    figure.subplots_adjust(0.06, 0.15 / row_count, 0.98, 1 - 0.1 / row_count, wspace=0.27, hspace=0.36)
    last_iteration = max((row.iteration for log in logs.values() for row in log), default=0)
    for index, panel in enumerate(panels, 1):
        axes = figure.add_subplot(row_count, len(_MAIN_PANELS), index)
        _draw_panel(axes, panel, logs)
        if panel.column == "psnr":
            _draw_baseline_and_legend(axes, logs, baseline)
        _mark_stage_ends(axes, stage_ends, last_iteration)
    return figure


def plot_curves(logs: Logs, baseline: str = "bicubic", stage_ends: Sequence[Sequence[int]] = ()) -> str:
    """Return the figure of `create_curves_figure` as SVG text."""
    return _encode_figure(create_curves_figure(logs, baseline, stage_ends), "svg").decode()


def write_run_curves(run: RunDirectory) -> None:
    """Write curves.svg in the run's directory, if matplotlib can be imported."""
    if is_importable("matplotlib"):
        svg = plot_curves({run.recipe.name: run.log}, run.recipe.baseline, [run.recipe.stage_ends])
        write_atomically(run.directory / "curves.svg", svg)


def plot_runs(directories: Sequence[Path], output_path: Path, *, overwrite: bool = False) -> None:
    """Write the curves of several runs as SVG, PNG or PDF, by the suffix of `output_path`.

    A run is labeled with its directory's name, or with its path if two directories have the same name.

    Raises:
        ArgumentError: The suffix is none of those formats.
        CheckpointError: A directory has no run, or its run has no log rows.
        OutputExistsError: `output_path` may not be replaced.
    """
    file_format = output_path.suffix.lower().removeprefix(".")
    if file_format not in _FILE_FORMATS:
        message = f"{output_path} must end in .svg, .png or .pdf"
        raise ArgumentError(message, "out", parameter="out", value=output_path)
    require_module("matplotlib", "plotting curves")
    check_output_paths([output_path], overwrite=overwrite, inputs=[path / "curves.svg" for path in directories])
    runs = [RunDirectory(directory) for directory in directories]
    for run in runs:
        if not run.log:
            raise CheckpointError(f"the run in {run.directory} has no log rows", parameter="run", value=run.directory)
        if not run.is_log_lossless:
            logger.warning(f"skipping the unreadable lines or unknown columns in {run.directory / 'log.csv'}")

    labels = [directory.resolve().name for directory in directories]
    if len(set(labels)) < len(labels):
        labels = [str(directory) for directory in directories]
    logs = {label: run.log for label, run in zip(labels, runs, strict=True)}
    baseline = " or ".join(sorted({run.recipe.baseline for run in runs}))
    figure = create_curves_figure(logs, baseline, [run.recipe.stage_ends for run in runs])
    write_output(output_path, _encode_figure(figure, file_format))


def _draw_panel(axes: "Axes", panel: _Panel, logs: Logs) -> None:
    for log in logs.values():
        required_column = "loss" if panel.column == "rate" else panel.column  # iteration 0 has no learning rate
        rows = [row for row in log if getattr(row, required_column) is not None]
        axes.plot([row.iteration for row in rows], [getattr(row, panel.column) for row in rows], **panel.style)
    axes.set(title=panel.title, xlabel="iteration", yscale=panel.y_scale)
    axes.locator_params(axis="x", nbins=5, integer=True)


def _draw_baseline_and_legend(axes: "Axes", logs: Logs, baseline: str) -> None:
    # A file name that is not UTF-8 has surrogates, which matplotlib cannot draw.
    labels = [encode_text(name).decode() for name in logs]
    lines = list(axes.get_lines())
    levels = {round(row.bicubic, 3) for log in logs.values() for row in log if row.bicubic is not None}
    baseline_lines = [axes.axhline(level, color="gray", linestyle="--") for level in levels]  # one per validation set
    if baseline_lines:
        lines.append(baseline_lines[0])
        labels.append(baseline)
    for text in axes.legend(lines, labels, fontsize="small").get_texts():
        text.set_parse_math(False)


def _mark_stage_ends(axes: "Axes", stage_ends: Sequence[Sequence[int]], last_iteration: int) -> None:
    """Stage ends that all runs share are gray and labeled. Otherwise each run's have the color of its curve."""
    is_shared = len({tuple(ends) for ends in stage_ends}) == 1
    for run_index, ends in enumerate(stage_ends[:1] if is_shared else stage_ends):
        for stage, end in enumerate(ends, 1):
            if end > last_iteration:
                break
            axes.axvline(end, color="gray" if is_shared else f"C{run_index}", linestyle=":", linewidth=0.8)
            if is_shared:
                axes.text(end, 0.5, f"end of stage {stage}", transform=axes.get_xaxis_transform(), **_STAGE_LABEL_STYLE)


def _encode_figure(figure: "Figure", file_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=150)
    return buffer.getvalue()
