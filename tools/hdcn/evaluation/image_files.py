"""Image files around a benchmark: reading an external method's results, saving ours, and writing LR inputs."""

import hashlib
import io
import os
import threading
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from hdcn.data.datasets import ImageDataset, ImageSource, list_image_paths
from hdcn.data.degradations import downscale_bicubic
from hdcn.data.matching import MAX_SCALE, Match, MatchRequest, make_directory_name, match_results
from hdcn.errors import DatasetError, OutputError
from hdcn.evaluation.methods import EvaluationSample, Method, convert_to_gray
from hdcn.evaluation.protocols import Protocol
from hdcn.image_io.metadata import Metadata
from hdcn.image_io.pixels import get_max_value
from hdcn.image_io.write import Encoding
from hdcn.image_io.y_channel import convert_to_rgb, convert_to_y_channel, read_opaque_image
from hdcn.utils.arguments import check_integer
from hdcn.utils.arrays import Array
from hdcn.utils.files import hash_file
from hdcn.utils.machine import get_thread_count
from hdcn.utils.outputs import check_output_paths, write_output
from hdcn.utils.parallel import map_in_threads
from hdcn.utils.progress import ProgressCallback, ProgressTracker
from matlab_compat import imresize, modcrop, rgb2ycbcr

_Y_RANGE = 16, 235  # of MATLAB's Y, in 8-bit levels
_MAX_GRAY_SPREAD = 2  # mean difference between a gray image's largest and smallest channel, in 8-bit levels


class ResultFiles(Method):
    """An external method, given as a directory of its SR images, or as a pattern of file names such as dir/*_A.png."""

    def __init__(
        self, name: str, location: Path, requests: Sequence[MatchRequest], dataset_paths: Iterable[Path]
    ) -> None:
        """Match a result to every image of `requests`, other than `dataset_paths`. Raises DatasetError if it cannot."""
        super().__init__(name)
        self.location = location
        is_pattern = "*" in location.name and not location.exists()
        self.directory = location.parent if is_pattern else location
        resolve_directory = cache(os.path.realpath)
        excluded = {(resolve_directory(path.parent), path.name) for path in dataset_paths}
        self.paths = [
            path
            for path in list_image_paths(self.directory)
            if (resolve_directory(path.parent), path.name) not in excluded
            and (not is_pattern or fnmatchcase(path.name, location.name))
        ]
        self._matches = match_results(self.directory, self.paths, requests)
        self._lock = threading.Lock()
        self._has_color_counterpart = cache(self._find_color_counterpart)

    def get_match(self, source: ImageSource, case: str = "") -> Match | None:
        """Return the result of `source`, or None if it was not requested."""
        return self._matches.get((source.hr_path, source.scale, case))

    def list_unused_paths(self) -> list[Path]:
        """Return the files that are no image's result."""
        used = {match.path for match in self._matches.values()}
        return [path for path in self.paths if path not in used]

    def read_pair(
        self, source: ImageSource, case: str, hr_image: Array, channels: str, border: int
    ) -> tuple[Array, Array]:
        """Return the result and the cropped `hr_image`, both height x width x 1 or both x 3.

        If only one of them has three channels, the other is MATLAB's Y when that is in color, and else both are gray.

        Raises:
            DatasetError: Their sizes or bit depths differ, or one is a Y channel and `channels` is "rgb".
        """
        match = self._matches[source.hr_path, source.scale, case]
        sr_image = _restore_border(read_opaque_image(match.path), hr_image, source.scale, border, match)
        if sr_image.dtype != hr_image.dtype:
            message = f"{match.path} has {8 * sr_image.itemsize} bits, but {match.hr_path} has {8 * hr_image.itemsize}"
            raise DatasetError(message, parameter="bit_depth", value=match.path)
        if sr_image.shape == hr_image.shape:
            return sr_image, hr_image
        if not self._holds_y_channel(match, source, sr_image, hr_image):
            convert = convert_to_rgb if channels == "rgb" else convert_to_gray
            return convert(sr_image), convert(hr_image)
        if channels == "rgb":
            message = f"of {match.path} and {match.hr_path}, one holds only the Y channel"
            raise DatasetError(message, "channels", "protocol", parameter="channels", value=match.path)
        return convert_to_y_channel(sr_image)[..., None], convert_to_y_channel(hr_image)[..., None]

    def is_y_channel_pair(self, source: ImageSource, case: str, border: int) -> bool:
        """Whether exactly one file of the pair holds only MATLAB's Y, so that both are compared as rounded Y."""
        match = self._matches[source.hr_path, source.scale, case]
        hr_image = modcrop(source.read()[1], source.scale)
        sr_image = read_opaque_image(match.path)
        if sr_image.shape[2] == hr_image.shape[2]:
            return False
        sr_image = _restore_border(sr_image, hr_image, source.scale, border, match)
        return self._holds_y_channel(match, source, sr_image, hr_image)

    def upscale(self, sample: EvaluationSample) -> Array:
        """Return the stored result, with the channels of the sample."""
        source = sample.source
        is_rgb = sample.pair.hr_image.shape[2:] == (3,)
        hr_image = modcrop(source.read()[1], source.scale)
        sr_image, _ = self.read_pair(source, sample.case, hr_image, "rgb" if is_rgb else "rounded", source.scale)
        return (
            convert_to_rgb(sr_image) if is_rgb else convert_to_y_channel(sr_image).reshape(sample.pair.hr_image.shape)
        )

    def compute_cache_key(self, source: ImageSource) -> str:
        """Cover every matched file, since whether one is a Y channel can depend on the others."""
        return f"{self._digest} {source.hr_path.absolute()}"

    @cached_property
    def _digest(self) -> str:
        hash_once = cache(hash_file)
        entries = [(key, hash_once(match.hr_path), hash_once(match.path)) for key, match in self._matches.items()]
        return hashlib.sha256(repr(entries).encode()).hexdigest()

    def _holds_y_channel(self, match: Match, source: ImageSource, sr_image: Array, hr_image: Array) -> bool:
        """Whether the file of one channel is MATLAB's Y. A gray scene in a color dataset follows the other images."""
        is_hr_single = hr_image.shape[2] == 1
        single, triple = (hr_image, sr_image) if is_hr_single else (sr_image, hr_image)
        if is_hr_single and not source.is_mat and not np.array_equal(hr_image, clip_to_y_range(hr_image)):
            return False
        if _is_color(triple):
            _check_not_full_range(single, triple, match.hr_path if is_hr_single else match.path)
            return True
        with self._lock:
            return source.is_mat or self._has_color_counterpart(match.dataset, source.scale, is_hr_single)

    def _find_color_counterpart(self, dataset: str, scale: int, is_hr_single: bool) -> bool:
        for match in self._matches.values():
            if (match.dataset, match.scale) == (dataset, scale):
                single, triple = (match.hr_path, match.path) if is_hr_single else (match.path, match.hr_path)
                if read_opaque_image(single).shape[2] == 1 and _is_color(read_opaque_image(triple)):
                    return True
        return False


def get_image_path(directory: Path, case: str, image_name: str) -> Path:
    """Return `directory`/[CASE/]NAME.png, the layout that `ResultFiles` reads back."""
    return directory.joinpath(make_directory_name(case) if case else "", image_name).with_suffix(".png")


def check_image_outputs(paths: Sequence[Path], input_directories: Iterable[Path], overwrite: bool) -> None:
    """Raise OutputError if two `paths` coincide, or one lies where a later run would take it for an input."""
    directories = {directory.resolve() for directory in input_directories}
    names = set()
    for path in paths:
        enclosing = directories.intersection(Path(os.path.realpath(path)).parents)  # resolve() raises at a link loop
        if enclosing:
            message = f"{path} would lie among the inputs in {enclosing.pop()}"
            raise OutputError(message, "save", "output", parameter="directory", value=path)
        if str(path).casefold() in names:
            message = f"two images would be written as {path}: rename one of them, or of their datasets or methods"
            raise OutputError(message, parameter="name", value=path)
        names.add(str(path).casefold())
    check_output_paths(paths, overwrite=overwrite)


def write_png(path: Path, pixels: Array) -> None:
    """Write height x width x 1 or 3 of uint8 or uint16 as an output of ours."""
    buffer = io.BytesIO()
    Encoding("PNG", None).write(buffer, [(pixels, Metadata())])
    write_output(path, buffer.getvalue())


def upscale_chroma(source: ImageSource) -> Array:
    """Return the LR image's Cb and Cr at HR size, by bicubic, in [0, 1]. For a gray image it has 0 channels."""
    lr_image, hr_image = source.read()
    hr_image = modcrop(hr_image, source.scale)
    if hr_image.shape[2] == 1:
        return hr_image[..., :0]
    max_value = get_max_value(hr_image)
    lr_image = downscale_bicubic(hr_image / max_value, source.scale) if lr_image is None else lr_image / max_value
    return imresize(rgb2ycbcr(lr_image)[..., 1:], hr_image.shape[:2])


def clip_to_y_range(pixels: Array) -> Array:
    """Clip uint8 or uint16 to the values that the Y channel of an RGB image can have."""
    level = get_max_value(pixels) // 255
    return pixels.clip(_Y_RANGE[0] * level, _Y_RANGE[1] * level)


def write_lr_images(
    dataset: ImageDataset,
    scale: int,
    directory: Path,
    protocol: Protocol,
    *,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> list[Path]:
    """Write the protocol's LR images as `directory`/[CASE/]NAME.png, quantized to the HR type, and return the paths.

    Raises:
        ArgumentError: `scale` is not from 2 to 16.
        DatasetError: The dataset holds LR images already, or an image is smaller than `scale`.
        OutputError: A path may not be written.
    """
    check_integer("scale", scale, 2, MAX_SCALE)
    if dataset.pairs:
        message = f"{dataset.directory} holds LR images already: name its HR directory to degrade that"
        raise DatasetError(message, parameter="dataset", value=dataset.directory)
    sources = dataset.list_sources(scale)
    paths = {
        source: [
            get_image_path(directory, case, dataset.get_image_name(source)) for case in protocol.list_cases(source)
        ]
        for source in sources
    }
    all_paths = [path for case_paths in paths.values() for path in case_paths]
    check_image_outputs(all_paths, [dataset.directory], overwrite)
    for source in sources:
        if not all(source.read_shape()):
            raise DatasetError(f"{source.hr_path} is too small for x{scale}", parameter="size", value=source.hr_path)

    def write_source(source: ImageSource) -> None:
        for path, sample in zip(paths[source], protocol.make_samples(source, "rgb"), strict=True):
            write_png(path, sample.pair.lr_image)

    tracker = ProgressTracker(progress, "degrading", len(sources), "image")
    with map_in_threads(write_source, sources, get_thread_count()) as finished:
        for _ in finished:
            tracker.add()
    return all_paths


def _restore_border(sr_image: Array, hr_image: Array, scale: int, border: int, match: Match) -> Array:
    """Pad a result whose border was shaved before saving, as DRRN's are. The padding is never scored."""
    height, width = hr_image.shape[:2]
    for shaved in 0, border, min(scale, border):
        if sr_image.shape[:2] == (height - 2 * shaved, width - 2 * shaved):
            return np.pad(sr_image, [(shaved, shaved), (shaved, shaved), (0, 0)], "edge") if shaved else sr_image
    actual = f"{sr_image.shape[1]}x{sr_image.shape[0]}"
    message = f"{match.path} is {actual}, but {match.hr_path} is {width}x{height} when cropped for x{scale}"
    raise DatasetError(f"{message}, with a border of {border}", "border", parameter="size", value=match.path)


def _is_color(pixels: Array) -> bool:
    if pixels.shape[2] == 1:
        return False
    red, green, blue = np.moveaxis(pixels, 2, 0)
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return bool(spread.mean() > _MAX_GRAY_SPREAD * get_max_value(pixels) / 255)


def _check_not_full_range(single: Array, color_image: Array, path: Path) -> None:
    """Reject a gray file in [0, 255] beside a color image, which would be scored against Y in [16, 235]."""
    values = single[..., 0].astype(int)
    y_error = np.abs(values - convert_to_y_channel(color_image)).sum()
    if np.abs(values - convert_to_gray(color_image)[..., 0]).sum() < y_error:
        message = f"{path} is full-range gray, but the other image of its pair is in color: save it in color or as Y"
        raise DatasetError(message, parameter="range", value=path)
