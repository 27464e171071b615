"""The hardware of this machine."""

import ctypes
import importlib
import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3


@dataclass(frozen=True)
class EngineInfo:
    """What runs a network, and where."""

    engine: str
    version: str
    device: str  # "CPU (model)" or "GPU (model)"
    precision: str

    @property
    def is_gpu(self) -> bool:
        """Whether the device is a GPU."""
        return self.device.startswith("GPU")

    def __str__(self) -> str:
        return f"{self.engine} {self.version} on {self.device} in {self.precision}"


def has_cpu_feature(feature: str) -> bool:
    """Return whether NumPy detects this instruction set (AVX512VNNI, say), which works on every system."""
    return bool(importlib.import_module("numpy._core._multiarray_umath").__cpu_features__.get(feature))


def get_cpu_name() -> str:
    """Return the CPU's model name, or its architecture where the system gives none."""
    return read_cpu_info("model name") or platform.machine()


def read_cpu_info(key: str) -> str:
    """Return the first core's value of `key` in /proc/cpuinfo, or an empty string on other systems."""
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.split(":")[1].strip() for line in lines if line.startswith(key)), "")


def list_nvidia_gpus() -> list[str]:
    """Return the names of the NVIDIA GPUs; none if CUDA_VISIBLE_DEVICES hides them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return []
    result = subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True)
    return result.stdout.strip().splitlines() if result.returncode == 0 else []


def configure_allocator() -> None:
    """Make glibc keep freed memory, for the whole process.

    Otherwise each training step spends a fifth of its time on page faults for the buffers that the last one freed.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TOP_PAD, 2**26)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)


def get_thread_count() -> int:
    """Return the number of threads to use: OMP_NUM_THREADS, or else the CPUs this process may use."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    if setting.isdecimal() and int(setting):
        return int(setting)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
