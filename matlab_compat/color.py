"""ITU-R BT.601 studio-range color: 8-bit Y spans 16 to 235, and Cb and Cr 16 to 240."""

import numpy as np

from ._types import Array, get_max_value, store_rounded

_MATRIX = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112.0], [112.0, -93.786, -18.214]]) / 255
_INVERSE = np.linalg.inv(_MATRIX)
_OFFSET = np.array([16.0, 128.0, 128.0])
_PIXELS_PER_PRODUCT = 8192


def rgb2ycbcr(image: Array) -> Array:
    """Convert (..., 3) RGB to YCbCr of the same dtype. Raises ValueError or TypeError for another shape or dtype."""
    return _apply_affine(image, _MATRIX, _OFFSET)


def ycbcr2rgb(image: Array) -> Array:
    """Convert (..., 3) YCbCr to RGB of the same dtype, clipped to its range as in MATLAB. Raises as `rgb2ycbcr`."""
    rgb = _apply_affine(image, _INVERSE, -_INVERSE @ _OFFSET)
    return np.clip(rgb, 0, 1, out=rgb) if rgb.dtype.kind == "f" else rgb


def _apply_affine(image: Array, matrix: Array, offset: Array) -> Array:
    if image.shape[-1:] != (3,):
        raise ValueError(f"expected three channels on the last axis, not shape {image.shape}")
    pixels = image.reshape(-1, 3)
    out = np.empty_like(pixels)
    transposed = np.ascontiguousarray(matrix.T)
    offsets = np.tile(offset * get_max_value(image) / 255, (min(len(pixels), _PIXELS_PER_PRODUCT), 1))
    for start in range(0, len(pixels), _PIXELS_PER_PRODUCT):
        chunk = slice(start, start + _PIXELS_PER_PRODUCT)
        values = pixels[chunk].astype(np.float64, copy=False) @ transposed
        values += offsets[: len(values)]
        store_rounded(values, out[chunk])
    return out.reshape(image.shape)
