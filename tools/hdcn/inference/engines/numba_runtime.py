"""fp32 inference with the Winograd kernels that training uses."""

import numba

from hdcn.inference.engines.runtime import ResidualRuntime
from hdcn.models.weights import Weights, infer_architecture
from hdcn.torch_backend.winograd.streaming import StreamingNetwork
from hdcn.utils.arrays import Array
from hdcn.utils.machine import get_thread_count

_MAX_THREAD_COUNT = 8  # each holds the output of one tile: up to 55 MB for the photo network
_TILE_SIZE = (1060, 1060)  # wider strips leave the cache


class NumbaRuntime(ResidualRuntime):
    """The numba engine."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(infer_architecture(weights))
        self.name = f"numba {numba.__version__}, CPU, fp32"
        self.tile_size = _TILE_SIZE
        self.thread_count = min(get_thread_count(), _MAX_THREAD_COUNT)
        self._network = StreamingNetwork(weights)

    def compute_residual(self, inputs: Array) -> Array:
        """See `ResidualRuntime`."""
        return self._network.compute_residual(inputs)
