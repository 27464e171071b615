"""Selection of the device, the floating-point type and the compiler."""

import os
import shutil
import sysconfig
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import torch

from hdcn.errors import EngineError
from hdcn.utils.dependencies import is_importable
from hdcn.utils.machine import EngineInfo, get_cpu_name, list_nvidia_gpus
from hdcn.utils.progress import logger


@dataclass(frozen=True)
class DeviceConfig:
    """Where and how PyTorch computes."""

    device: torch.device
    dtype: torch.dtype  # of every layer but the first, which stays in fp32
    compiler: str | None = None  # a backend of torch.compile
    winograd: bool = False  # whether training uses the Winograd kernels
    fused: bool = False  # whether training uses the fused GPU kernels

    @property
    def on_gpu(self) -> bool:
        """Whether the device is a CUDA GPU."""
        return self.device.type == "cuda"

    def get_memory_info(self) -> tuple[int, int]:
        """Return a GPU's free and total memory in bytes."""
        return torch.cuda.mem_get_info(self.device)

    def compile_function[F: Callable[..., Any]](self, function: F, *, cuda_graph: bool = False) -> F:
        """Return `function` compiled, or unchanged if there is no compiler.

        With `cuda_graph` it runs as one CUDA graph, which copies each input and overwrites its previous outputs.
        """
        if not self.compiler:
            return function
        mode = "reduce-overhead" if cuda_graph and self.compiler == "inductor" else None
        return cast(F, torch.compile(function, backend=self.compiler, mode=mode, dynamic=False))

    def get_engine_info(self) -> EngineInfo:
        """Return the description that runs and tables record."""
        return EngineInfo(
            engine="torch",
            version=str(torch.__version__),
            device=f"GPU ({torch.cuda.get_device_name(self.device)})" if self.on_gpu else f"CPU ({get_cpu_name()})",
            precision="bf16" if self.dtype == torch.bfloat16 else "fp32",
        )


def select_device(precision: str) -> DeviceConfig:
    """Return the GPU if there is one, else the CPU. `precision="auto"` selects bf16 where the hardware has it.

    Raises:
        EngineError: This build of PyTorch has no kernels for the GPU.
    """
    if torch.cuda.is_available():
        device = _open_gpu()
        has_bf16 = torch.cuda.get_device_capability(device) >= (8, 0)
        compiler = "inductor" if has_bf16 and _can_compile() else None  # Triton supports no older GPU
    else:
        device = torch.device("cpu")
        has_bf16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        compiler = None
    return DeviceConfig(device, torch.bfloat16 if precision == "auto" and has_bf16 else torch.float32, compiler)


def select_training_device(precision: str) -> DeviceConfig:
    """Return `select_device`'s choice with the fastest training kernels, and configure cuDNN for the process.

    Raises:
        EngineError: The machine has an NVIDIA GPU that PyTorch cannot use.
    """
    config = select_device(precision)
    if config.on_gpu:
        torch.backends.cudnn.benchmark = True
        # TF32 is not fp32. Convolutions use it by default, and matrix products under TORCH_ALLOW_TF32_CUBLAS_OVERRIDE.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")  # Inductor's advice to enable it
        is_hopper = torch.cuda.get_device_capability(config.device)[0] == 9  # where the fused kernels were measured
        return replace(config, fused=is_hopper and config.dtype == torch.bfloat16 and config.compiler is not None)
    if gpu_names := list_nvidia_gpus():
        raise EngineError(
            f"torch {torch.__version__} cannot use the {gpu_names[0]}: install a CUDA build of PyTorch that suits "
            "the driver (its default build needs driver 580), or set CUDA_VISIBLE_DEVICES= to train on the CPU",
            parameter="CUDA_VISIBLE_DEVICES",
        )
    has_fast_bf16 = config.dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("amx_bf16")
    if has_fast_bf16 or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return config
    if not is_importable("numba"):
        logger.info("this CPU trains up to three times as fast with Numba: pip install numba")
        return config
    return replace(config, dtype=torch.float32, winograd=True)  # without AMX, bf16 does not beat these kernels


def _open_gpu() -> torch.device:
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    try:
        torch.ones(1, device=device)  # a GPU is "available" even if this build has no kernels for it
    except RuntimeError as error:
        raise EngineError(
            f"torch {torch.__version__} cannot use GPU {device.index} ({str(error).splitlines()[0]}): install a "
            "build of PyTorch that suits the GPU, or set CUDA_VISIBLE_DEVICES= to use the CPU",
            parameter="CUDA_VISIBLE_DEVICES",
        ) from error
    return device


def _can_compile() -> bool:
    """Triton builds a Python extension on first use, and Debian's Python comes without the headers for that."""
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return has_headers and is_importable("triton") and bool(shutil.which("gcc") or shutil.which("clang"))
