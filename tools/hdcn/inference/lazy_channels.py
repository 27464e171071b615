"""Channels whose rows are computed on demand, so that a cascade never holds a complete SR image in float32."""

from collections.abc import Callable
from itertools import pairwise
from typing import Protocol

import numpy as np

from hdcn.image_io.pixels import get_max_value, store_pixels
from hdcn.inference.cascade import Size
from hdcn.inference.tiling import Network, PixelCallback, Span, Tiling
from hdcn.utils.arrays import Array
from matlab_compat.resize import resize_rows

_BAND_PIXEL_COUNT = 2**19


class LazyChannel(Protocol):
    """One channel, or a stack of them, that is read from top to bottom."""

    size: Size

    def read_rows(self, top: int, bottom: int) -> Array:
        """Return float32 of shape (..., bottom - top, width). `top` must not decrease from one call to the next."""


class ArrayChannel:
    """A `LazyChannel` over an array in memory. `convert` is applied to the rows as they are read."""

    def __init__(self, array: Array, convert: Callable[[Array], Array] = np.asarray) -> None:
        self.size = (array.shape[0], array.shape[1])
        self._array = array
        self._convert = convert

    def read_rows(self, top: int, bottom: int) -> Array:
        """See `LazyChannel`."""
        return self._convert(self._array[top:bottom]).astype(np.float32, copy=False)


class ResizedChannel:
    """A `LazyChannel`: `source` resized to `size` by MATLAB's bicubic."""

    def __init__(self, source: LazyChannel, size: Size) -> None:
        self.size = size
        self._source = source

    def read_rows(self, top: int, bottom: int) -> Array:
        """See `LazyChannel`."""
        return resize_rows(self._source.read_rows, self._source.size, self.size, top, bottom)


class NetworkChannel:
    """A `LazyChannel`: the output of `network` for `source`, of the same size, computed by rows of tiles."""

    def __init__(
        self, source: LazyChannel, network: Network, tiling: Tiling, progress_callback: PixelCallback | None
    ) -> None:
        self.size = source.size
        self._source = source
        self._network = network
        self._tiling = tiling
        self._progress_callback = progress_callback
        self._pending_bands = iter(tiling.split_rows(self.size[0]))
        self._buffer = np.empty((0, self.size[1]), np.float32)
        self._buffer_top = 0

    def read_rows(self, top: int, bottom: int) -> Array:
        """See `LazyChannel`."""
        while self._buffer_top + len(self._buffer) < bottom:
            consumed_row_count = min(top - self._buffer_top, len(self._buffer))
            self._buffer = self._buffer[consumed_row_count:].copy()
            self._buffer_top += consumed_row_count
            self._append_band(*next(self._pending_bands))
        return self._buffer[top - self._buffer_top : bottom - self._buffer_top]

    def _append_band(self, top: int, bottom: int) -> None:
        height, width = self.size
        radius = self._tiling.receptive_radius
        first_row = max(0, top - radius)
        source_rows = self._source.read_rows(first_row, min(height, bottom + radius))
        inner_rows = slice(top - first_row, bottom - first_row)
        self._buffer = np.concatenate([self._buffer, source_rows[inner_rows]])
        band = self._buffer[top - bottom :]

        def compute_tile(rows: Span, columns: Span) -> int:
            left, right = columns
            first_column = max(0, left - radius)
            output = self._network(source_rows[:, first_column : right + radius])
            band[:, left:right] = output[inner_rows, left - first_column : right - first_column]
            return len(band) * (right - left)

        tiles = [((top, bottom), columns) for columns in self._tiling.split_columns(width)]
        self._tiling.process_tiles(compute_tile, tiles, self._progress_callback)


def list_row_bands(size: Size) -> list[Span]:
    """Split the rows of an image of `size` into bands that are small enough to process in float32."""
    height, width = size
    return list(pairwise([*range(0, height, max(1, _BAND_PIXEL_COUNT // width)), height]))


def resize_image(pixels: Array, size: Size) -> Array:
    """Resize height x width x channels by MATLAB's bicubic, band by band. The result is clipped, in the same dtype."""
    max_value = get_max_value(pixels)
    source = ArrayChannel(pixels, lambda rows: np.divide(rows.transpose(2, 0, 1), max_value, dtype="f", order="C"))
    resized_channels = ResizedChannel(source, size)
    resized = np.empty((*size, pixels.shape[2]), pixels.dtype)
    for top, bottom in list_row_bands(size):
        for index, channel in enumerate(resized_channels.read_rows(top, bottom)):
            store_pixels(channel, resized[top:bottom, :, index])
    return resized
