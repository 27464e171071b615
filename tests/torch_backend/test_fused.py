"""The fused GPU layers against the plain ones. Without a GPU, Triton's interpreter runs the kernel."""

import pytest
import torch
from torch.nn import functional

from hdcn.models.weights import infer_architecture, to_blobs
from hdcn.recipes.loader import load_recipe
from hdcn.torch_backend.device import DeviceConfig
from hdcn.torch_backend.forward import cast_parameters, compute_residual
from hdcn.torch_backend.trainer import _select_forward
from helpers import make_small_weights

fused = pytest.importorskip("hdcn.torch_backend.fused")  # PyTorch's CPU builds come without Triton


@pytest.mark.parametrize("shape", [(3, 1, 9, 7), (1, 1, 1, 5)])
def test_fused_output_and_gradients_equal_the_plain_ones(monkeypatch, shape):
    monkeypatch.setattr(fused, "_input_gradient_kernel", fused._input_gradient_kernel.fn)  # autotuning needs a GPU
    monkeypatch.setattr(
        torch,
        "cudnn_convolution_relu",
        lambda x, weight, bias, *_: functional.conv2d(x, weight, bias, padding=1).relu(),
    )
    weights = make_small_weights((16, 16, 16, 16, 1))
    blobs = [torch.tensor(blob, requires_grad=True) for blob in to_blobs(weights)]
    inputs = torch.rand(shape, generator=torch.manual_seed(0))
    results = []
    for forward in fused.compute_fused_residual, compute_residual:
        output = forward(infer_architecture(weights), cast_parameters(blobs, torch.float32), inputs)
        results.append([output, *torch.autograd.grad(output.square().sum(), blobs)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "width", "is_fused"), [("paper", 64, True), ("fast", 64, True), ("paper", 48, False), ("photo", 64, False)]
)
def test_only_y_channel_networks_of_width_64_are_fused(name, width, is_fused):
    device = DeviceConfig(torch.device("cuda"), torch.bfloat16, fused=True)
    forward = _select_forward(load_recipe(name, [f"width={width}"]), device)
    assert forward is (fused.compute_fused_residual if is_fused else compute_residual)
