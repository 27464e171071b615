"""MATLAB's bicubic `imresize`."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ._banded import Blocks, filter_axis, make_blocks
from ._types import Array, get_max_value


def imresize(image: Array, scale: float | tuple[int, int]) -> Array:
    """Resize by a factor (sizes round up) or to (height, width), keeping the dtype.

    The kernel is Keys' cubic with a = -0.5, widened when downscaling; edges are mirrored. The axis that shrinks most
    goes first, rows on a tie, and integers are rounded after each axis. Floats are not clipped, and must be finite.

    Raises:
        ValueError: `image` is empty or not (height, width[, channels]), or `scale` is not positive and finite.
        TypeError: The dtype is not uint8, uint16, float32 or float64.
    """
    get_max_value(image)
    if image.ndim not in (2, 3) or image.size == 0:
        raise ValueError(f"expected an image of shape (height, width) or (height, width, channels), not {image.shape}")
    if not all(0 < value < math.inf for value in np.ravel(scale)):
        raise ValueError(f"scale must be a positive factor or size, not {scale}")
    if isinstance(scale, tuple | list):
        size = list(scale)
        scales = [new / old for new, old in zip(size, image.shape[:2], strict=True)]
    else:
        size = [math.ceil(old * scale) for old in image.shape[:2]]
        scales = [scale, scale]
    channels = np.ascontiguousarray(np.moveaxis(image, 2, 0)) if image.ndim == 3 else image
    for axis in (0, 1) if scales[0] <= scales[1] else (1, 0):
        channels = filter_axis(channels, _make_resize_blocks(image.shape[axis], size[axis], scales[axis]), axis - 2)
    return np.stack(list(channels), axis=2) if image.ndim == 3 else channels


def resize_rows(
    read: Callable[[int, int], Array], shape: tuple[int, int], size: tuple[int, int], top: int, bottom: int
) -> Array:
    """Return rows `top` to `bottom` of a floating-point resize from `shape` to `size`, for images too large for memory.

    `read(first, end)` returns those rows of the source as (..., rows, width); it is called once.
    """
    weights, indices = _compute_taps(shape[0], np.arange(top, bottom), size[0] / shape[0])
    first = int(indices.min())
    channels = filter_axis(read(first, int(indices.max()) + 1), make_blocks(weights, indices - first), -2)
    return filter_axis(channels, _make_resize_blocks(shape[1], size[1], size[1] / shape[1]), -1)


def _compute_taps(length: int, outputs: Array, scale: float) -> tuple[Array, Array]:
    """Return weights and input indices, one row for each position in `outputs`, for an axis of `length` inputs."""
    kernel_scale = min(scale, 1.0)
    centers = (outputs[:, None] + 0.5) / scale - 0.5
    indices = np.floor(centers - 2 / kernel_scale).astype(np.int64) + np.arange(1, math.ceil(4 / kernel_scale) + 1)
    x = np.abs(centers - indices) * kernel_scale
    weights = np.where(x <= 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))
    indices %= 2 * length
    return weights / weights.sum(axis=1, keepdims=True), np.minimum(indices, 2 * length - 1 - indices)


@lru_cache(maxsize=32)
def _make_resize_blocks(length: int, new_length: int, scale: float) -> Blocks:
    return make_blocks(*_compute_taps(length, np.arange(new_length), scale))
