"""The user's images for fine-tuning: a validation split, and training patches from the rest."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import imagecodecs
import numpy as np
from numpy.random import Generator

from hdcn.data.datasets import ImagePair, ImageSource, make_bicubic_pair, quantize_image
from hdcn.data.degradations import EVERYDAY_DEGRADATIONS, downscale_bicubic
from hdcn.data.training_set import (
    TrainingImage,
    exclude_validation_duplicates,
    filter_usable_images,
    index_images,
    open_training_dataset,
)
from hdcn.errors import ArgumentError, DatasetError
from hdcn.image_io.dihedral import apply_dihedral_transform
from hdcn.image_io.pixels import get_max_value
from hdcn.image_io.y_channel import convert_to_rgb, convert_to_y_channel, read_y_channel
from hdcn.models.architecture import SCALE
from hdcn.recipes.schema import Recipe
from hdcn.utils.arrays import Array
from hdcn.utils.machine import get_thread_count
from hdcn.utils.parallel import map_in_threads
from hdcn.utils.progress import logger
from matlab_compat import imresize, modcrop

MAX_MEGAPIXELS = 1000  # all images stay in memory, at 3 to 9 bytes a pixel

_VALIDATION_FRACTION = 1 / 8
_MAX_VALIDATION_COUNT = 12
_VALIDATION_CROP_SIZE = 192  # in LR pixels, so that validation stays quick
_LR_PADDING = 2  # LR pixels around a patch, which bicubic reads


def select_fine_tuning_images(
    recipe: Recipe, directories: Sequence[Path], validation: Path | None, *, lr_directory: Path | None = None
) -> list[TrainingImage]:
    """Return the usable images or stored x2 pairs. `lr_directory` holds the LR images of the one HR directory.

    Raises:
        ArgumentError: `lr_directory` is given with several directories.
        DatasetError: The files cannot be matched, are .mat files, or exceed MAX_MEGAPIXELS.
    """
    if lr_directory and len(directories) != 1:
        message = f"an LR directory pairs with one HR directory, not {len(directories)}"
        raise ArgumentError(message, "images", parameter="lr_directory", value=lr_directory)
    sources = []
    for directory in directories:
        pairs = open_training_dataset(directory, lr_directory).list_sources(SCALE)
        first = pairs[0]
        if first.is_mat:
            message = f"{first.hr_path} is for scoring; fine-tuning takes image files"
            raise DatasetError(message, "images", parameter="images", value=first.hr_path)
        if first.lr_path:
            logger.info(f"{directory}: {len(pairs)} x{SCALE} pairs, such as {first.lr_path} with {first.hr_path}")
        sources += pairs
    images = filter_usable_images(recipe, sources, validation)
    megapixels = sum(math.prod(image.shape) for image in images) / 1e6
    if megapixels > MAX_MEGAPIXELS:
        message = f"the images have {megapixels:,.0f} megapixels, over the limit of {MAX_MEGAPIXELS:,}"
        raise DatasetError(message, parameter="megapixels", value=megapixels)
    return images


def split_validation_images(recipe: Recipe, images: list[TrainingImage], directory: Path) -> list[TrainingImage]:
    """Write center crops of some images to `directory` as validation pairs, and return the other images.

    The choice depends on the pixels alone. Raises DatasetError if no image can be spared.
    """
    held_out = _choose_validation_crops(recipe, images)
    logger.info(f"held out for validation: {', '.join(str(source.hr_path) for source in held_out)}")
    crops = list(held_out.values())
    for index in range(max(len(crops), *map(len, crops))):  # cycles through both the images and the degradations
        pairs = crops[index % len(crops)]
        for role, pixels in zip(("LR", "HR"), pairs[index % len(pairs)], strict=True):
            (directory / f"{index:02}_{role}.png").write_bytes(imagecodecs.png_encode(pixels.squeeze().copy(), level=1))
    validation_index = index_images(list(held_out))
    others = [
        image._replace(duplicate_of=validation_index.find_duplicate(read_y_channel(image.path)))
        for image in images
        if image.source not in held_out
    ]
    return exclude_validation_duplicates(others)


class FineTuneDataset:
    """Training patches, each of which depends only on the recipe, the images and its index."""

    def __init__(self, recipe: Recipe, images: Sequence[TrainingImage]) -> None:
        self._recipe = recipe
        self._is_rgb = recipe.architecture.upscale_factor > 1
        # A stored pair is never rotated or flipped: its blur or offset may have a direction, which is to be learned.
        self._transform_counts = [1 if image.source.lr_path else 8 for image in images]
        areas = np.array([math.prod(image.shape) for image in images])
        self._sampling_weights = areas / areas.sum()
        with map_in_threads(self._read_pairs, [image.source for image in images], get_thread_count()) as pairs:
            self._pairs = list(pairs)

    def make_pair(self, index: int) -> tuple[Array, Array]:
        """Return the network's input and its target, as height x width x channels of floats in [0, 255].

        Of two random patches, it takes the one with more detail.
        """
        rng = np.random.default_rng([self._recipe.training_seed, 6, index])
        candidates = [self._sample_patch(rng) for _ in range(2)]
        return max(candidates, key=lambda pair: np.abs(np.diff(pair[1], axis=0)).sum())

    def _read_pairs(self, source: ImageSource) -> list[ImagePair]:
        """LR images are padded as they are at inference."""
        pairs = _make_quantized_pairs(self._recipe, source)
        if not self._is_rgb:
            y_channel = convert_to_y_channel(pairs[0].hr_image)
            lr_images = [convert_to_y_channel(pairs[0].lr_image / get_max_value(pairs[0].lr_image))]
            if not source.lr_path:  # the paper's protocol does not quantize, and the model should serve both
                lr_images.append(make_bicubic_pair(y_channel, SCALE).lr_image)
            pairs = [ImagePair(image[..., None].astype(np.float32), y_channel[..., None]) for image in lr_images]
        if pairs[0].is_pre_upscaled:
            return pairs
        padding = [(_LR_PADDING, _LR_PADDING), (_LR_PADDING, _LR_PADDING), (0, 0)]
        mode: Literal["edge", "symmetric"] = "edge" if self._is_rgb else "symmetric"
        return [ImagePair(np.pad(lr_image, padding, mode), hr_image) for lr_image, hr_image in pairs]

    def _sample_patch(self, rng: Generator) -> tuple[Array, Array]:
        size = self._recipe.patch_size
        image_index = rng.choice(len(self._pairs), p=self._sampling_weights)
        pair = self._pairs[image_index][rng.integers(len(self._pairs[image_index]))]
        step = SCALE if self._is_rgb else 1  # a Y-channel model must not infer the sampling grid from the patch border
        top, left = (int(rng.integers((length - size) // step + 1)) * step for length in pair.hr_image.shape[:2])
        inputs = self._crop_input(pair, top, left)
        target = 255 * _normalize_pixels(pair.hr_image[top : top + size, left : left + size])
        transform = int(rng.integers(self._transform_counts[image_index]))
        return apply_dihedral_transform(inputs, transform), apply_dihedral_transform(target, transform)

    def _crop_input(self, pair: ImagePair, top: int, left: int) -> Array:
        size = self._recipe.patch_size
        if pair.is_pre_upscaled:
            return 255 * _normalize_pixels(pair.lr_image[top : top + size, left : left + size])
        rows, columns = (slice(at // SCALE, math.ceil((at + size) / SCALE) + 2 * _LR_PADDING) for at in (top, left))
        lr_patch = 255 * _normalize_pixels(pair.lr_image[rows, columns])
        if self._is_rgb:
            return lr_patch
        offset = SCALE * _LR_PADDING
        return imresize(lr_patch, SCALE)[offset + top % SCALE :, offset + left % SCALE :][:size, :size]


def _choose_validation_crops(recipe: Recipe, images: Sequence[TrainingImage]) -> dict[ImageSource, list[ImagePair]]:
    if len(images) < 2:
        message = "fine-tuning needs at least two images, because some are held out for validation"
        raise DatasetError(message, "images", "validation", parameter="images", value=len(images))
    count = min(_MAX_VALIDATION_COUNT, max(1, round(len(images) * _VALIDATION_FRACTION)))
    crops = {}
    for image in sorted(images, key=lambda image: image.digest):
        pairs = [_crop_center(pair) for pair in _make_quantized_pairs(recipe, image.source)]
        if np.ptp(convert_to_y_channel(pairs[0].hr_image)):
            crops[image.source] = pairs
        if len(crops) == count:
            break
    if not crops:
        message = "every image is constant in its center, so none can be held out for validation"
        raise DatasetError(message, "validation", parameter="validation")
    return crops


def _make_quantized_pairs(recipe: Recipe, source: ImageSource) -> list[ImagePair]:
    """The stored pair, or the everyday degradations for an RGB model, or else bicubic's pair."""
    is_rgb = recipe.architecture.channels == 3
    lr_image, hr_image = source.read()
    hr_image = modcrop(hr_image, SCALE)
    if lr_image is None and is_rgb and hr_image.itemsize == 1:
        return source.make_rgb_pairs(EVERYDAY_DEGRADATIONS, (None, hr_image))
    if lr_image is None:
        lr_image = quantize_image(downscale_bicubic(_normalize_pixels(hr_image), SCALE), hr_image.dtype)
    pair = ImagePair(lr_image, hr_image)
    if is_rgb and pair.is_pre_upscaled:
        message = f"{source.lr_path} is already at HR size, which only a Y-channel model accepts"
        raise DatasetError(message, "weights", parameter="size", value=source.lr_path)
    return [ImagePair(*map(convert_to_rgb, pair)) if is_rgb else pair]


def _crop_center(pair: ImagePair) -> ImagePair:
    top, left = (max(0, length // SCALE - _VALIDATION_CROP_SIZE) // 2 for length in pair.hr_image.shape[:2])

    def crop(pixels: Array, factor: int) -> Array:
        size = factor * _VALIDATION_CROP_SIZE
        return pixels[factor * top :, factor * left :][:size, :size]

    return ImagePair(crop(pair.lr_image, SCALE if pair.is_pre_upscaled else 1), crop(pair.hr_image, SCALE))


def _normalize_pixels(pixels: Array) -> Array:
    return pixels.astype(np.float32) / get_max_value(pixels)
