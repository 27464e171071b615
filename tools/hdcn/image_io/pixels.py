"""Pixel arrays of shape (height, width, channels): gray or RGB, with or without straight alpha."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from hdcn.errors import ImageDecodeError
from hdcn.utils.arrays import Array

_STRIP_BYTES = 2**18


def get_max_value(pixels: Array) -> int:
    """Return the value of white: the maximum of an unsigned dtype, otherwise 1."""
    return np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1


def has_alpha(pixels: Array) -> bool:
    """Return whether the last channel is alpha."""
    return pixels.shape[2] in (2, 4)


def is_transparent(pixels: Array) -> bool:
    """Return whether any pixel is not fully opaque."""
    return has_alpha(pixels) and bool(pixels[..., -1].min() < get_max_value(pixels))


def has_known_range(pixels: Array) -> bool:
    """Return whether `pixels` are uint8, uint16, or floats in [0, 1], allowing for the overshoot of a resize."""
    if pixels.dtype.kind == "f":
        return bool(pixels.min() > -0.5 and pixels.max() < 1.5)
    return pixels.dtype.kind == "u" and pixels.itemsize <= 2


def store_pixels(values: Array, out: Array) -> None:
    """Clip `values` to [0, 1] and assign them to `out`, scaled and rounded if its dtype is unsigned."""
    values = values.clip(0, 1)
    out[...] = values * get_max_value(out) + 0.5 if out.dtype.kind == "u" else values


def split_into_strips(pixels: Array) -> Iterator[Array]:
    """Yield views of a few rows each, so that temporary arrays stay small."""
    row_count = max(1, _STRIP_BYTES // pixels[0].nbytes)
    return (pixels[top : top + row_count] for top in range(0, len(pixels), row_count))


def _map_strips(pixels: Array, dtype: DTypeLike, function: Callable[[Array], Array]) -> Array:
    out = np.empty((len(pixels), *function(pixels[:1]).shape[1:]), dtype)
    top = 0
    for strip in split_into_strips(pixels):
        out[top : top + len(strip)] = function(strip)
        top += len(strip)
    return out


def composite_on_white(pixels: Array) -> Array:
    """Return `pixels` blended onto a white background, without their alpha channel."""
    max_value = get_max_value(pixels)
    out = np.empty_like(pixels[..., :-1])
    for row, out_row in zip(pixels, out, strict=True):
        store_pixels(1 + (row[:, :-1] / max_value - 1) * (row[:, -1:] / max_value), out_row)
    return out


def unpremultiply_alpha(pixels: Array) -> Array:
    """Convert premultiplied alpha to straight alpha. Integers round down, as in Pillow."""
    max_value = get_max_value(pixels)

    def unpremultiply_strip(strip: Array) -> Array:
        alpha = strip[..., -1:].astype(float)
        color = np.divide(strip[..., :-1] * float(max_value), alpha, np.zeros(strip[..., :-1].shape), where=alpha > 0)
        return np.dstack([color.clip(0, max_value) if strip.dtype.kind == "u" else color, alpha])

    return _map_strips(pixels, pixels.dtype, unpremultiply_strip)


def rescale_to_dtype(pixels: Array, max_value: int, dtype: DTypeLike) -> Array:
    """Map [0, `max_value`] to the full range of the unsigned `dtype`, which may be narrower."""
    dtype_max = 256 ** np.dtype(dtype).itemsize - 1
    if max_value == dtype_max:
        return pixels.astype(dtype, copy=False)
    scale = dtype_max / max_value
    return _map_strips(pixels, dtype, lambda strip: (strip.astype(float) * scale + 0.5).clip(0, dtype_max))


def make_contiguous(pixels: Array) -> Array:
    """Return `pixels` as encoders take them: with C strides, and without a channel axis if they are gray."""
    return pixels.ravel().reshape(pixels.shape[:2] if pixels.shape[2] == 1 else pixels.shape)


def apply_in_unit_range(pixels: Array, function: Callable[[Array], Array]) -> Array:
    """Apply `function`, which takes uint8, uint16 or float32 in [0, 1], to `pixels` of any dtype and range.

    The result has the dtype and range of `pixels`. Raises ImageDecodeError if a sample is NaN or infinite.
    """
    if pixels.dtype in (np.uint8, np.uint16):
        return function(pixels)
    color_channels = np.s_[..., : pixels.shape[2] - has_alpha(pixels)]
    low = float(pixels[color_channels].min())
    high = float(pixels[color_channels].max())
    if not np.isfinite([low, high]).all():
        raise ImageDecodeError("the image has NaN or infinite samples; fill them first", parameter="samples")
    if pixels.dtype.kind == "f" and has_known_range(pixels):
        low = min(low, 0)
        high = max(high, 1)
    offsets = np.zeros(pixels.shape[2])
    offsets[color_channels] = low
    scales = np.full(pixels.shape[2], float(get_max_value(pixels)))
    scales[color_channels] = high - low or 1
    result = function(_map_strips(pixels, np.float32, lambda strip: (strip - offsets) / scales))
    round_samples = np.asarray if pixels.dtype.kind == "f" else np.rint
    return _map_strips(result, pixels.dtype, lambda strip: round_samples(strip * scales + offsets))
