"""Images for training and scoring: opaque, at their own bit depth of 8 or 16, as RGB or as the Y channel."""

from pathlib import Path

import numpy as np

from hdcn.errors import ImageDecodeError
from hdcn.image_io.pixels import composite_on_white, has_alpha, is_transparent, store_pixels
from hdcn.image_io.read import read_image
from hdcn.utils.arrays import Array
from matlab_compat import rgb2ycbcr


def read_opaque_image(path: Path) -> Array:
    """Return uint8 or uint16 pixels of shape (height, width, 1 or 3).

    Floats become uint16, and a transparent image is composited on white.

    Raises:
        ImageDecodeError: The file is unreadable. The message and `value` give its path.
        MissingDependencyError: Its format needs an optional library.
    """
    try:
        pixels, _ = read_image(path)
    except ImageDecodeError as error:
        raise ImageDecodeError(f"cannot read {path}: {error}", parameter=error.parameter, value=path) from error
    if pixels.dtype.kind == "f":
        quantized = np.empty(pixels.shape, np.uint16)
        store_pixels(pixels.astype(np.float32), quantized)
        pixels = quantized
    if is_transparent(pixels):
        return composite_on_white(pixels)
    return pixels[..., :-1] if has_alpha(pixels) else pixels


def convert_to_rgb(pixels: Array) -> Array:
    """Return (height, width, 1 or 3) `pixels` with 3 channels."""
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


def convert_to_y_channel(pixels: Array) -> Array:
    """Return MATLAB's Y of (height, width, 3) `pixels` as (height, width), in the same dtype. Gray is its own Y."""
    return (rgb2ycbcr(pixels) if pixels.shape[2] == 3 else pixels)[..., 0].copy()


def read_y_channel(path: Path) -> Array:
    """Return the (height, width) Y channel of `read_opaque_image(path)`."""
    return convert_to_y_channel(read_opaque_image(path))
