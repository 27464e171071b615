"""Degradations that make an LR image from an HR image that is cropped to a multiple of the scale."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from hdcn.utils.arrays import Array
from matlab_compat import imresize


def downscale_bicubic(hr_image: Array, scale: int) -> Array:
    """Downscale with MATLAB's antialiased bicubic, as the paper does. Floats are not rounded or clipped."""
    return imresize(hr_image, (hr_image.shape[0] // scale, hr_image.shape[1] // scale))


class EverydayDegradation(NamedTuple):
    """One of Pillow's filters, by its name in any case, then lossy compression if `quality` is given."""

    filter: str
    quality: int | None = None
    format: str = "JPEG"

    def __str__(self) -> str:
        return f"{self.filter}, {self.format} {self.quality}" if self.quality else self.filter

    def __call__(self, hr_image: Array, scale: int) -> Array:
        """Return the LR image. Both images are height x width x 3 of uint8."""
        size = hr_image.shape[1] // scale, hr_image.shape[0] // scale
        lr_image = np.asarray(Image.fromarray(hr_image).resize(size, Image.Resampling[self.filter.upper()]))
        return apply_compression(lr_image, self.format, quality=self.quality) if self.quality else lr_image


def apply_compression(pixels: Array, format: str, **options: object) -> Array:
    """Encode 8-bit RGB with Pillow's `format` and `options`, and decode it again."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format, **options)
    return np.asarray(Image.open(buffer))


EVERYDAY_DEGRADATIONS = (
    EverydayDegradation("bicubic"),
    EverydayDegradation("box"),
    EverydayDegradation("Lanczos"),
    EverydayDegradation("bilinear"),
    EverydayDegradation("bicubic", 92),
    EverydayDegradation("box", 85),
    EverydayDegradation("Lanczos", 75),
)
