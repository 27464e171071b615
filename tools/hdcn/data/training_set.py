"""Selection of the training images. Unusable images and near-duplicates of evaluation images are named and skipped."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hdcn.data.datasets import (
    ImageDataset,
    ImageSource,
    check_no_downscaled_copies,
    describe_skipped_files,
    open_dataset,
)
from hdcn.data.deduplication import ImageIndex, find_held_out_duplicate
from hdcn.data.download import resolve_dataset_directory
from hdcn.errors import DatasetError, HdcnError
from hdcn.image_io.y_channel import convert_to_y_channel
from hdcn.models.architecture import SCALE
from hdcn.recipes.schema import Recipe
from hdcn.utils.arrays import Array
from hdcn.utils.machine import get_thread_count
from hdcn.utils.parallel import map_in_threads
from hdcn.utils.progress import ProgressCallback, logger


class TrainingImage(NamedTuple):
    """A usable training image.

    Attributes:
        digest: A hash of its Y channel and of any stored LR image, so it is independent of paths.
        duplicate_of: The validation image of which it is a near-duplicate, if any.
    """

    source: ImageSource
    in_bsd200: bool
    shape: tuple[int, ...]
    digest: str
    duplicate_of: str | None

    @property
    def path(self) -> Path:
        """The HR file."""
        return self.source.hr_path


def select_training_images(
    recipe: Recipe,
    directories: Sequence[Path],
    validation: Path | None = None,
    in_use: str | None = None,
    progress: ProgressCallback | None = None,
) -> list[TrainingImage]:
    """Return the usable HR images in `directories`, or else in the recipe's datasets. See `filter_usable_images`."""
    bsd200_directory = None
    if not directories:
        by_name = {name: resolve_dataset_directory(name, progress) for name in recipe.training_datasets}
        directories = list(by_name.values())
        bsd200_directory = by_name.get("BSD200")
    sources = []
    for dataset in map(open_training_dataset, directories):
        if dataset.pairs:
            logger.warning(f"{dataset.directory} holds pairs, and only their HR images are used; tune uses both")
        sources += [ImageSource(path, SCALE) for path in dataset.hr_paths]
    return filter_usable_images(recipe, sources, validation, in_use, bsd200_directory)


def open_training_dataset(directory: Path, lr_directory: Path | None = None) -> ImageDataset:
    """Call `open_dataset`, and log a warning for files that it skips."""
    dataset = open_dataset(directory, lr_directory)
    for warning in describe_skipped_files(dataset):
        logger.warning(warning)
    return dataset


def filter_usable_images(
    recipe: Recipe,
    sources: Sequence[ImageSource],
    validation: Path | None = None,
    in_use: str | None = None,
    bsd200_directory: Path | None = None,
) -> list[TrainingImage]:
    """Skip unreadable and small images, and near-duplicates of test images or of those in `validation`.

    Near-duplicates of validation images stay if nothing else is left, or if a run has already trained on them:
    `in_use` is the fingerprint of such a run's images.

    Raises:
        DatasetError: No image is usable, one is the LR image of another, or has 16 bits and the recipe supports 8.
    """
    validation_index = index_images(open_dataset(validation).list_sources(SCALE)) if validation else None
    unique_sources = list({source.hr_path.resolve(): source for source in sources}.values())
    check_no_downscaled_copies(source.hr_path for source in unique_sources)
    inspect = partial(_inspect_image, recipe, validation_index, bsd200_directory)
    with map_in_threads(inspect, unique_sources, get_thread_count()) as inspected:
        images = [image for image in inspected if image]
    if not images:
        message = f"none of the {len(sources)} training images is usable"
        raise DatasetError(message, "images", parameter="images", value=len(sources))
    return exclude_validation_duplicates(images, keep=compute_fingerprint(images) == in_use)


def exclude_validation_duplicates(images: list[TrainingImage], *, keep: bool = False) -> list[TrainingImage]:
    """Name the images that have a `duplicate_of`, and drop them unless `keep` is set or no others remain."""
    others = [image for image in images if not image.duplicate_of]
    keep = keep or not others
    for image in images:
        if image.duplicate_of:
            _warn_of_duplicate(image.path, f"the validation image {image.duplicate_of}", is_kept=keep)
    return images if keep else others


def index_images(sources: Sequence[ImageSource]) -> ImageIndex:
    """Return an index that finds near-duplicates of the HR images of `sources`."""
    return ImageIndex((str(source.hr_path), convert_to_y_channel(source.read()[1])) for source in sources)


def hash_pixels(pixels: Array) -> str:
    """Return the SHA-256 of the array's bytes."""
    return hashlib.sha256(pixels.tobytes()).hexdigest()


def compute_fingerprint(images: Sequence[TrainingImage]) -> str:
    """Return the hash by which stored shards and runs identify their training images."""
    entries = [(image.in_bsd200, image.shape, image.digest) for image in images]
    return hashlib.sha256(repr(entries).encode()).hexdigest()


def _inspect_image(
    recipe: Recipe, validation_index: ImageIndex | None, bsd200_directory: Path | None, source: ImageSource
) -> TrainingImage | None:
    path = source.hr_path
    try:
        lr_image, hr_image = source.read()
    except HdcnError as error:
        logger.warning(f"skipped: {error}")
        return None
    y_channel = convert_to_y_channel(hr_image)
    if y_channel.itemsize > 1 and not recipe.supports_16_bits:
        message = f"{path} has 16 bits, which only the fast and tune recipes can train on"
        raise DatasetError(message, "recipe", parameter="bit_depth", value=path)
    if min(y_channel.shape) // SCALE * SCALE < recipe.patch_size:
        height, width = y_channel.shape
        logger.warning(f"skipped: {path} is {width}x{height}, too small for patch_size={recipe.patch_size}")
        return None
    test_image = find_held_out_duplicate(y_channel)
    if test_image:
        _warn_of_duplicate(path, test_image, is_kept=recipe.keeps_test_images)
        if not recipe.keeps_test_images:
            return None
    digest = hash_pixels(y_channel) + ("" if lr_image is None else hash_pixels(lr_image))
    duplicate_of = validation_index.find_duplicate(y_channel) if validation_index else None
    return TrainingImage(source, bsd200_directory in path.parents, y_channel.shape, digest, duplicate_of)


def _warn_of_duplicate(path: Path, other_name: str, *, is_kept: bool) -> None:
    outcome = "kept, which biases scores on that dataset upward" if is_kept else "skipped"
    logger.warning(f"{path} is a near-duplicate of {other_name}: {outcome}")
