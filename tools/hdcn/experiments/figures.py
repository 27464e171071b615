"""Visual comparisons: one crop of an image from each method, for `hdcn figure`, the report, the demo and ablations."""

import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from hdcn.data.algd import compute_algd, make_bicubic_input
from hdcn.data.datasets import ImageDataset, ImageSource
from hdcn.data.matching import match_dataset
from hdcn.errors import ArgumentError, DatasetError
from hdcn.evaluation.benchmark import ModelFactory, check_unique_names, name_models
from hdcn.evaluation.methods import Method
from hdcn.evaluation.metrics import Score, check_peak
from hdcn.evaluation.pipeline import Cell, Evaluation
from hdcn.evaluation.protocols import PAPER, check_scorable
from hdcn.evaluation.results import ScoreSettings
from hdcn.experiments.plots import encode_figure
from hdcn.image_io.discovery import has_image_suffix
from hdcn.image_io.y_channel import convert_to_rgb, convert_to_y_channel
from hdcn.utils.arrays import Array
from hdcn.utils.dependencies import require_module
from hdcn.utils.files import encode_text
from hdcn.utils.outputs import check_output_paths, write_output
from hdcn.utils.paths import StrPath
from hdcn.utils.progress import logger
from matlab_compat import modcrop

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BOX_COLOR = "#e8261c"

_DEFAULT_CROP_SIZE = 80
_SHEET_GAP = 4  # pixels
_SHEET_TITLE_HEIGHT = 30
_PANEL_INCHES = 1.5  # the size of a square crop
_CAPTION_INCHES = 0.42
_GAP_INCHES = 0.08
_MAX_OVERVIEW_SIZE = 1600  # pixels


class Box(NamedTuple):
    """A rectangle in HR pixels, from the top left corner."""

    x: int
    y: int
    width: int
    height: int

    def crop(self, image: Array) -> Array:
        """Return a view of this part of `image`."""
        return image[self.y : self.y + self.height, self.x : self.x + self.width]


class Panel(NamedTuple):
    """One method's complete 8-bit image, height x width x 1 or 3. The ground truth has no score."""

    name: str
    image: Array
    score: Score | None = None

    @property
    def caption(self) -> str:
        """The name, and on a second line the PSNR and SSIM."""
        return self.name + (f"\n{self.score.psnr:.2f} / {self.score.ssim:.4f}" if self.score else "\nPSNR / SSIM")


class Comparison(NamedTuple):
    """Several methods' results for one image. The first panel is the ground truth."""

    title: str
    box: Box
    panels: list[Panel]


def write_figure(
    image_path: Path,
    scale: int,
    output_path: Path,
    *,
    weights: Mapping[str, StrPath],
    results: Mapping[str, Path],
    box: Box | None = None,
    passes: str = "cascade",
    ensemble: bool = False,
    deploy: Path | None = None,
    engine: str = "auto",
    precision: str = "fp32",
    channels: str | None = None,
    peak: float | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Downscale the HR image by the paper's protocol, and write each method's crop with its score, as PNG or PDF.

    `box` defaults to the region where bicubic loses the most detail. The other keywords are those of `hdcn.bench`.

    Raises:
        ArgumentError: `output_path` has another suffix, or `box` is not inside the image.
        HdcnError: The image, a result, the weights or the output path is invalid, or the image's path labels it LR.
    """
    file_format = output_path.suffix.lower().removeprefix(".")
    if file_format not in ("png", "pdf"):
        raise ArgumentError(f"{output_path} must end in .png or .pdf", "out", parameter="out", value=output_path)
    require_module("matplotlib", "drawing a figure")
    if not image_path.is_file():
        raise DatasetError(f"{image_path} is not an image file", "image", parameter="image", value=image_path)
    _check_ground_truth(image_path)
    source = ImageSource(image_path, scale)
    _check_box(box, source)

    settings = ScoreSettings(PAPER.name, channels or PAPER.channels, peak=check_peak(peak))
    evaluation = make_image_evaluation(source, settings)
    factory = ModelFactory(name_models(weights), passes, ensemble, deploy, engine, precision)
    for name, location in results.items():
        evaluation.add_result_files(name, location)
    evaluation.methods = [
        PAPER.baseline,
        *evaluation.methods,
        *factory.open_methods(parallel_tiles=True, pixel_count=0),
    ]
    check_unique_names([method.name for method in evaluation.methods])
    check_output_paths([output_path], overwrite=overwrite, inputs=evaluation.list_inputs())

    for name, loaded in factory.weights.items():
        if scale > 2 and passes == "cascade" and loaded.provenance.recipe is None:
            logger.warning(f"{name} is cascaded beyond x2; a multi-scale model such as VDSR needs --passes single")
    comparison = compare_methods(evaluation, evaluation.methods, source, box)
    write_output(output_path, encode_figure(_draw_comparison(comparison), file_format, dpi=300))
    return comparison


def make_image_evaluation(source: ImageSource, settings: ScoreSettings) -> Evaluation:
    """Return an evaluation of one image by the paper's protocol, with no methods."""
    directory = source.hr_path.parent
    name = str(directory.absolute())
    datasets = {name: ImageDataset(directory, {source.hr_path: None})}
    return Evaluation(PAPER, settings, datasets, [Cell(name, source.scale, [source])])


def compare_methods(
    evaluation: Evaluation, methods: Sequence[Method], source: ImageSource, box: Box | None = None
) -> Comparison:
    """Upscale and score `source` with each of `methods`, in the last case of the evaluation's protocol."""
    panels = []
    for method in methods:
        sr_image, hr_image, score = evaluation.evaluate_image(method, source)
        panels.append(Panel(method.name, convert_to_8_bits(sr_image, hr_image), score))
    box = box or find_detailed_box(convert_to_y_channel(hr_image), _DEFAULT_CROP_SIZE)
    title = ", ".join(
        filter(None, [source.hr_path.name, f"x{source.scale}", evaluation.protocol.list_cases(source)[-1]])
    )
    return Comparison(title, box, [Panel("ground truth", convert_to_8_bits(hr_image, hr_image)), *panels])


def find_detailed_box(y_channel: Array, size: int) -> Box:
    """Return the square of at most `size` pixels whose bicubic residual at x2 has the highest ALGD."""
    hr_image = modcrop(convert_to_8_bits(y_channel, y_channel), 2)
    size = min(size, *hr_image.shape)
    stride = max(1, size // 4)
    algd = compute_algd(hr_image - make_bicubic_input(hr_image), size, stride)
    row, column = divmod(int(algd.argmax()), algd.shape[1])
    return Box(column * stride, row * stride, size, size)


def convert_to_8_bits(image: Array, hr_image: Array) -> Array:
    """Scale a 16-bit `image` by the bit depth that `hr_image` uses, so that 12-bit data is not displayed as black."""
    if image.itemsize == 1:
        return image
    max_value = 2 ** max(8, int(hr_image.max()).bit_length()) - 1
    return np.rint(image * (255 / max_value)).clip(0, 255).astype(np.uint8)


def draw_overview(comparison: Comparison, max_size: int) -> Array:
    """Return the ground truth in RGB with the box outlined, downscaled to at most `max_size` pixels."""
    hr_image = comparison.panels[0].image
    overview = Image.fromarray(convert_to_rgb(hr_image))
    overview.thumbnail((max_size, max_size))
    factor = overview.width / hr_image.shape[1]
    x, y, width, height = (round(value * factor) for value in comparison.box)
    corners = x, y, x + max(0, width - 1), y + max(0, height - 1)
    ImageDraw.Draw(overview).rectangle(corners, outline=BOX_COLOR, width=max(2, max(overview.size) // 160))
    return np.asarray(overview)


def encode_contact_sheet(crops: Mapping[str, Array], magnification: int) -> bytes:
    """Return a PNG of equally sized 8-bit crops in one row, each under its title."""
    height, width = (length * magnification for length in next(iter(crops.values())).shape[:2])
    step = width + _SHEET_GAP
    sheet = Image.new("RGB", (len(crops) * step - _SHEET_GAP, height + _SHEET_TITLE_HEIGHT), "white")
    for index, (title, pixels) in enumerate(crops.items()):
        magnified = pixels.repeat(magnification, axis=0).repeat(magnification, axis=1)
        sheet.paste(Image.fromarray(magnified), (index * step, _SHEET_TITLE_HEIGHT))
        ImageDraw.Draw(sheet).text((index * step + _SHEET_GAP, _SHEET_GAP), title, "black", font_size=18)
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG")
    return buffer.getvalue()


def _check_ground_truth(image_path: Path) -> None:
    """Apply the rules by which `hdcn bench` rejects or skips a file in the directory of `image_path`."""
    directory = image_path.parent
    try:
        match_dataset(directory, [image_path])
    except DatasetError:
        message = f"{image_path} is an LR image by its path: name its ground truth, or copy it to an unlabeled path"
        raise DatasetError(message, "image", parameter="role", value=image_path) from None
    paths = sorted(filter(has_image_suffix, directory.glob("[!.]*")))
    # `lr_directory` without `lr_paths` turns pairing off, so an unpaired LR image beside it is no error.
    if image_path in match_dataset(directory, [image_path, *paths], lr_directory=directory).skipped_paths:
        logger.warning(f"{image_path} is named after another image beside it, so it may not be the ground truth")


def _check_box(box: Box | None, source: ImageSource) -> None:
    height, width = check_scorable(source, source.scale)
    if box and not (0 <= box.x < box.x + box.width <= width and 0 <= box.y < box.y + box.height <= height):
        message = (
            f"box={','.join(map(str, box))} is not inside {source.hr_path}, "
            f"which is {width}x{height} when cropped for x{source.scale}"
        )
        raise ArgumentError(message, "box", parameter="box", value=box)


def _draw_comparison(comparison: Comparison) -> "Figure":
    """The overview is on the left, as high as the grid of crops on its right. Lengths are in inches."""
    from matplotlib.figure import Figure  # slow to import

    box = comparison.box
    row_count = 1 if len(comparison.panels) <= 3 else max(2, math.ceil(len(comparison.panels) / 5))
    column_count = math.ceil(len(comparison.panels) / row_count)
    crop_width = _PANEL_INCHES * min(1.5, max(1, box.width / box.height))
    crop_height = min(_PANEL_INCHES, crop_width * box.height / box.width)
    row_height = crop_height + _CAPTION_INCHES
    column_width = crop_width + _GAP_INCHES
    overview = draw_overview(comparison, _MAX_OVERVIEW_SIZE)
    overview_height = row_count * row_height - _CAPTION_INCHES
    overview_width = max(_PANEL_INCHES, overview_height * min(2, overview.shape[1] / overview.shape[0]))
    figure_width = overview_width + column_count * column_width + 2 * _GAP_INCHES
    figure_height = row_count * row_height + _GAP_INCHES
    figure = Figure(figsize=(figure_width, figure_height))

    def draw_image(image: Array, caption: str, left: float, top: float, size: tuple[float, float], mode: str) -> None:
        width, height = size
        bottom = figure_height - top - height
        axes = figure.add_axes(
            (left / figure_width, bottom / figure_height, width / figure_width, height / figure_height)
        )
        axes.imshow(convert_to_rgb(image), interpolation=mode)
        axes.set_axis_off()
        caption = encode_text(caption).decode()  # matplotlib cannot draw the surrogates of a file name
        font_size = min(9, 110 * width / max(map(len, caption.split("\n"))))  # so that the longest line fits
        position = (left + width / 2) / figure_width, (bottom - 0.05) / figure_height
        figure.text(*position, caption, ha="center", va="top", size=font_size, parse_math=False)

    draw_image(overview, comparison.title, _GAP_INCHES, _GAP_INCHES, (overview_width, overview_height), "auto")
    for index, panel in enumerate(comparison.panels):
        row, column = divmod(index, column_count)
        left = overview_width + 2 * _GAP_INCHES + column * column_width
        top = _GAP_INCHES + row * row_height
        draw_image(box.crop(panel.image), panel.caption, left, top, (crop_width, crop_height), "none")
    return figure
