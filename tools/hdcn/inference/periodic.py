"""Upscaling with periodic padding, so that a seamless texture stays seamless."""

import numpy as np

from hdcn.inference.cascade import Size, list_pass_sizes
from hdcn.inference.lazy_channels import list_row_bands, resize_image
from hdcn.inference.tiling import PixelCallback
from hdcn.inference.upscaler import Upscaler
from hdcn.utils.arrays import Array

_MAX_PASSES_PER_PADDING = 3  # the padding doubles with each pass, so a longer cascade crops it and pads again
_BICUBIC_RADIUS = 2


def upscale_periodic_image(
    upscaler: Upscaler, lr_image: Array, output_size: Size, progress_callback: PixelCallback | None, *, ensemble: bool
) -> Array:
    """Like `upscaler.upscale_image`, for an image that repeats along both axes. Progress includes the padding."""
    # Each pass reaches half as far, in LR pixels, as the one before it.
    padding = 2 * (upscaler.tiling.receptive_radius + _BICUBIC_RADIUS)
    image = lr_image
    pass_count = len(list_pass_sizes(lr_image.shape[:2], output_size))
    for first_pass in range(0, pass_count, _MAX_PASSES_PER_PADDING):
        scale = 2 ** min(pass_count - first_pass, _MAX_PASSES_PER_PADDING)
        padded = np.pad(image, [(padding, padding), (padding, padding), (0, 0)], "wrap")
        padded_size = (scale * padded.shape[0], scale * padded.shape[1])
        padded = upscaler.upscale_image(padded, padded_size, progress_callback, ensemble=ensemble)
        image = padded[scale * padding : -scale * padding, scale * padding : -scale * padding]

    height, width = output_size
    image = _resize_width(image, width)
    image = _resize_width(image.swapaxes(0, 1), height).swapaxes(0, 1)
    return np.ascontiguousarray(image)


def _resize_width(image: Array, width: int) -> Array:
    """Resize three periods and keep the middle one: only a complete period maps to an integer number of pixels."""
    if image.shape[1] == width:
        return image
    resized = np.empty((len(image), width, image.shape[2]), image.dtype)
    for top, bottom in list_row_bands(image.shape[:2]):
        periods = np.tile(image[top:bottom], (1, 3, 1))
        resized[top:bottom] = resize_image(periods, (bottom - top, 3 * width))[:, width : 2 * width]
    return resized
