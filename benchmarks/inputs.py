"""The inputs of the speed benchmarks. The photos are from B100, on which nothing was tuned."""

import math
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from hdcn.data.download import resolve_dataset_directory
from hdcn.image_io.discovery import list_images
from hdcn.image_io.read import read_image
from hdcn.recipes.loader import PAPER
from hdcn.utils.arrays import Array

_TILE_SHAPE = (321, 481, 3)  # B100's landscape photos


def make_mosaic(height: int, width: int) -> Array:
    """Return a (height, width, 3) uint8 mosaic of photos."""
    images = [read_image(path)[0] for path in list_images(resolve_dataset_directory("B100"))]
    tiles = [image for image in images if image.shape == _TILE_SHAPE]
    grid_shape = math.ceil(height / _TILE_SHAPE[0]), math.ceil(width / _TILE_SHAPE[1])
    tile_indices = np.resize(np.arange(len(tiles)), grid_shape)
    return np.vstack([np.hstack([tiles[index] for index in row]) for row in tile_indices])[:height, :width].copy()


def write_images(directory: Path, image_count: int, height: int, width: int, suffix: str, quality: int = 92) -> None:
    """Write `image_count` different parts of a mosaic into the existing `directory`."""
    strip = make_mosaic(height, width * image_count)
    for index, pixels in enumerate(np.split(strip, image_count, axis=1)):
        Image.fromarray(pixels).save(directory / f"{index}.{suffix}", quality=quality)


def copy_photos(directory: Path, image_count: int) -> Path:
    """Create `directory` with the first `image_count` photos, and return it."""
    _copy_images(list_images(resolve_dataset_directory("B100"))[:image_count], directory)
    return directory


def copy_training_datasets(root: Path, fraction: float) -> int:
    """Fill `root` for HDCN_DATASETS with `fraction` of the training images, repeated above 1. Return their number."""
    total_count = 0
    for name in PAPER.training_datasets:
        paths = list_images(resolve_dataset_directory(name))
        image_count = round(len(paths) * fraction)
        _copy_images([paths[int(index / fraction) % len(paths)] for index in range(image_count)], root / name)
        total_count += image_count
    return total_count


def _copy_images(paths: list[Path], directory: Path) -> None:
    directory.mkdir(parents=True)
    for index, path in enumerate(paths):
        shutil.copy(path, directory / f"{index:04}{path.suffix}")
