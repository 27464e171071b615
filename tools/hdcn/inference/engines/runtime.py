"""The interface of an inference engine, and the base class of those that compute only the convolutions."""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from hdcn.errors import WeightsError
from hdcn.image_io.pixels import get_max_value, store_pixels
from hdcn.models.architecture import SCALE, Architecture
from hdcn.utils.arrays import Array
from hdcn.utils.machine import EngineInfo
from matlab_compat import imresize, shave

_BAND_PIXELS = 2**16  # of the LR image at a time, so that the steps after the network stay in cache


class InferenceEngine(Protocol):
    """A network, loaded into a library that runs it."""

    name: str  # with the version, device and precision
    tile_size: tuple[int, int]  # the preferred maximum height and width of an input, including the overlap
    thread_count: int  # how many tiles it should run at once

    def __call__(self, tile: Array) -> Array:
        """Return the network's output for one tile.

        For a Y-channel network, both are float32 of shape height x width, and nothing is clipped. For an RGB network,
        both are height x width x 3 in one image dtype, and `tile` includes the architecture's `input_padding`.
        """


class ResidualRuntime(ABC):
    """Base class of an engine that computes the residual in floats. It adds the skip connection in NumPy."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture

    @abstractmethod
    def compute_residual(self, inputs: Array) -> Array:
        """Return the last convolution's output. Both are contiguous float32 of shape channels x height x width."""

    def __call__(self, tile: Array) -> Array:
        """See `InferenceEngine`. Raises WeightsError if the output has NaN or infinite values."""
        return self._forward_luma(tile) if tile.ndim == 2 else self._forward_rgb(tile)

    def _forward_luma(self, bicubic_input: Array) -> Array:
        residual = self.compute_residual(np.ascontiguousarray(bicubic_input[None]))
        _check_finite_output(residual)
        return bicubic_input + residual[0]

    def _forward_rgb(self, lr_tile: Array) -> Array:
        inputs = np.divide(lr_tile.transpose(2, 0, 1), get_max_value(lr_tile), dtype=np.float32, order="C")
        flat_mask = compute_flat_mask(self.architecture, inputs)
        height, width = flat_mask.shape
        if flat_mask.all():
            residual = np.zeros((len(inputs) * SCALE**2, height, width), np.float32)
        else:
            residual = self.compute_residual(inputs)

        sr_tile = np.empty((SCALE * height, SCALE * width, len(inputs)), lr_tile.dtype)
        padding = self.architecture.input_padding
        band_height = max(1, _BAND_PIXELS // width)
        for top in range(0, height, band_height):
            bottom = top + band_height
            _check_finite_output(residual[:, top:bottom])
            band_residual = residual[:, top:bottom] * ~flat_mask[top:bottom]
            _add_bicubic(
                inputs[:, top : bottom + 2 * padding], padding, band_residual, sr_tile[SCALE * top : SCALE * bottom]
            )
        return sr_tile


def _add_bicubic(inputs: Array, padding: int, residual: Array, sr_pixels: Array) -> None:
    """Store the pixel-shuffled `residual` plus the bicubic upscale of the padded `inputs` in `sr_pixels`."""
    for index, subpixel_residuals in enumerate(residual.reshape(-1, SCALE, SCALE, *residual.shape[1:])):
        channel = shave(imresize(inputs[index], SCALE), SCALE * padding)
        for row, column in np.ndindex(SCALE, SCALE):
            channel[row::SCALE, column::SCALE] += subpixel_residuals[row, column]
        store_pixels(channel, sr_pixels[..., index])


def format_engine_name(info: EngineInfo) -> str:
    """Return the `name` of an `InferenceEngine`."""
    return f"{info.engine} {info.version}, {info.device}, {info.precision}"


def _check_finite_output(output: Array) -> None:
    if not np.isfinite(output).all():
        raise WeightsError("the weights give NaN or infinite values")


def compute_flat_mask(architecture: Architecture, inputs: Array) -> Array:
    """Return True in regions of constant color, where the residual is dropped so that they stay constant.

    `inputs` is channels x height x width with the input padding, and the mask is height x width without it.
    """
    radius = min(architecture.receptive_radius, 6) - 1
    return ~shave(compute_detail_mask(inputs, radius), architecture.input_padding)


def compute_detail_mask(inputs: Array, radius: int) -> Array:
    """Return a height x width mask that is True where a channel of `inputs` changes within about `radius` pixels."""
    mask = np.zeros(inputs.shape[1:], bool)
    mask[:-1] = (np.abs(inputs[:, 1:] - inputs[:, :-1]) > 1e-6).any(axis=0)
    mask[:, :-1] |= (np.abs(inputs[..., 1:] - inputs[..., :-1]) > 1e-6).any(axis=0)
    for view in mask, mask.T:
        for _ in range(radius):
            view[1:] |= view[:-1]
            view[:-1] |= view[1:]
    return mask
