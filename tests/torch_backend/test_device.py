"""The choice of device, precision and kernels, on simulated hardware."""

import logging

import numpy as np
import pytest
import torch

from hdcn.errors import EngineError
from hdcn.inference.engines.choose import open_engine
from hdcn.torch_backend import device
from hdcn.torch_backend.device import select_device, select_training_device
from helpers import make_small_weights


@pytest.fixture
def simulate_cpu(monkeypatch):
    def set_features(capability, *features):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True))

    return set_features


@pytest.mark.parametrize(
    ("features", "precision", "dtype", "winograd"),
    [
        (["DEFAULT"], "auto", torch.float32, False),
        (["AVX2"], "auto", torch.float32, True),
        (["AVX512", "avx512_bf16"], "auto", torch.float32, True),
        (["AVX512", "avx512_bf16", "amx_bf16"], "auto", torch.bfloat16, False),
        (["AVX512", "avx512_bf16", "amx_bf16"], "fp32", torch.float32, True),
    ],
)
def test_cpu_training_prefers_winograd_to_bf16_without_amx(simulate_cpu, features, precision, dtype, winograd):
    simulate_cpu(*features)
    config = select_training_device(precision)
    assert config.dtype == dtype
    assert config.winograd == winograd


def test_unavailable_numba_is_named_and_training_uses_direct_convolutions(simulate_cpu, disable_import, caplog):
    simulate_cpu("AVX2")
    disable_import("numba")
    with caplog.at_level(logging.INFO, "hdcn"):
        assert not select_training_device("fp32").winograd
    assert "numba" in caplog.text


def test_gpu_without_kernels_raises_engine_error(monkeypatch):
    def raise_cuda_error(*args, **kwargs):
        raise RuntimeError("CUDA error: no kernel image\nFor debugging")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    with pytest.raises(EngineError, match="no kernel image") as raised:
        select_device("auto")
    assert raised.value.parameter == "CUDA_VISIBLE_DEVICES"


@pytest.mark.parametrize(("capability", "fused"), [((9, 0), True), ((8, 0), False)])
def test_gpu_training_disables_tf32_and_fuses_on_hopper(monkeypatch, capability, fused):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(device, "_open_gpu", lambda: torch.device("cuda", 0))
    monkeypatch.setattr(device, "_can_compile", lambda: True)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    backends = [torch.backends.cudnn, torch.backends.cuda.matmul]
    previous_values = [backend.allow_tf32 for backend in backends]
    try:
        for backend in backends:
            backend.allow_tf32 = True
        config = select_training_device("auto")
        assert (config.dtype, config.fused) == (torch.bfloat16, fused)
        assert [backend.allow_tf32 for backend in backends] == [False, False]
        assert not select_training_device("fp32").fused
    finally:
        for backend, value in zip(backends, previous_values, strict=True):
            backend.allow_tf32 = value


def test_inference_restores_the_callers_cudnn_settings(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)
    previous_precision = cudnn.conv.fp32_precision
    cudnn.conv.fp32_precision = "ieee"
    try:
        open_engine(make_small_weights(), "torch", "fp32").compute_residual(np.zeros((1, 5, 7), np.float32))
        assert cudnn.conv.fp32_precision == "ieee"
        assert cudnn.benchmark
    finally:
        cudnn.conv.fp32_precision = previous_precision


def test_compilation_requires_python_headers(monkeypatch, tmp_path):
    monkeypatch.setattr(device, "is_importable", lambda _: True)
    monkeypatch.setattr("shutil.which", lambda _: "/usr/bin/gcc")
    monkeypatch.setattr("sysconfig.get_path", lambda *args: str(tmp_path))
    assert not device._can_compile()
    (tmp_path / "Python.h").touch()
    assert device._can_compile()
