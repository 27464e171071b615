"""The report's exhibits that hold dataset pixels: Fig. 2's patches, and the comparisons of Fig. 3 and Figs. 5 to 7."""

import os
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hdcn.data.algd import compute_deltas, compute_patch_algd, extract_patches, make_bicubic_input
from hdcn.data.datasets import ImageSource, list_image_paths, resolve_dataset
from hdcn.data.download import TEST_SETS, download_files, list_remote_files, resolve_dataset_directory
from hdcn.data.shard_format import STEPS_PER_LEVEL
from hdcn.data.shard_reader import Shards
from hdcn.data.training_set import hash_pixels
from hdcn.errors import DatasetError
from hdcn.evaluation.benchmark import Benchmark
from hdcn.evaluation.image_files import ResultFiles
from hdcn.evaluation.methods import EvaluationSample, Method, ModelMethod
from hdcn.evaluation.protocols import PAPER
from hdcn.evaluation.results import ScoreSettings
from hdcn.experiments.figures import Comparison, compare_methods, make_image_evaluation
from hdcn.experiments.records import Experiment
from hdcn.image_io.y_channel import read_y_channel
from hdcn.inference.upscaler import open_upscaler
from hdcn.models.architecture import SCALE
from hdcn.models.loading import load_weights
from hdcn.utils.arrays import Array
from hdcn.utils.paths import get_cache_directory
from hdcn.utils.progress import ProgressCallback, logger
from matlab_compat import modcrop

_PAPER_FIGURES = ((5, "Set14", "ppt3", 3), (6, "Urban100", "img_055", 4), (7, "B100", "3096", 8))
_STAGE_IMAGE_STEM = "butterfly"  # of Set5: small, with sharp edges
_IMAGES_PER_DATASET = 3  # of those that are not the paper's test sets
_CANDIDATE_PATCH_COUNT = 1500
_RESIDUAL_GAIN = 4
# Where Fig. 2 looks for patches, in multiples of Part 1's thresholds.
_TARGET_DELTA_O = (1.1, 1.3, 1.5)
_TARGET_DELTA_R = {True: 2.0, False: 0.55}  # by whether the patch is in Part 1


class ExamplePatch(NamedTuple):
    """`image` is a patch beside its amplified residual, in 8 bits."""

    image: Array
    delta_o: float
    delta_r: float


class StageExhibit(NamedTuple):
    """Fig. 3. A stage has no panel if it is unfinished, or if it has ended and its checkpoint is missing."""

    comparison: Comparison
    missing_stages: list[int]
    unfinished_stages: list[int]


class ImageExhibit(NamedTuple):
    """A section of the report. `sources` is empty if its image is unavailable, and `note` then says why."""

    title: str
    sources: list[ImageSource]
    note: str = ""


class ImageExhibits:
    """Figs. 5 to 7 if a test set of the paper is scored, and the first images of any other dataset.

    Pass `store_result` to the benchmark's run, so that no image is upscaled twice.
    """

    def __init__(self, benchmark: Benchmark, progress: ProgressCallback | None = None) -> None:
        self._benchmark = benchmark
        self.exhibits: list[ImageExhibit] = []
        if any(name in TEST_SETS for name in benchmark.datasets):
            self.exhibits += [_find_paper_exhibit(*figure, progress) for figure in _PAPER_FIGURES]
        first_cells = {cell.set: cell for cell in reversed(benchmark.cells)}
        for name in benchmark.datasets:
            if name not in TEST_SETS:
                self.exhibits.append(ImageExhibit(f"Images of {name}", first_cells[name].sources[:_IMAGES_PER_DATASET]))
        self._sources = {source for exhibit in self.exhibits for source in exhibit.sources}
        self._results: dict[tuple[str, ImageSource], Array] = {}

    def store_result(self, method: Method, sample: EvaluationSample, sr_image: Array) -> None:
        """Keep `sr_image` if it is in an exhibit. Of several cases the last is kept, which is the one displayed."""
        if sample.source in self._sources:
            self._results[method.name, sample.source] = sr_image

    def compare_methods(self, source: ImageSource) -> Comparison:
        """Return the comparison of all methods that have a result for `source`."""
        benchmark = self._benchmark
        cell = next((cell for cell in benchmark.cells if source in cell.sources), None)
        case = benchmark.protocol.list_cases(source)[-1]
        methods: list[Method] = []
        for method in benchmark.list_methods(cell) if cell else benchmark.methods:
            stored = self._results.pop((method.name, source), None)
            if not isinstance(method, ResultFiles) or method.get_match(source, case):
                methods.append(method if stored is None else _StoredResult(method.name, stored))
        return compare_methods(benchmark, methods, source)


class _StoredResult(Method):
    def __init__(self, name: str, sr_image: Array) -> None:
        super().__init__(name)
        self._sr_image = sr_image

    def upscale(self, sample: EvaluationSample) -> Array:
        return self._sr_image


def compare_stages(experiment: Experiment, benchmark: Benchmark) -> StageExhibit | None:
    """Return Fig. 3 on one of the benchmark's images, or None if the experiment has no run with stages."""
    run = experiment.run
    if not (run and run.recipe.stage_ends):
        return None
    methods = [PAPER.baseline]
    missing_stages = []
    unfinished_stages = []
    for stage, end in enumerate(run.recipe.stage_ends, 1):
        path = run.checkpoints.get_weights_path(end)
        if path.exists() or end == experiment.model.provenance.iteration:
            model = load_weights(path) if path.exists() else experiment.model
            open_model = partial(open_upscaler, model.weights, "auto", "fp32")
            open_single_pass = partial(open_model, single_pass=True)
            methods.append(ModelMethod(f"after stage {stage}", open_model(), open_single_pass=open_single_pass))
        elif run.has_ended(stage) or any(row.iteration >= end for row in run.log):
            missing_stages.append(stage)
        else:
            unfinished_stages.append(stage)
    sources = benchmark.cells[0].sources
    source = next((source for source in sources if source.hr_path.stem.startswith(_STAGE_IMAGE_STEM)), sources[0])
    if not source.lr_path:
        source = replace(source, scale=SCALE)
    evaluation = make_image_evaluation(source, ScoreSettings(PAPER.name, PAPER.channels, peak=benchmark.settings.peak))
    return StageExhibit(compare_methods(evaluation, methods, source), missing_stages, unfinished_stages)


def select_example_patches(shards: Shards, progress: ProgressCallback | None = None) -> list[list[ExamplePatch]]:
    """Return Fig. 2: patches of Part 1, then patches whose delta_o is as high, but whose delta_r is too low for it.

    They come from the shards or, if only their manifest is there, from the T91 images that it lists. Both lists are
    empty if neither is available.
    """
    try:
        has_pixels = all((shards.directory / name).exists() for name in shards.files)
        labels, residuals = _sample_shard_patches(shards) if has_pixels else _sample_dataset_patches(shards, progress)
    except DatasetError as error:
        logger.warning(f"Fig. 2 has no example patches: {error}")
        return [[], []]
    algd = np.array([compute_patch_algd(patches[:, None].astype(np.float32))[:, 0] for patches in (labels, residuals)])
    delta_o, delta_r = compute_deltas(algd, np.array([shards.means["original"], shards.means["residual"]]))
    min_delta_o = shards.recipe_fields["part1_delta_o"]
    min_delta_r = shards.recipe_fields["part1_delta_r"]
    is_candidate = (delta_o >= min_delta_o) & (delta_r >= shards.recipe_fields["drop_delta_r"])

    groups = []
    for is_part1, target_r in _TARGET_DELTA_R.items():
        candidates = np.flatnonzero(is_candidate & ((delta_r >= min_delta_r) == is_part1))
        patches = []
        for target_o in _TARGET_DELTA_O[: len(candidates)]:
            distances = np.hypot(3 * (delta_o - target_o * min_delta_o), delta_r - target_r * min_delta_r)
            index = candidates[distances[candidates].argmin()]
            candidates = candidates[candidates != index]
            residual = (128 + _RESIDUAL_GAIN * residuals[index]).clip(0, 255).astype(np.uint8)
            patches.append(ExamplePatch(np.hstack([labels[index], residual]), delta_o[index], delta_r[index]))
        groups.append(patches)
    return groups


def _sample_shard_patches(shards: Shards) -> tuple[Array, Array]:
    patch_count = sum(shards.sizes)
    indices = np.random.default_rng(0).choice(patch_count, min(patch_count, _CANDIDATE_PATCH_COUNT), replace=False)
    inputs, labels = shards.read(np.sort(indices))
    return labels, labels - inputs / np.float32(STEPS_PER_LEVEL)


def _sample_dataset_patches(shards: Shards, progress: ProgressCallback | None) -> tuple[Array, Array]:
    """Patches of the unaugmented images, at positions that are in the shards and do not overlap."""
    size = shards.patch_size
    stride = shards.recipe_fields["stride"] * -(-size // shards.recipe_fields["stride"])
    labels = []
    residuals = []
    for y_channel in map(read_y_channel, list_image_paths(resolve_dataset_directory("T91", progress))):
        if hash_pixels(y_channel) in shards.digests:
            hr_image = modcrop(y_channel, SCALE)
            labels.append(extract_patches(hr_image, size, stride).reshape(-1, size, size))
            residuals.append(
                extract_patches(hr_image - make_bicubic_input(hr_image), size, stride).reshape(-1, size, size)
            )
    if not labels:
        raise DatasetError(f"{shards.directory} has a manifest but no shards", value=shards.directory)
    return np.concatenate(labels), np.concatenate(residuals)


def _find_paper_exhibit(
    number: int, dataset_name: str, stem: str, scale: int, progress: ProgressCallback | None
) -> ImageExhibit:
    """Only this one image of the dataset is downloaded."""
    title = f"Fig. {number}. {stem} ({dataset_name}) at x{scale}"

    def is_named(file_name: str) -> bool:
        return file_name.startswith((f"{stem}.", f"{stem}_"))

    try:
        if os.environ.get("HDCN_DATASETS"):
            sources = resolve_dataset(dataset_name).list_sources(scale)
        else:
            files = [file for file in list_remote_files() if file.dataset == dataset_name and is_named(file.file_name)]
            directory = get_cache_directory() / "datasets" / dataset_name
            download_files(files, directory, progress)
            sources = [ImageSource(directory / file.file_name, scale) for file in files]
    except DatasetError as error:
        logger.warning(f"Fig. {number} has no image: {error}")
        return ImageExhibit(title, [], f"The image is unavailable: {error}.")
    sources = [source for source in sources if is_named(source.hr_path.name)]
    return ImageExhibit(title, sources, "" if sources else f"This copy of {dataset_name} has no image named {stem}.")
