"""fp32 inference with ncnn's Winograd convolutions.

A tile is streamed through all layers in strips of a few rows, and each layer carries its last two input rows over to
the next strip. So the activations stay in cache, no row is computed twice, and memory does not depend on the height.
"""

import threading
from itertools import pairwise
from typing import Any

import ncnn
import numpy as np

from hdcn.inference.engines import ncnn_model
from hdcn.inference.engines.runtime import ResidualRuntime
from hdcn.models.architecture import Architecture
from hdcn.models.weights import Weights, infer_architecture
from hdcn.utils.arrays import Array
from hdcn.utils.machine import get_thread_count
from hdcn.utils.parallel import raise_if_cancelled

_WINOGRAD_TILE_HEIGHT = 4
_MAX_THREAD_COUNT = 8  # each thread holds about 60 MB

# Larger strips leave the cache, which costs more than the overlap of tiles does. The RGB network has fewer hidden
# channels, but outputs 12 times the data for a tile.
_TILE_SIZE_BY_CHANNEL_COUNT = {1: (1300, 560), 3: (800, 480)}
_STRIP_PIXELS_BY_CHANNEL_COUNT = {1: 2600, 3: 3900}

# A net's own allocators would pass one thread's buffers to another, from the wrong core's cache. A blob must not
# outlive its allocator, so these are never freed, and are used by one thread at a time.
_all_allocators: list[tuple[Any, Any]] = []
_idle_allocators: list[tuple[Any, Any]] = []


class NcnnRuntime(ResidualRuntime):
    """The ncnn engine."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(infer_architecture(weights))
        self.name = f"ncnn {ncnn.__version__}, CPU, fp32"
        self.tile_size = _TILE_SIZE_BY_CHANNEL_COUNT[self.architecture.channels]
        self.thread_count = min(get_thread_count(), _MAX_THREAD_COUNT)
        self._strip_pixel_count = _STRIP_PIXELS_BY_CHANNEL_COUNT[self.architecture.channels]
        self._weights = weights
        self._lock = threading.Lock()
        self._nets: dict[bool, Any] = {}

    def compute_residual(self, inputs: Array) -> Array:
        """See `ResidualRuntime`."""
        allocators = _acquire_allocators()
        residual = self._stream_strips(inputs, *allocators)
        _idle_allocators.append(allocators)
        return residual

    def _stream_strips(self, inputs: Array, blob_allocator: Any, workspace_allocator: Any) -> Array:
        layers = self.architecture.layers
        # The carried rows start as the zero padding above the tile. An unpadded first layer starts with the tile's
        # first row instead. An unpadded last layer is padded anyway, and the extra output row is cropped.
        hidden_width = inputs.shape[2] - 2 * (1 - layers[0].pad)
        carried_rows = [_convert_to_mat(np.zeros((layer.in_channels, 1, hidden_width))) for layer in layers]
        if not layers[0].pad:
            carried_rows[0] = _convert_to_mat(inputs[:, :1])
            inputs = inputs[:, 1:]

        _, height, width = inputs.shape
        strip_height = max(1, self._strip_pixel_count // width // _WINOGRAD_TILE_HEIGHT) * _WINOGRAD_TILE_HEIGHT
        # Each layer's output lags its input by one row, so the first strip is taller.
        boundaries = [0, *range(len(layers) + strip_height, height, strip_height), height]
        strips = []
        for top, bottom in pairwise(boundaries):
            raise_if_cancelled()
            extractor = self._get_net(is_last_strip=bottom == height).create_extractor()
            extractor.set_blob_allocator(blob_allocator)
            extractor.set_workspace_allocator(workspace_allocator)
            extractor.input("data", _convert_to_mat(inputs[:, top:bottom]))
            for index, rows in enumerate(carried_rows):
                extractor.input(f"carry_in{index}", rows)
            if bottom < height:
                carried_rows = [
                    _extract_blob(extractor, f"carry_out{index}", unpack=False) for index in range(len(layers))
                ]
            strips.append(np.array(_extract_blob(extractor, layers[-1].name, unpack=True)))
        return np.concatenate(strips, axis=1)[:, 1 - layers[-1].pad :]

    def _get_net(self, *, is_last_strip: bool) -> Any:
        with self._lock:
            if is_last_strip not in self._nets:
                net = ncnn.Net()
                net.opt.use_winograd63_convolution = False  # its larger weights would leave the cache
                layers = _generate_strip_layers(self.architecture, is_last_strip=is_last_strip)
                self._nets[is_last_strip] = ncnn_model.load_net(net, layers, self._weights, threads=1)
            return self._nets[is_last_strip]


def _acquire_allocators() -> tuple[Any, Any]:
    """Return an idle blob allocator and workspace allocator."""
    try:
        return _idle_allocators.pop()
    except IndexError:
        allocators = (ncnn.UnlockedPoolAllocator(), ncnn.UnlockedPoolAllocator())
        allocators[0].set_size_compare_ratio(0.6)  # otherwise each small carried blob would occupy a large buffer
        _all_allocators.append(allocators)
        return allocators


def _generate_strip_layers(architecture: Architecture, *, is_last_strip: bool) -> list[str]:
    """The last strip is padded below. The others output the last two input rows of each layer."""
    lines = [ncnn_model.generate_layer("Input", [], ["data"])]
    bottom = "data"
    for index, layer in enumerate(architecture.layers):
        lines.append(ncnn_model.generate_layer("Input", [], [f"carry_in{index}"]))
        lines.append(ncnn_model.generate_row_concat(f"carry_in{index}", bottom, f"concat{index}"))
        if is_last_strip:
            lines.append(ncnn_model.generate_convolution(layer, f"concat{index}", above=0, below=layer.pad))
        else:
            lines.append(
                ncnn_model.generate_layer("Split", [f"concat{index}"], [f"conv_input{index}", f"crop_input{index}"])
            )
            lines.append(ncnn_model.generate_last_rows_crop(f"crop_input{index}", f"carry_out{index}"))
            lines.append(ncnn_model.generate_convolution(layer, f"conv_input{index}", above=0, below=0))
        bottom = layer.name
    return lines


def _convert_to_mat(array: Array) -> Any:
    values = np.ascontiguousarray(array, np.float32)  # ncnn.Mat does not own them, so they must live until the clone
    return ncnn.Mat(values).clone()


def _extract_blob(extractor: Any, name: str, *, unpack: bool) -> Any:
    status, blob = extractor.extract(name, int(not unpack))
    if status:
        raise MemoryError(f"ncnn failed with status {status}")
    return blob
