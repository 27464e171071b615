"""OpenCV's Lanczos resizing and Pillow's downscaling of square uint8 RGB images, bit for bit and five times as fast.

Both libraries filter 8-bit images in fixed-point arithmetic, a pixel at a time. Here the same integer weights multiply
whole rows, which Numba vectorizes. Columns are filtered as the rows of the transpose.

Importing this module compiles the kernels, in about a second, so that forked workers inherit them.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numba import njit
from PIL import Image

from hdcn.models.architecture import SCALE
from hdcn.utils.arrays import Array

_FRACTION_BITS = 22  # of Pillow's weights, and of the product of OpenCV's weights for both axes
_LANCZOS_RADIUS = 4


class _Taps(NamedTuple):
    """The source rows of each output row, and their fixed-point weights. Both are rows x an even tap count."""

    indices: Array
    weights: Array


def resize_lanczos(image: Array, size: int) -> Array:
    """Return the same `size` x `size` x 3 image as `cv2.resize` with INTER_LANCZOS4."""
    taps = _compute_lanczos_taps(len(image), size)
    columns = _filter_rows(cv2.transpose(image), taps)
    return _round_to_uint8(_filter_rows(cv2.transpose(columns), taps))


def downscale_with_filter(image: Array, filter_name: str) -> Array:
    """Return the same image as `EverydayDegradation(filter_name)(image, SCALE)`."""
    taps = _measure_pillow_taps(len(image), filter_name)
    columns = _round_to_uint8(_filter_rows(cv2.transpose(image), taps))
    return _round_to_uint8(_filter_rows(cv2.transpose(columns), taps))


@cache
def _compute_lanczos_taps(input_size: int, output_size: int) -> _Taps:
    """Each step has OpenCV's floating-point type, so that the weights round to the same integers."""
    centers = ((np.arange(output_size)[:, None] + 0.5) * (1 / (output_size / input_size)) - 0.5).astype(np.float32)
    origins = np.floor(centers)
    tap_indices = np.arange(2 * _LANCZOS_RADIUS)
    first_distances = (centers - origins + (_LANCZOS_RADIUS - 1)).astype(np.float64)
    angles = (first_distances - tap_indices) * np.pi / _LANCZOS_RADIUS
    with np.errstate(divide="ignore", invalid="ignore"):
        kernel = np.sin(angles + np.pi * tap_indices) / angles**2  # the factor sin(4 * angle) cancels but for its sign
    weights = np.where(np.abs(angles) < 1e-6, 1e30, kernel).astype(np.float32)
    weights *= 1 / weights.cumsum(axis=1)[:, -1:]  # `sum` adds in another order
    indices = origins.astype(np.intp) + tap_indices - (_LANCZOS_RADIUS - 1)
    return _Taps(indices.clip(0, input_size - 1), np.rint(weights * 2 ** (_FRACTION_BITS // 2)).astype(np.int32))


@cache
def _measure_pillow_taps(input_size: int, filter_name: str) -> _Taps:
    """The weights are Pillow's impulse response in 32-bit integers."""
    impulses = Image.fromarray(np.eye(input_size, dtype=np.int32) << _FRACTION_BITS)
    matrix = np.asarray(impulses.resize((input_size, input_size // SCALE), Image.Resampling[filter_name.upper()]))
    tap_count = np.count_nonzero(matrix, axis=1).max()
    indices = np.argsort(matrix == 0, axis=1)[:, :tap_count].copy()
    return _Taps(indices, np.take_along_axis(matrix, indices, axis=1))


def _filter_rows(image: Array, taps: _Taps) -> Array:
    """Return the exact weighted sums, in int32."""
    sums = np.empty((len(taps.indices), *image.shape[1:]), np.int32)
    _sum_weighted_rows(image.reshape(len(image), -1), *taps, sums.reshape(len(sums), -1))
    return sums


@njit("uint8[:, :, ::1](int32[:, :, ::1])", nogil=True)
def _round_to_uint8(sums: Array) -> Array:
    """Drop the fraction bits, rounding halves up, and clip."""
    values = sums.reshape(-1)
    pixels = np.empty(len(values), np.uint8)
    for index in range(len(values)):
        rounded = int(np.int32(values[index] + (1 << (_FRACTION_BITS - 1))) >> _FRACTION_BITS)
        pixels[index] = min(max(rounded, 0), 255)
    return pixels.reshape(sums.shape)


@njit([f"({dtype}[:, ::1], intp[:, ::1], int32[:, ::1], int32[:, ::1])" for dtype in ("uint8", "int32")], nogil=True)
def _sum_weighted_rows(rows: Array, indices: Array, weights: Array, sums: Array) -> None:
    for output_index in range(len(sums)):
        row_sums = sums[output_index]
        row_sums.fill(0)
        for tap in range(0, indices.shape[1], 2):  # two taps at a time halve the loads and stores of the sums
            first_row = rows[indices[output_index, tap]]
            second_row = rows[indices[output_index, tap + 1]]
            first_weight = weights[output_index, tap]
            second_weight = weights[output_index, tap + 1]
            for column in range(len(row_sums)):
                row_sums[column] += first_weight * first_row[column] + second_weight * second_row[column]
