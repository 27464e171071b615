"""The scoring pipeline under `bench` and `score`: every method on every image, then means and warnings."""

import hashlib
import json
import math
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL

import matlab_compat
from hdcn.data.datasets import ImageDataset, ImageSource, describe_skipped_files
from hdcn.data.matching import MatchRequest, make_directory_name
from hdcn.errors import DatasetError
from hdcn.evaluation.image_files import (
    ResultFiles,
    check_image_outputs,
    clip_to_y_range,
    get_image_path,
    upscale_chroma,
    write_png,
)
from hdcn.evaluation.methods import EvaluationSample, Method, convert_to_gray, merge_chroma
from hdcn.evaluation.metrics import (
    CHANNELS,
    Score,
    compute_psnr,
    compute_score,
    is_constant,
    resolve_peak,
    select_channels,
)
from hdcn.evaluation.protocols import Protocol, check_scorable
from hdcn.evaluation.results import (
    PUBLISHED_CONVENTION,
    ImageScore,
    OutputFiles,
    Row,
    Scores,
    ScoreSettings,
    compute_mean_row,
)
from hdcn.inference.cascade import count_output_pixels
from hdcn.utils.arguments import check_callback, check_flag, convert_path_argument
from hdcn.utils.arrays import Array
from hdcn.utils.files import hash_file
from hdcn.utils.machine import get_thread_count
from hdcn.utils.parallel import map_in_threads, raise_if_cancelled
from hdcn.utils.paths import StrPath, get_cache_directory
from hdcn.utils.progress import ProgressCallback, ProgressTracker, logger
from matlab_compat import modcrop

MethodScores = dict[str, list[Score]]  # by method: a score for each case, or none for a constant image
ResultCallback = Callable[[Method, EvaluationSample, Array], object]

_MAX_THREAD_COUNT = 16  # each thread holds an image in floats
_MIN_GAIN = 0.05  # dB over the baseline
_BASELINE_SAMPLE_COUNT = 4  # images on which a baseline that has no row is computed
_BASELINE_CROP_SIZE = 96  # in HR pixels
_MIN_BASELINE_LR_SIZE = 16
_MIN_REPORTED_SAVE_ERROR = 0.005  # dB


class Cell(NamedTuple):
    """One dataset at one scale."""

    set: str
    scale: int
    sources: list[ImageSource]


class ImageResult(NamedTuple):
    """One method's SR image, the cropped ground truth, and the score. Both are height x width x 1 or 3."""

    sr_image: Array
    hr_image: Array
    score: Score


@dataclass
class Evaluation:
    """Matched images and methods, ready to be scored.

    Attributes:
        cells: What is scored; `datasets` has each cell's dataset by name.
        methods: One row each. The protocol's baseline is computed on a few crops if it is not among them.
        published_rows: Appended to the measured rows.
    """

    protocol: Protocol
    settings: ScoreSettings
    datasets: dict[str, ImageDataset]
    cells: list[Cell]
    methods: list[Method] = field(default_factory=list)
    published_rows: list[Row] = field(default_factory=list)

    def add_result_files(self, name: str, location: Path) -> ResultFiles:
        """Match an external method's files to all cells, and append it to `methods`. Raises DatasetError."""
        requests = [
            MatchRequest(name, self.datasets[name].directory, [source.hr_path for source in sources], scale, case)
            for name, scale, sources in self.cells
            for case in self.protocol.list_cases(sources[0])
        ]
        dataset_paths = [path for dataset in self.datasets.values() for path in dataset.list_files()]
        method = ResultFiles(name, location, requests, dataset_paths)
        self.methods.append(method)
        return method

    def list_inputs(self) -> list[Path]:
        """Return every file that is read, which no output may replace."""
        paths = [path for dataset in self.datasets.values() for path in dataset.list_files()]
        return paths + [path for method in self.methods for path in method.paths]

    def evaluate_image(self, method: Method, source: ImageSource, case: str | None = None) -> ImageResult:
        """Return one method's result and score for one image, by default in its last case.

        A Y channel is given bicubic's color, as `save` does. A result file keeps its own.
        """
        images = _SourceImages(self, source)
        case = self.protocol.list_cases(source)[-1] if case is None else case
        sr_image, hr_image = images.run_method(method, case)
        score = compute_score(*images.select_channels(sr_image, hr_image), images.border, images.peak)
        return ImageResult(images.add_color(sr_image), images.hr_image, score)

    def run(
        self,
        *,
        outputs: Mapping[str, StrPath] | None = None,
        save: StrPath | None = None,
        overwrite: bool = False,
        progress: ProgressCallback | None = None,
        result_callback: ResultCallback | None = None,
    ) -> Scores:
        """Score everything, and write `outputs` and the images in `save`, as `bench` documents.

        `result_callback` receives each SR image that is computed, from any thread.
        """
        check_callback("progress", progress)
        check_flag("overwrite", overwrite)
        output_files = OutputFiles(outputs, self.list_inputs(), overwrite)
        saved_paths = {} if save is None else self._plan_saved_paths(convert_path_argument("save", save), overwrite)
        scorer = _Scorer(self, saved_paths, result_callback)
        scores = self._summarize(scorer.score_all(progress), scorer.list_warnings())
        for warning in scores.remarks:
            logger.warning(warning)
        output_files.write(scores)
        return scores

    def list_methods(self, cell: Cell) -> list[Method]:
        """Return the methods that can run on `cell`: all, unless its LR images are at HR size."""
        source = cell.sources[0]
        restricted = [method for method in self.methods if method.accepts_pre_upscaled]
        is_restricted = source.lr_path and restricted != self.methods and source.make_y_pair().is_pre_upscaled
        return restricted if is_restricted else self.methods

    def get_border(self, source: ImageSource) -> int:
        """Return the number of pixels that are shaved from each side."""
        return source.scale if self.settings.border is None else self.settings.border

    @property
    def has_baseline_row(self) -> bool:
        """Whether the protocol's baseline is among the methods."""
        return self.protocol.baseline in self.methods

    def _plan_saved_paths(self, directory: Path, overwrite: bool) -> dict[tuple[ImageSource, str, str], list[Path]]:
        """By source, method and case. A source has several paths if its dataset is listed under several names."""
        paths: dict[tuple[ImageSource, str, str], list[Path]] = {}
        computed = [method for method in self.methods if not isinstance(method, ResultFiles)]
        for name, scale, sources in self.cells:
            for method in computed:
                parent = directory / make_directory_name(method.name) / make_directory_name(name) / f"x{scale}"
                for source in sources:
                    for case in self.protocol.list_cases(source):
                        path = get_image_path(parent, case, self.datasets[name].get_image_name(source))
                        paths.setdefault((source, method.name, case), []).append(path)
        inputs = [dataset.directory for dataset in self.datasets.values()]
        inputs += [method.directory for method in self.methods if isinstance(method, ResultFiles)]
        check_image_outputs([path for group in paths.values() for path in group], inputs, overwrite)
        return paths

    def _summarize(self, measured: Mapping[ImageSource, MethodScores], scorer_warnings: list[str]) -> Scores:
        constant = {source for source, by_method in measured.items() if self._is_trivial(by_method)}
        rows = []
        image_scores = []
        for cell in self.cells:
            sources = [source for source in cell.sources if source not in constant]
            if not sources:
                raise DatasetError(f"every image in {cell.set} is constant", parameter="sets", value=cell.set)
            for method in self.list_methods(cell):
                scores = []
                for source in sources:
                    name = self.datasets[cell.set].get_image_name(source)
                    for case, score in zip(
                        self.protocol.list_cases(source), measured[source][method.name], strict=True
                    ):
                        scores.append(ImageScore(method.name, cell.set, cell.scale, name, case, *score))
                location = str(method.location) if isinstance(method, ResultFiles) else None
                rows.append(compute_mean_row(scores, self.settings, method.model_info, location))
                image_scores += scores
        warnings = [
            *describe_constant_images(sorted(source.hr_path for source in constant)),
            *_describe_perfect_results(image_scores),
            *self._describe_missing_gains(rows),
            *scorer_warnings,
            *_describe_cascaded_external_models(rows),
            *self._describe_rounded_cells(),
            *self._describe_empty_cells(),
            *self._describe_unused_files(),
        ]
        return Scores(rows + self.published_rows, image_scores, self._list_notes(), warnings)

    def _is_trivial(self, by_method: MethodScores) -> bool:
        """Whether the image is constant, or restored exactly by the baseline, which would make means infinite."""
        baseline_scores = by_method[self.protocol.baseline.name] if self.has_baseline_row else []
        return not all(by_method.values()) or any(score.psnr == math.inf for score in baseline_scores)

    def _describe_missing_gains(self, rows: Sequence[Row]) -> list[str]:
        if not self.has_baseline_row:
            return []
        baseline = self.protocol.baseline.name
        baseline_psnrs = {(row.set, row.scale): row.psnr for row in rows if row.method == baseline}
        warnings = []
        for method in self.methods:
            gains = {
                f"{row.set} at x{row.scale}": row.psnr - baseline_psnrs[row.set, row.scale]
                for row in rows
                if row.method == method.name and method not in self.protocol.interpolations
            }
            warnings += _describe_low_gains(method.name, baseline, gains)
        return warnings

    def _describe_rounded_cells(self) -> list[str]:
        """Unrounded Y needs color in both files. The first image of a cell stands for all."""
        if self.settings.channels != "luminance":
            return []
        names = []
        for cell in self.cells:
            source = cell.sources[0]
            if source.is_mat:
                names.append(cell.set)
                continue
            case = self.protocol.list_cases(source)[0]
            for method in self.methods:
                if isinstance(method, ResultFiles) and method.is_y_channel_pair(source, case, self.get_border(source)):
                    names.append(f"{method.name} on {cell.set}")
        return [
            f"{name} is scored on rounded Y despite channels=luminance: its files hold only the Y channel."
            for name in dict.fromkeys(names)
        ]

    def _describe_empty_cells(self) -> list[str]:
        return [
            f"{method.name} has no score on {cell.set} at x{cell.scale}, whose LR images are at HR size: only a "
            "Y-channel model accepts them."
            for cell in self.cells
            for method in self.methods
            if not method.accepts_pre_upscaled and method not in self.list_methods(cell)
        ]

    def _describe_unused_files(self) -> list[str]:
        warnings = []
        for dataset in self.datasets.values():
            if dataset.skipped_paths:
                results = {path.resolve() for method in self.methods for path in method.paths}
                if not results.issuperset(path.resolve() for path in dataset.skipped_paths):
                    warnings += describe_skipped_files(dataset)
        for method in self.methods:
            unused = method.list_unused_paths() if isinstance(method, ResultFiles) and not self.has_baseline_row else []
            if unused:
                others = f" and {len(unused) - 1} more" if len(unused) > 1 else ""
                warnings.append(f"Not scored, matching no image at x{self.cells[0].scale}: {unused[0]}{others}.")
        return warnings

    def _list_notes(self) -> list[str]:
        settings = self.settings
        degradation = f" and {self.protocol.describe_degradation(settings.channels)}" if settings.protocol else ""
        border = "`scale`" if settings.border is None else settings.border
        peak = f"{settings.peak:g}" if settings.peak else "255, or 65,535 for 16 bits"
        notes = [
            f"PSNR (dB) / SSIM on {CHANNELS[settings.channels]}. The ground truth is cropped to a multiple of the "
            f"scale{degradation}. A border of {border} pixels is shaved; the peak is {peak}."
        ]
        if self.published_rows:
            notes.append(f"Published rows are {PUBLISHED_CONVENTION}.")
        notes += [self._describe_matches(name) for name in self.datasets]
        return notes + [note for method in self.methods for note in method.list_notes()]

    def _describe_matches(self, name: str) -> str:
        """One line that shows, on the dataset's first image, what was paired with what."""
        cells = [cell for cell in self.cells if cell.set == name]
        source = cells[0].sources[0]
        partners = [f"the stored LR image {source.lr_path}"] if source.lr_path and self.settings.protocol else []
        for method in self.methods:
            if isinstance(method, ResultFiles):
                match = method.get_match(source, self.protocol.list_cases(source)[0])
                partners += [f"{method.name}'s {match.path}"] if match else []
        scales = ", ".join(f"x{cell.scale}" for cell in cells)
        count = len(cells[0].sources)
        line = f"{name}: {count} ground-truth image{'s' * (count != 1)} at {scales}, such as {source.hr_path}"
        return f"{line}, paired with {' and '.join(partners)}" if partners else line


class _SourceImages:
    """The decoded images of one source, shared by all methods. LR images are made only if a method needs them."""

    def __init__(self, evaluation: Evaluation, source: ImageSource) -> None:
        self._protocol = evaluation.protocol
        self._channels = evaluation.settings.channels
        self._source = source
        self._stored_images = source.read()
        self.hr_image = modcrop(self._stored_images[1], source.scale)
        self.border = evaluation.get_border(source)
        self.peak = resolve_peak(evaluation.settings.peak, self.hr_image, source.hr_path)

    @cached_property
    def samples(self) -> dict[str, EvaluationSample]:
        samples = self._protocol.make_samples(self._source, self._channels, self._stored_images)
        return {sample.case: sample for sample in samples}

    def run_method(self, method: Method, case: str) -> tuple[Array, Array]:
        """Return the SR image and its ground truth, with equal shapes."""
        if isinstance(method, ResultFiles):
            return method.read_pair(self._source, case, self.hr_image, self._channels, self.border)
        sample = self.samples[case]
        return method.upscale(sample), sample.pair.hr_image

    def select_channels(self, sr_image: Array, hr_image: Array) -> tuple[Array, Array]:
        if self._channels != "rgb" and self.hr_image.shape[2] == 1 and hr_image.shape[2:] == (3,):
            return convert_to_gray(sr_image), self.hr_image  # the everyday protocol gave a gray image three channels
        return select_channels(sr_image, self._channels), select_channels(hr_image, self._channels)

    def compute_crop_errors(self, sr_image: Array, hr_image: Array) -> tuple[float, float]:
        """Return the MSE of `sr_image` and of the baseline on a center crop, which keeps the baseline cheap."""
        scale = self._source.scale
        size = max(_BASELINE_CROP_SIZE // scale, _MIN_BASELINE_LR_SIZE)
        top, left = (max(0, length // scale - size) // 2 for length in hr_image.shape[:2])

        def crop(pixels: Array) -> Array:
            factor = scale if len(pixels) == len(hr_image) else 1
            return pixels[factor * top : factor * (top + size), factor * left : factor * (left + size)]

        def compute_error(image: Array, reference: Array) -> float:
            return 10 ** (-compute_psnr(image, reference, min(scale, self.border), self.peak) / 10)

        lr_image = self._stored_images[0]
        cropped_images = None if lr_image is None else crop(lr_image), crop(self.hr_image)
        (sample,) = self._protocol.make_samples(self._source, self._channels, cropped_images)
        baseline_pair = self.select_channels(self._protocol.baseline.upscale(sample), sample.pair.hr_image)
        return compute_error(crop(sr_image), crop(hr_image)), compute_error(*baseline_pair)

    def add_color(self, sr_image: Array) -> Array:
        return sr_image if sr_image.ndim == 3 else merge_chroma(sr_image, self._chroma)

    @cached_property
    def _chroma(self) -> Array:
        return upscale_chroma(self._source)


class _Scorer:
    """Runs the methods in threads, one image each, and skips the scores that are cached."""

    def __init__(
        self,
        evaluation: Evaluation,
        saved_paths: Mapping[tuple[ImageSource, str, str], list[Path]],
        result_callback: ResultCallback | None,
    ) -> None:
        self._evaluation = evaluation
        self._saved_paths = saved_paths
        self._result_callback = result_callback
        self._save_errors: list[tuple[float, Path]] = []
        self._crop_errors: dict[str, list[tuple[float, float]]] = {}
        self._cached: dict[ImageSource, MethodScores] = {}
        self._methods: dict[ImageSource, list[Method]] = {}
        for cell in evaluation.cells:
            self._methods |= dict.fromkeys(cell.sources, evaluation.list_methods(cell))
        self._baseline_sources = {
            source
            for cell in evaluation.cells
            if cell.scale > 1 and not evaluation.has_baseline_row
            for source in cell.sources[:: math.ceil(len(cell.sources) / _BASELINE_SAMPLE_COUNT)]
        }

    def score_all(self, progress: ProgressCallback | None) -> dict[ImageSource, MethodScores]:
        evaluation = self._evaluation
        costs = {source: self._estimate_cost(source) for source in self._methods}
        with closing(_ScoreCache(evaluation.settings)) as score_cache:
            keys = {source: score_cache.compute_keys(source, self._methods[source]) for source in costs}
            self._cached = {source: score_cache.read_scores(keys[source]) for source in costs}
            pending = [s for s in costs if self._saved_paths or len(self._cached[s]) < len(self._methods[s])]
            pending.sort(key=lambda source: -costs[source])  # the largest first, so that the threads end together
            if len(pending) < len(costs):
                logger.info(f"{len(costs) - len(pending)} of {len(costs)} scores are cached in {get_cache_directory()}")
            tracker = ProgressTracker(progress, "scoring", sum(costs[source] for source in pending), "px")
            measured = dict(self._cached)
            thread_count = min(get_thread_count(), _MAX_THREAD_COUNT)
            with map_in_threads(self._score_source, pending, thread_count, lambda: tracker.add(0)) as finished:
                for source, by_method in zip(pending, finished, strict=True):
                    measured[source] = measured[source] | by_method
                    score_cache.write_scores(keys[source], by_method)
                    tracker.add(costs[source])
        return measured

    def list_warnings(self) -> list[str]:
        warnings = []
        for name, errors in self._crop_errors.items():
            method_error, baseline_error = np.sum(errors, axis=0)
            if method_error and baseline_error:
                gains = {f"center crops of {len(errors)} of the images": 10 * math.log10(baseline_error / method_error)}
                warnings += _describe_low_gains(name, self._evaluation.protocol.baseline.name, gains)
        increase, path = max(self._save_errors, default=(0, None))
        if increase >= _MIN_REPORTED_SAVE_ERROR:
            warnings.append(
                f"Read back, the saved images score up to {increase:.2f} dB higher ({path}), because RGB clips the Y "
                "channel to [16, 235]."
            )
        return warnings

    def _estimate_cost(self, source: ImageSource) -> int:
        height, width = check_scorable(source, self._evaluation.get_border(source))
        return count_output_pixels((height // source.scale, width // source.scale), (height, width))

    def _score_source(self, source: ImageSource) -> MethodScores:
        evaluation = self._evaluation
        images = _SourceImages(evaluation, source)
        methods = [m for m in self._methods[source] if self._saved_paths or m.name not in self._cached[source]]
        scores: MethodScores = {method.name: [] for method in methods}
        for case in evaluation.protocol.list_cases(source):
            for method in methods:
                raise_if_cancelled()
                sr_image, hr_image = images.run_method(method, case)
                if self._result_callback and not isinstance(method, ResultFiles):
                    self._result_callback(method, images.samples[case], sr_image)
                for path in self._saved_paths.get((source, method.name, case), ()):
                    self._save_image(path, sr_image, hr_image, images)
                sr_image, hr_image = images.select_channels(sr_image, hr_image)
                if not is_constant(hr_image, images.border):
                    scores[method.name].append(compute_score(sr_image, hr_image, images.border, images.peak))
                if source in self._baseline_sources:
                    self._crop_errors.setdefault(method.name, []).append(images.compute_crop_errors(sr_image, hr_image))
        return scores

    def _save_image(self, path: Path, sr_image: Array, hr_image: Array, images: _SourceImages) -> None:
        pixels = images.add_color(sr_image)
        write_png(path, pixels)
        if sr_image.ndim == 2 and pixels.shape[2] == 3:
            scored, saved = (compute_psnr(y, hr_image, images.border) for y in (sr_image, clip_to_y_range(sr_image)))
            if scored < saved:
                self._save_errors.append((saved - scored, path))


class _ScoreCache:
    """Finished scores, from which an interrupted benchmark resumes. If it fails, scoring continues without it.

    A key covers the settings, the files, the method, our source code, and the versions of NumPy and Pillow. `score`
    has no protocol and is not cached: it runs no model.
    """

    def __init__(self, settings: ScoreSettings) -> None:
        self._settings = settings
        self._path = get_cache_directory() / "scores.sqlite"
        self._database: sqlite3.Connection | None = None
        self._hash_file = cache(hash_file)
        if settings.protocol:
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._database = sqlite3.connect(self._path, timeout=60, isolation_level=None)
                self._database.execute("CREATE TABLE IF NOT EXISTS scores (key TEXT PRIMARY KEY, value TEXT)")
            except (OSError, sqlite3.Error) as error:
                self._disable(error)

    def compute_keys(self, source: ImageSource, methods: Sequence[Method]) -> dict[str, str]:
        if not self._database:
            return {}
        prefix = self._code_digest, self._settings, source.scale, list(map(self._hash_file, source.files))
        method_keys = {method.name: method.compute_cache_key(source) for method in methods}
        return {name: hashlib.sha256(ascii((prefix, k)).encode()).hexdigest() for name, k in method_keys.items() if k}

    def read_scores(self, keys: Mapping[str, str]) -> MethodScores:
        return {
            name: [Score(*score) for score in json.loads(value)]
            for name, key in keys.items()
            for (value,) in self._execute("SELECT value FROM scores WHERE key = ?", key)
        }

    def write_scores(self, keys: Mapping[str, str], scores: MethodScores) -> None:
        for name in keys.keys() & scores.keys():
            self._execute("REPLACE INTO scores VALUES (?, ?)", keys[name], json.dumps(scores[name]))

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    @cached_property
    def _code_digest(self) -> str:
        digest = hashlib.sha256(f"{np.__version__} {PIL.__version__}".encode())
        for package in Path(__file__).parents[1], Path(matlab_compat.__file__).parent:
            for path in sorted(package.rglob("*.py")):
                digest.update(path.read_bytes())
        return digest.hexdigest()

    def _execute(self, statement: str, *parameters: str) -> list[tuple[str]]:
        try:
            return self._database.execute(statement, parameters).fetchall() if self._database else []
        except sqlite3.Error as error:
            self._disable(error)
            return []

    def _disable(self, error: Exception) -> None:
        logger.warning(f"cannot cache scores in {self._path} ({error}), so an interrupted run will start again")
        self.close()


def describe_constant_images(paths: Iterable[Path]) -> list[str]:
    """Return a warning for each image that is excluded from the mean."""
    return [f"{path} is constant, or nearly, and is excluded from the mean." for path in dict.fromkeys(paths)]


def _describe_low_gains(method: str, baseline: str, gains: Mapping[str, float]) -> list[str]:
    """`gains` holds dB over the baseline, by a description of the images."""
    listing = ", ".join(f"{images} ({gain:+.2f} dB)" for images, gain in gains.items() if gain < _MIN_GAIN)
    warning = (
        f"{method} gains nothing on {baseline}: {listing}. Unless it is untrained or perceptual, the usual causes are "
        "a shift by a pixel, another degradation or scale, BGR order, or a wrong value range."
    )
    return [warning] if listing else []


def _describe_perfect_results(scores: Sequence[ImageScore]) -> list[str]:
    first_scores = {score.method: score for score in reversed(scores) if score.psnr == math.inf}
    return [
        f"{name}'s result for {score.picture} equals the ground truth: its PSNR is infinite."
        for name, score in first_scores.items()
    ]


def _describe_cascaded_external_models(rows: Sequence[Row]) -> list[str]:
    """Weights that hdcn did not train may be meant for one pass."""
    single_pass = {row.model.sha256 for row in rows if row.model and row.model.passes == "single"}
    names = dict.fromkeys(
        row.method
        for row in rows
        if row.scale > 2 and row.model and row.model.recipe == "unknown" and row.model.sha256 not in single_pass
    )
    return [
        f"{name} is cascaded beyond x2. The published figures of a multi-scale model such as VDSR are from one pass."
        for name in names
    ]
