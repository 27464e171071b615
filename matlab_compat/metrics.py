"""PSNR, and SSIM as in `ssim_index.m` (Wang et al. 2004)."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from ._banded import Blocks, filter_axis, make_blocks
from ._types import Array, get_max_value

Blur = Callable[[Sequence[Array]], Sequence[Array]]

_WINDOW_SIZE = 11
_SIGMA = 1.5
_ROWS_PER_STRIP = 96
_PLAUSIBLE_FLOAT_RANGE = (-1, 2)  # an unclipped upscale of [0, 1] overshoots by much less


def psnr(image: Array, reference: Array, peak: float | None = None) -> float:
    """Return the PSNR in dB of two arrays of one shape, or infinity if they are equal.

    `peak` is the data range. It defaults to 255 for uint8, 65535 for uint16 and 1 for floats.

    Raises:
        ValueError: The shapes differ; or, without `peak`, floats lie far outside [0, 1].
        TypeError: Without `peak`, the dtypes have different or unknown ranges.
    """
    peak = _resolve_peak(image, reference, peak)
    if image.dtype == reference.dtype == np.uint8:  # as is_integer in small integers, and twice as fast
        squares = np.square(np.subtract(image, reference, dtype=np.int16), dtype=np.int32).sum(dtype=np.int64)
    else:
        error = np.subtract(image, reference, dtype=np.float64).ravel()
        squares = np.einsum("i,i", error, error)
    return 10 * math.log10(peak**2 * image.size / float(squares)) if squares else math.inf


def ssim(image: Array, reference: Array, peak: float | None = None, *, blur: Blur | None = None) -> float:
    """Return the mean SSIM of two (height, width) images, over the valid area of an 11x11 Gaussian of sigma 1.5.

    `blur` may replace that filter with a faster one: it takes 2-D arrays, and returns the filtered valid area of each.
    `peak` and the exceptions are as for `psnr`. An image smaller than the window also raises ValueError.
    """
    peak = _resolve_peak(image, reference, peak)
    if image.ndim != 2 or min(image.shape) < _WINDOW_SIZE:
        raise ValueError(f"SSIM needs one channel of at least {_WINDOW_SIZE}x{_WINDOW_SIZE}, not shape {image.shape}")
    c1 = (0.01 * peak) ** 2
    c2 = (0.03 * peak) ** 2
    height, width = (size - _WINDOW_SIZE + 1 for size in image.shape)
    total = 0.0
    for top in range(0, height, _ROWS_PER_STRIP):
        x, y = (a[top : top + _ROWS_PER_STRIP + _WINDOW_SIZE - 1].astype(np.float64) for a in (image, reference))
        mean_x, mean_y, squares, product = (blur or _apply_gaussian)([x, y, x * x + y * y, x * y])
        cross = mean_x * mean_y
        power = mean_x**2 + mean_y**2
        total += ((2 * cross + c1) * (2 * (product - cross) + c2) / ((power + c1) * (squares - power + c2))).sum()
    return float(total / (height * width))


def _resolve_peak(image: Array, reference: Array, peak: float | None) -> float:
    if image.shape != reference.shape:
        raise ValueError(f"the images differ in shape: {image.shape} and {reference.shape}")
    if peak is not None:
        return float(peak)
    if get_max_value(image) != get_max_value(reference):
        raise TypeError(f"the images differ in range ({image.dtype} and {reference.dtype}): pass `peak`")
    for array in image, reference:
        if array.dtype.kind == "f" and (
            array.min() < _PLAUSIBLE_FLOAT_RANGE[0] or array.max() > _PLAUSIBLE_FLOAT_RANGE[1]
        ):
            raise ValueError(
                f"floats span [0, 1], but these range from {array.min():g} to {array.max():g}: pass `peak`"
            )
    return get_max_value(reference)


def _apply_gaussian(channels: Sequence[Array]) -> Sequence[Array]:
    height, width = channels[0].shape
    return list(
        filter_axis(
            filter_axis(np.stack(channels), _make_gaussian_blocks(height), -2), _make_gaussian_blocks(width), -1
        )
    )


@lru_cache(maxsize=32)
def _make_gaussian_blocks(length: int) -> Blocks:
    window = np.exp(-0.5 * ((np.arange(_WINDOW_SIZE) - _WINDOW_SIZE // 2) / _SIGMA) ** 2)
    indices = np.arange(length - _WINDOW_SIZE + 1)[:, None] + np.arange(_WINDOW_SIZE)
    return make_blocks(np.broadcast_to(window / window.sum(), indices.shape), indices)
