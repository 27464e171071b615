"""`hdcn report`: the paper's claims, tables and figures for one model, as a self-contained HTML page."""

import base64
import io
from pathlib import Path

import numpy as np

from hdcn.errors import ArgumentError
from hdcn.evaluation.benchmark import Benchmark
from hdcn.evaluation.tables import build_tables
from hdcn.experiments.ablation import CROPS_NAME
from hdcn.experiments.figures import Box, Comparison, draw_overview
from hdcn.experiments.findings import collect_findings, describe_model, draw_plots, render_template
from hdcn.experiments.records import Experiment, find_experiment, find_run
from hdcn.experiments.report_images import ImageExhibits, compare_stages, select_example_patches
from hdcn.image_io.metadata import Metadata
from hdcn.image_io.write import Encoding
from hdcn.utils.arrays import Array
from hdcn.utils.dependencies import require_module
from hdcn.utils.outputs import check_output_paths, write_output
from hdcn.utils.progress import ProgressCallback

_MAX_SLIDER_SIZE = 1200  # pixels


def write_report(
    benchmark: Benchmark,
    output_path: Path,
    *,
    run: Path | None = None,
    data: Path | None = None,
    ablation: Path | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> None:
    """Score `benchmark`, and write the page about its first model. See `find_experiment` for the directories.

    Raises:
        ArgumentError: `output_path` is not an HTML file, or the benchmark has no weights that hdcn can read.
        HdcnError: A directory is of another experiment, or `output_path` may not be replaced.
    """
    check_report_path(output_path)
    if not benchmark.weights:
        raise ArgumentError("the report needs weights that hdcn can read", "weights", "deploy", parameter="weights")
    check_output_paths([output_path], overwrite=overwrite, inputs=benchmark.list_inputs())
    experiment = find_experiment(benchmark.weights, run=run, data=data, ablation=ablation)
    if experiment.run or experiment.shards or experiment.ablation:
        require_module("matplotlib", "the report")
    images = ImageExhibits(benchmark, progress)
    scores = benchmark.run(progress=progress, result_callback=images.store_result)
    descriptions = {
        name: describe_model(model, experiment.run if name == experiment.name else find_run(model))
        for name, model in benchmark.weights.items()
    }
    page = render_template(
        "report.html",
        findings=collect_findings(experiment, scores.rows),
        descriptions=descriptions,
        scores=scores,
        plots=draw_plots(experiment),
        patches=select_example_patches(experiment.shards, progress) if experiment.shards else None,
        stages=compare_stages(experiment, benchmark),
        images=images,
        baseline_name=benchmark.protocol.baseline.name,
        ablation_crops=_read_ablation_crops(experiment),
        build_tables=build_tables,
        draw_overview=draw_overview,
        get_slider_box=_get_slider_box,
        encode_url=_encode_data_url,
    )
    write_output(output_path, page)


def check_report_path(path: Path) -> None:
    """Raise ArgumentError unless `path` is named as an HTML file."""
    if path.suffix.lower() not in (".html", ".htm"):
        message = f"{path} must end in .html; for a PDF, print that page from a browser"
        raise ArgumentError(message, "out", parameter="out", value=path)


def _read_ablation_crops(experiment: Experiment) -> bytes | None:
    path = experiment.ablation.directory / CROPS_NAME if experiment.ablation else None
    return path.read_bytes() if path and path.exists() else None


def _get_slider_box(comparison: Comparison) -> Box:
    """The whole image, or the part of a large one around the crop."""
    image_height, image_width = comparison.panels[0].image.shape[:2]
    width = min(image_width, _MAX_SLIDER_SIZE)
    height = min(image_height, _MAX_SLIDER_SIZE)
    x = min(max(0, comparison.box.x - width // 2), image_width - width)
    y = min(max(0, comparison.box.y - height // 2), image_height - height)
    return Box(x, y, width, height)


def _encode_data_url(image: Array | bytes) -> str:
    """`image` is 8-bit pixels or a PNG file."""
    if not isinstance(image, bytes):
        buffer = io.BytesIO()
        Encoding("PNG", None).write(buffer, [(np.atleast_3d(image), Metadata())])
        image = buffer.getvalue()
    return f"data:image/png;base64,{base64.b64encode(image).decode()}"
