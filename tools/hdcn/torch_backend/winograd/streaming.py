"""Inference with the Winograd kernels, a strip of a few rows at a time through all layers.

Each layer keeps the last two rows of its input for the next strip, so its output lags its input by one row. The
activations stay in cache, no row is computed twice, and memory does not depend on the image's height.
"""

import numpy as np

from hdcn.models.weights import Weights, infer_architecture
from hdcn.torch_backend.winograd.kernels import SPAN, TILE, convolve, get_padded_length, transform_weight, zero_outside
from hdcn.torch_backend.winograd.simd import LANES
from hdcn.utils.arrays import Array
from hdcn.utils.parallel import raise_if_cancelled

_CARRIED_ROWS = SPAN - TILE
# A narrow image gets taller strips, because each strip has a fixed cost: loading all weights, and Python's overhead.
_STRIP_PIXELS = 6400


class StreamingNetwork:
    """A network with its weights transformed for the kernels. Any number of threads may use it."""

    def __init__(self, weights: Weights) -> None:
        self._layers = infer_architecture(weights).layers
        self._spectra = [transform_weight(_pad_channels(layer.weight.transpose(2, 3, 1, 0))) for layer in weights]
        self._biases = [_pad_channels(layer.bias) for layer in weights]

    def compute_residual(self, inputs: Array) -> Array:
        """Return the last layer's output. Both are float32 of shape (channels, height, width)."""
        in_channels, height, width = inputs.shape
        layer_count = len(self._layers)
        strip_height = TILE * max(1, min(_STRIP_PIXELS // width, height + layer_count + TILE - 1) // TILE)
        strips = self._allocate_strips(strip_height, get_padded_length(width))
        carried_rows = [np.zeros_like(strip[:, :_CARRIED_ROWS]) for strip in strips[:-1]]
        crops = np.cumsum([1 - layer.pad for layer in self._layers]).tolist()  # an unpadded layer loses a pixel a side
        out_channels = self._layers[-1].out_channels
        residual = np.empty((out_channels, layer_count + height + strip_height, width), np.float32)

        for top in range(0, height + layer_count, strip_height):
            raise_if_cancelled()
            new_rows = inputs[:, top : top + strip_height].transpose(1, 2, 0)
            strips[0][...] = 0
            strips[0][0, _CARRIED_ROWS : _CARRIED_ROWS + len(new_rows), 1 : 1 + width, :in_channels] = new_rows
            for index, crop in enumerate(crops):
                source = strips[index][:, :-1]
                source[:, :_CARRIED_ROWS] = carried_rows[index]
                carried_rows[index][...] = source[:, strip_height:]
                target = strips[index + 1][:, 1:]
                first_row = top - index - 1  # the image row below `target`'s top border
                start = max(0, crop - first_row)
                end = max(0, height - crop - first_row)
                self._convolve_rows(index, source, target, start, min(end, strip_height))
                zero_outside(target, 1 + start, 1 + end, 1 + crop, 1 + width - crop)
            output_rows = strips[-1][0, _CARRIED_ROWS:-1, 1 : 1 + width, :out_channels]
            residual[:, top : top + strip_height] = output_rows.transpose(2, 0, 1)
        crop = crops[-1]
        return residual[:, layer_count + crop : layer_count + height - crop, crop : width - crop]

    def _convolve_rows(self, index: int, source: Array, target: Array, start: int, end: int) -> None:
        """Compute the tiles of layer `index` that cover the rows from `start` to `end`, counted within the border."""
        if start < end:
            rows = slice(start - start % TILE, get_padded_length(end))
            relu = self._layers[index].relu
            convolve(source[:, rows], self._spectra[index], self._biases[index], target[:, rows], relu)

    def _allocate_strips(self, strip_height: int, padded_width: int) -> list[Array]:
        """Return each layer's input and the last one's output, as views of two buffers that alternate.

        A strip has the carried rows, the new rows, and a row that is only the border of the previous layer's output.
        """
        channel_counts = [self._spectra[0].shape[2], *map(len, self._biases)]
        row_count = _CARRIED_ROWS + strip_height + 1
        pixel_count = row_count * padded_width
        memory = np.zeros(2 * pixel_count * max(channel_counts) + LANES, np.float32)
        start = -memory.ctypes.data // memory.itemsize % LANES  # no vector straddles a cache line
        buffers = memory[start : start - LANES].reshape(2, -1)
        return [
            buffers[index % 2, : pixel_count * channel_count].reshape(1, row_count, padded_width, channel_count)
            for index, channel_count in enumerate(channel_counts)
        ]


def _pad_channels(blob: Array) -> Array:
    """Pad the last two axes, which are channels, with zeros to a multiple of LANES."""
    padding = [(0, 0)] * (blob.ndim - 2) + [(0, -length % LANES) for length in blob.shape[-2:]]
    return np.ascontiguousarray(np.pad(blob, padding), np.float32)
