"""Synthetic 12-bit fluorescence microscopy images, for fine-tuning."""

from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from hdcn.utils.arrays import Array

IMAGE_SIZE = 192

_IMAGE_COUNTS = {"train": 16, "test": 6}
_SUPERSAMPLING = 4
_MAX_VALUE = 4095


def render_specimen(rng: Generator) -> Array:
    """Return a supersampled irradiance map: filaments and point sources, blurred by the optics, on a background."""
    size = IMAGE_SIZE * _SUPERSAMPLING
    irradiance = np.zeros((size, size), np.float32)
    for _ in range(rng.integers(25, 50)):
        angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.08, 80).cumsum()
        vertices = rng.uniform(0, size, 2) + 6 * np.stack([np.cos(angles), np.sin(angles)], axis=1).cumsum(axis=0)
        intensity = rng.uniform(1500, 7000)
        irradiance += cv2.polylines(np.zeros_like(irradiance), [vertices.astype(np.int32)], False, [intensity])
    rows, columns = rng.integers(size, size=(2, 120))
    irradiance[rows, columns] += rng.uniform(20_000, 100_000, 120)
    background = cv2.resize(rng.uniform(100, 400, (4, 4)), (size, size), interpolation=cv2.INTER_CUBIC)
    return cv2.GaussianBlur(irradiance, (0, 0), 0.7 * _SUPERSAMPLING) + background


def capture_image(rng: Generator, irradiance: Array, size: int) -> Image.Image:
    """Integrate `irradiance` over `size` x `size` pixels in [0, 4095], with the shot noise of 16 photons per level."""
    levels = rng.poisson(16 * cv2.resize(irradiance, (size, size), interpolation=cv2.INTER_AREA).clip(0)) / 16
    return Image.fromarray(np.rint(levels).clip(0, _MAX_VALUE).astype(np.uint16))


def write_datasets(root: Path) -> None:
    """Write HR images to train/ and test/ under `root`, and HR and 2x2-binned LR pairs to {train,test}-pairs/."""
    for seed, (split, image_count) in enumerate(_IMAGE_COUNTS.items()):
        rng = np.random.default_rng(seed)
        directories = root / split, root / f"{split}-pairs" / "HR", root / f"{split}-pairs" / "LR"
        for directory in directories:
            directory.mkdir(parents=True)
        for index in range(image_count):
            irradiance = render_specimen(rng)
            hr_image = capture_image(rng, irradiance, IMAGE_SIZE)
            lr_image = capture_image(rng, irradiance, IMAGE_SIZE // 2)
            for directory, image in zip(directories, (hr_image, hr_image, lr_image), strict=True):
                image.save(directory / f"cell{index:02}.png")
