"""Inference with PyTorch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from hdcn.inference.engines.runtime import ResidualRuntime, format_engine_name
from hdcn.models.weights import Weights, infer_architecture, to_blobs
from hdcn.torch_backend.device import select_device
from hdcn.torch_backend.forward import cast_parameters, compute_residual
from hdcn.utils.arrays import Array
from hdcn.utils.machine import get_thread_count


class TorchRuntime(ResidualRuntime):
    """The torch engine, on a GPU if there is one."""

    thread_count = 1

    def __init__(self, weights: Weights, precision: str) -> None:
        super().__init__(infer_architecture(weights))
        device_config = select_device(precision)
        info = device_config.get_engine_info()
        self.name = format_engine_name(info)
        self.tile_size = (1024, 1024) if info.is_gpu else (560, 560)
        self._device = device_config.device
        blobs = [torch.tensor(blob, device=self._device) for blob in to_blobs(weights)]
        self._blobs = cast_parameters(blobs, device_config.dtype)
        self._lock = threading.Lock()  # the settings of _use_inference_settings are global

    def compute_residual(self, inputs: Array) -> Array:
        """See `ResidualRuntime`."""
        with self._lock, _use_inference_settings(), torch.inference_mode():
            batch = torch.tensor(inputs[None], device=self._device)
            return compute_residual(self.architecture, self._blobs, batch)[0].cpu().numpy()


@contextmanager
def _use_inference_settings() -> Iterator[None]:
    # Not `cudnn.flags`, which raises in a program that uses the newer `fp32_precision` settings.
    cudnn: Any = torch.backends.cudnn  # its annotations lack `conv`
    previous_benchmark = cudnn.benchmark
    previous_precision = cudnn.conv.fp32_precision
    previous_thread_count = torch.get_num_threads()  # a trainer may be using fewer
    torch.set_num_threads(get_thread_count())
    cudnn.benchmark = False  # tiles come in many sizes, and cuDNN would benchmark its algorithms for each
    cudnn.conv.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)
        cudnn.benchmark = previous_benchmark
        cudnn.conv.fp32_precision = previous_precision
