"""Selecting and starting an inference engine."""

from hdcn.errors import HdcnError
from hdcn.inference.engines import check_engine_options
from hdcn.inference.engines.runtime import InferenceEngine
from hdcn.models.architecture import Architecture
from hdcn.models.weights import Weights, infer_architecture
from hdcn.utils.dependencies import is_importable, is_installed, require_module
from hdcn.utils.machine import get_thread_count, has_cpu_feature, list_nvidia_gpus, read_cpu_info

# Channel pairs times pixels, per thread, at which the numba engine's speed repays the 0.6 s that importing it takes.
_LONG_JOB_WORK = 1.5e10


def is_long_job(architecture: Architecture, output_pixel_count: int) -> bool:
    """Return whether computing `output_pixel_count` pixels, over all passes, is worth a slower start."""
    channel_pair_count = sum(layer.in_channels * layer.out_channels for layer in architecture.layers)
    work = channel_pair_count * output_pixel_count / architecture.upscale_factor**2
    return bool(work >= _LONG_JOB_WORK * get_thread_count())


def open_engine(weights: Weights, engine: str, precision: str, *, long_job: bool = True) -> InferenceEngine:
    """Start `engine` with `weights`. The engine "auto" is PyTorch if it has a GPU, or else the fastest for the CPU.

    Without `long_job` (see `is_long_job`), "auto" prefers an engine that starts quickly.

    The precision "auto" allows bf16 on PyTorch, and int8 on ONNX Runtime for an RGB network. A Y-channel network runs
    in int8 only on request: dithered input overflows its activations, for errors of up to 95 gray levels.

    Raises:
        ArgumentError: `engine` or `precision` is invalid.
        EngineError, MissingDependencyError: The engine cannot start.
    """
    check_engine_options(engine, precision)
    allows_int8 = precision == "int8" or (precision == "auto" and infer_architecture(weights).channels == 3)
    if engine == "auto":
        engine = "onnxruntime" if precision == "int8" else _select_engine(allows_int8, long_job)

    if engine == "caffe":
        from hdcn.inference.engines.caffe_runtime import CaffeRuntime

        return CaffeRuntime(weights)
    require_module(engine, f"the {engine} engine")
    if engine == "torch":
        from hdcn.inference.engines.torch_runtime import TorchRuntime

        return TorchRuntime(weights, precision)
    if engine == "onnxruntime":
        from hdcn.inference.engines.int8 import open_int8_runtime
        from hdcn.inference.engines.onnx_runtime import OnnxRuntime

        return open_int8_runtime(weights) if allows_int8 else OnnxRuntime(weights)
    if engine == "numba":
        from hdcn.inference.engines.numba_runtime import NumbaRuntime

        return NumbaRuntime(weights)
    from hdcn.inference.engines.ncnn_runtime import NcnnRuntime

    return NcnnRuntime(weights)


def _select_engine(allows_int8: bool, long_job: bool) -> str:
    if _has_torch_gpu():
        return "torch"
    cpu_flags = read_cpu_info("flags")  # if these rule out VNNI, the import of ONNX Runtime is saved
    if allows_int8 and ("vnni" in cpu_flags or not cpu_flags) and is_importable("onnxruntime"):
        from hdcn.inference.engines.int8 import has_int8_dot_product

        if has_int8_dot_product():
            return "onnxruntime"
    if long_job and has_cpu_feature("AVX2") and is_importable("numba"):
        return "numba"
    return "ncnn" if is_importable("ncnn") else "torch"  # a training machine may have only PyTorch


def _has_torch_gpu() -> bool:
    if not (is_installed("torch") and list_nvidia_gpus() and is_importable("torch")):  # the slow import is last
        return False
    from hdcn.torch_backend.device import select_device

    try:
        return select_device("fp32").get_engine_info().is_gpu
    except HdcnError:  # the GPU is too old for this PyTorch, but the CPU still works
        return False
