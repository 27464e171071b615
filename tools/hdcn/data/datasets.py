"""Datasets of (LR, HR) image pairs for training, validation and scoring.

A dataset is a directory of HR images, which a degradation downscales; of stored pairs, in the layouts that
`matching` knows; or of the VDSR repositories' .mat files.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hdcn.data.deduplication import ImageIndex
from hdcn.data.degradations import EverydayDegradation, downscale_bicubic
from hdcn.data.download import list_remote_files, resolve_dataset_directory
from hdcn.data.matching import DATASET_ALIASES, MAX_SCALE, Match, group_by_name, match_dataset, read_scale
from hdcn.errors import DatasetError, HdcnError, ImageDecodeError
from hdcn.image_io.discovery import find_images
from hdcn.image_io.pixels import get_max_value, store_pixels
from hdcn.image_io.read import read_header
from hdcn.image_io.y_channel import convert_to_rgb, convert_to_y_channel, read_opaque_image, read_y_channel
from hdcn.utils.arrays import Array
from hdcn.utils.paths import StrPath
from hdcn.utils.progress import ProgressCallback
from matlab_compat import modcrop

ANY_SCALE = 0  # the key of stored pairs whose LR images are at HR size, if no path states their scale

StoredImages = tuple[Array | None, Array]


class ImagePair(NamedTuple):
    """An LR image and its ground truth, which is uint8 or uint16 and cropped to a multiple of the scale."""

    lr_image: Array
    hr_image: Array

    @property
    def is_pre_upscaled(self) -> bool:
        """Whether the LR image is already at HR size, as the input of a Y-channel network is."""
        return self.lr_image.shape[:2] == self.hr_image.shape[:2]


def make_bicubic_pair(y_channel: Array, scale: int) -> ImagePair:
    """Crop `y_channel` to a multiple of `scale` and downscale it. The LR image is unquantized, in [0, 1]."""
    hr_image = modcrop(y_channel, scale)
    return ImagePair(downscale_bicubic(hr_image / get_max_value(hr_image), scale), hr_image)


def quantize_image(values: Array, dtype: np.dtype) -> Array:
    """Clip `values` to [0, 1] and round them to the whole range of the unsigned `dtype`."""
    pixels = np.empty(values.shape, dtype)
    store_pixels(values, pixels)
    return pixels


@dataclass(frozen=True)
class ImageSource:
    """The files of one pair. `lr_path` is None if a degradation makes the LR image, and `hr_path` for a .mat file.

    The `make_` methods take `images`, the result of `read`, from a caller that has it already.
    """

    hr_path: Path
    scale: int
    lr_path: Path | None = None

    @property
    def files(self) -> list[Path]:
        """The paths that the pair is read from."""
        return [self.hr_path, self.lr_path] if self.lr_path else [self.hr_path]

    @property
    def is_mat(self) -> bool:
        """Whether one .mat file holds both Y channels."""
        return self.lr_path == self.hr_path

    def read_shape(self) -> tuple[int, int]:
        """Return the HR height and width after cropping to a multiple of the scale, from an image's header alone."""
        height, width = self.read()[1].shape[:2] if self.is_mat else _read_shape(self.hr_path)
        return height - height % self.scale, width - width % self.scale

    def read(self) -> StoredImages:
        """Return the stored LR image, or None, and the uncropped HR image, as height x width x 1 or 3.

        Raises:
            DatasetError: The two images differ in bit depth or channels, or their sizes do not fit the scale.
        """
        if not self.lr_path:
            return None, read_opaque_image(self.hr_path)
        if self.is_mat:
            lr_image, hr_image = _read_mat_pair(self.hr_path)
        else:
            lr_image = read_opaque_image(self.lr_path)
            hr_image = read_opaque_image(self.hr_path)
            if lr_image.dtype != hr_image.dtype or lr_image.shape[2] != hr_image.shape[2]:
                message = f"{self.lr_path} and {self.hr_path} differ in bit depth, or only one of them is gray"
                raise DatasetError(message, parameter="format", value=self.lr_path)
        height, width = (length // self.scale for length in hr_image.shape[:2])
        if lr_image.shape[:2] in (hr_image.shape[:2], (height * self.scale, width * self.scale)):
            return modcrop(lr_image, self.scale), hr_image
        if lr_image.shape[:2] != (height, width):
            actual = f"{lr_image.shape[1]}x{lr_image.shape[0]}"
            message = f"{self.lr_path} is {actual}, but 1/{self.scale} of {self.hr_path} is {width}x{height}"
            raise DatasetError(message, parameter="size", value=self.lr_path)
        return lr_image, hr_image

    def make_y_pair(self, images: StoredImages | None = None) -> ImagePair:
        """Return two Y channels. The LR one, stored or else from MATLAB's bicubic, is unquantized in [0, 1]."""
        lr_image, hr_image = images or self.read()
        y_channel = convert_to_y_channel(hr_image)
        if lr_image is None:
            return make_bicubic_pair(y_channel, self.scale)
        return ImagePair(convert_to_y_channel(lr_image / get_max_value(lr_image)), modcrop(y_channel, self.scale))

    def make_quantized_pair(self, images: StoredImages | None = None) -> ImagePair:
        """Return the pair with the HR file's channels and type. The LR image is stored, or from MATLAB's bicubic."""
        self._check_is_image()
        lr_image, hr_image = images or self.read()
        hr_image = modcrop(hr_image, self.scale)
        if lr_image is None:
            values = downscale_bicubic(hr_image / get_max_value(hr_image), self.scale)
            lr_image = quantize_image(values, hr_image.dtype)
        return ImagePair(lr_image, hr_image)

    def make_rgb_pairs(
        self, degradations: Sequence[EverydayDegradation], images: StoredImages | None = None
    ) -> list[ImagePair]:
        """Return the stored pair in RGB, or else one pair for each degradation. Those require 8-bit images."""
        self._check_is_image()
        lr_image, hr_image = images or self.read()
        hr_image = convert_to_rgb(modcrop(hr_image, self.scale))
        if lr_image is not None:
            return [ImagePair(convert_to_rgb(lr_image), hr_image)]
        if hr_image.itemsize > 1:
            message = f"{self.hr_path} has 16 bits, and the everyday degradations require 8"
            raise DatasetError(message, parameter="bit_depth", value=self.hr_path)
        return [ImagePair(degrade(hr_image, self.scale), hr_image) for degrade in degradations]

    def _check_is_image(self) -> None:
        if self.is_mat:
            message = f"{self.hr_path} holds only the Y channel, and this requires color"
            raise DatasetError(message, "channels", "protocol", parameter="channels", value=self.hr_path)


@dataclass(frozen=True)
class ImageDataset:
    """The matched files of a dataset.

    Attributes:
        hr_scales: Each ground-truth path, with the one scale that it was cropped for, or None.
        pairs: The stored pairs by scale; empty if the dataset has only HR images.
        skipped_paths: Files in the directory that are named after a ground-truth image, and are not used.
    """

    directory: Path
    hr_scales: dict[Path, int | None]
    pairs: dict[int, list[ImageSource]] = field(default_factory=dict)
    skipped_paths: list[Path] = field(default_factory=list)

    @property
    def hr_paths(self) -> list[Path]:
        """All ground-truth files."""
        return list(self.hr_scales)

    @property
    def scales(self) -> list[int]:
        """The only scales at which the dataset can be used; empty if its files do not say."""
        if self.pairs:
            return [scale for scale in self.pairs if scale != ANY_SCALE]
        return [] if None in self.hr_scales.values() else sorted(set(filter(None, self.hr_scales.values())))

    def list_sources(self, scale: int) -> list[ImageSource]:
        """Return the pairs at `scale`. Raises DatasetError if the dataset holds only other scales."""
        if self.scales and scale not in self.scales:
            stored = ", ".join(f"x{scale}" for scale in self.scales)
            message = f"{self.directory} holds images for {stored}, and none for x{scale}"
            raise DatasetError(message, "scale", "scales", parameter="scale", value=scale)
        if not self.pairs:
            return [ImageSource(path, scale) for path, own in self.hr_scales.items() if own in (None, scale)]
        return self.pairs.get(scale) or [replace(source, scale=scale) for source in self.pairs[ANY_SCALE]]

    def get_image_name(self, source: ImageSource) -> str:
        """Return the path of the HR image within the dataset."""
        return source.hr_path.relative_to(self.directory).as_posix()

    def list_files(self) -> list[Path]:
        """Return the paths of all HR and LR images."""
        lr_paths = [source.lr_path for sources in self.pairs.values() for source in sources if source.lr_path]
        return self.hr_paths + lr_paths


def get_public_name(name: StrPath) -> str | None:
    """Return the public dataset that `name` stands for, in any case and with BSD100 for B100, or None.

    A Path never names one. A string that is also a directory does so only in the public name's exact spelling.
    """
    if not isinstance(name, str):
        return None
    public_names = {file.dataset.casefold(): file.dataset for file in list_remote_files()}
    public_name = public_names.get(DATASET_ALIASES.get(name.casefold(), name.casefold()))
    return public_name if public_name == name or not Path(name).is_dir() else None


def resolve_dataset(
    name: StrPath, progress: ProgressCallback | None = None, *, lr_directory: Path | None = None
) -> ImageDataset:
    """Open a directory, or a public dataset, which is downloaded if necessary. See `open_dataset`."""
    if isinstance(name, str):
        name = resolve_dataset_directory(get_public_name(name) or name, progress)
    return open_dataset(Path(name), lr_directory)


def open_dataset(directory: Path, lr_directory: Path | None = None) -> ImageDataset:
    """Match the files under `directory`. `lr_directory` holds its LR images, in place of any that it has itself.

    Raises:
        DatasetError: There is no image, or a pair is incomplete or ambiguous. `value` is the path at fault.
    """
    paths = find_images(directory) if directory.is_dir() else []
    mat_paths = [] if paths or lr_directory else sorted(directory.rglob("[!.]*.mat"))
    if mat_paths:
        sources = [_open_mat_file(path) for path in mat_paths]
        return ImageDataset(directory, dict.fromkeys(mat_paths), _group_by_scale(sources))
    lr_paths = list_image_paths(lr_directory) if lr_directory else []
    layout = match_dataset(directory, paths or list_image_paths(directory), lr_directory, lr_paths)
    check_no_downscaled_copies(layout.hr_scales)
    pairs = _group_by_scale([_open_pair(match) for match in layout.lr_matches])
    for scale, sources in pairs.items():
        paired = {source.hr_path for source in sources}
        for path, own_scale in layout.hr_scales.items():
            if own_scale in (None, scale) and path not in paired:
                message = f"{directory} is laid out as pairs, but {path} has no LR image"
                raise DatasetError(message + f" at x{scale}" * bool(scale), parameter="lr", value=path)
    return ImageDataset(directory, layout.hr_scales, pairs, layout.skipped_paths)


def list_image_paths(directory: Path) -> list[Path]:
    """Return the images in the tree under `directory`. Raises DatasetError if there are none."""
    if not directory.is_dir():
        raise DatasetError(f"{directory} is not a directory", parameter="directory", value=directory)
    paths = find_images(directory)
    if not paths:
        raise DatasetError(f"there are no images in {directory}", parameter="directory", value=directory)
    return paths


def describe_skipped_files(dataset: ImageDataset) -> list[str]:
    """Return one warning that names the dataset's `skipped_paths`, if it has any."""
    if not dataset.skipped_paths:
        return []
    others = f" and {len(dataset.skipped_paths) - 1} more" if len(dataset.skipped_paths) > 1 else ""
    return [f"Not used as ground truth, being named after a ground-truth image: {dataset.skipped_paths[0]}{others}."]


def check_no_downscaled_copies(hr_paths: Iterable[Path]) -> None:
    """Raise DatasetError for an unlabeled LR image among `hr_paths`, such as input/a.png beside target/a.png."""
    for group in group_by_name(hr_paths):
        _check_name_group(group)


def _check_name_group(paths: Sequence[Path]) -> None:
    """Of each size that is a fraction of another, only the first image is read and compared."""
    by_shape = defaultdict(list)
    for path in paths:
        with suppress(HdcnError):  # an unreadable file is reported, or skipped, where it is used
            by_shape[_read_shape(path)].append(path)
    for (height, width), hr_paths in by_shape.items():
        lr_shapes = {(height // scale, width // scale) for scale in range(2, MAX_SCALE + 1)}
        lr_paths = [by_shape[shape][0] for shape in sorted(lr_shapes) if shape in by_shape]
        if not lr_paths:
            continue
        index = ImageIndex((str(path), read_y_channel(path)) for path in hr_paths)
        for lr_path in lr_paths:
            original = index.find_duplicate(read_y_channel(lr_path))
            if original:
                message = f"{lr_path} is a downscaled copy of {original}: name the HR directory, or label the files"
                raise DatasetError(message, "lr_directory", parameter="role", value=lr_path)


def _group_by_scale(sources: Sequence[ImageSource]) -> dict[int, list[ImageSource]]:
    by_scale: dict[int, dict[Path, ImageSource]] = {}
    for source in sources:
        first = by_scale.setdefault(source.scale, {}).setdefault(source.hr_path, source)
        if first != source:
            message = f"{source.hr_path} has two LR images: {first.lr_path} and {source.lr_path}"
            raise DatasetError(message, "lr_directory", parameter="lr_directory", value=source.hr_path)
    if ANY_SCALE in by_scale and len(by_scale) > 1:
        path = next(iter(by_scale[ANY_SCALE].values())).lr_path
        message = f"{path} is at HR size, so its path must state its scale, as other LR images have one"
        raise DatasetError(message, "lr_directory", parameter="scale", value=path)
    return {scale: list(by_path.values()) for scale, by_path in sorted(by_scale.items())}


def _open_pair(match: Match) -> ImageSource:
    scale = _infer_scale(match.path, _read_shape(match.path)[0], _read_shape(match.hr_path)[0], match.scale)
    return ImageSource(match.hr_path, scale, match.path)


def _open_mat_file(path: Path) -> ImageSource:
    lr_image, hr_image = _read_mat_pair(path)
    stated_scale = read_scale([path.absolute().parent.name], path.stem)
    return ImageSource(path, _infer_scale(path, len(lr_image), len(hr_image), stated_scale), path)


def _infer_scale(lr_path: Path, lr_height: int, hr_height: int, stated_scale: int | None) -> int:
    """The heights give the scale, unless the LR image is at HR size. A scale in the path must agree with them."""
    scale = hr_height // lr_height
    if stated_scale and (scale == 1 or hr_height // stated_scale == lr_height):
        return stated_scale
    if stated_scale or not scale:
        expected = f"its path states x{stated_scale}" if stated_scale else "it is the LR image"
        message = f"{lr_path} is {lr_height} pixels high and its ground truth {hr_height}, but {expected}"
        raise DatasetError(message, parameter="scale", value=lr_path)
    return ANY_SCALE if scale == 1 else scale


def _read_shape(path: Path) -> tuple[int, int]:
    try:
        shapes = read_header(path).shapes
    except HdcnError as error:
        raise ImageDecodeError(f"cannot read {path}: {error}", value=path) from error
    if len(shapes) > 1:
        message = f"{path} has {len(shapes)} pages or frames: save each as a separate file"
        raise DatasetError(message, parameter="page_count", value=path)
    return shapes[0]


def _read_mat_pair(path: Path) -> tuple[Array, Array]:
    """Return im_l_y, or else the pre-upscaled im_b_y, in [0, 1], and im_gt_y as uint8; both height x width x 1."""
    from scipy.io import loadmat

    try:
        content = loadmat(path, variable_names=["im_l_y", "im_b_y", "im_gt_y"])
        names = "im_l_y" if "im_l_y" in content else "im_b_y", "im_gt_y"
        lr_image, hr_image = (np.atleast_3d(content[name]).astype(np.float64) for name in names)
    except KeyError:
        message = f"{path} must hold im_gt_y, and im_l_y or im_b_y"
        raise DatasetError(message, parameter="variables", value=path) from None
    except Exception as error:  # SciPy raises a dozen types for a corrupt file
        message = f"cannot read {path} as a MATLAB file of version 7 or older: {error}"
        raise DatasetError(message, parameter="format", value=path) from error
    are_channels = all(a.size and a.shape[2:] == (1,) and np.isfinite(a).all() for a in (lr_image, hr_image))
    if not (are_channels and hr_image.min() >= 0 and 1 < hr_image.max() <= 255):
        message = f"{path}: {' and '.join(names)} must each be one channel of values from 0 to 255"
        raise DatasetError(message, parameter="variables", value=path)
    return lr_image / 255, (hr_image + 0.5).astype(np.uint8)
