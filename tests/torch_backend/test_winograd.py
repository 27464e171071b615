"""Winograd's convolutions against PyTorch's direct ones."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from hdcn.models.weights import infer_architecture, to_blobs
from hdcn.torch_backend.forward import compute_residual
from hdcn.torch_backend.winograd.layers import compute_winograd_residual
from hdcn.torch_backend.winograd.simd import LANES
from helpers import ROOT, make_small_weights


@pytest.mark.parametrize(
    "widths",
    [(5, 7, 4, 1), (6, 6, 8, 12), (16, 35, 17, 1), (5, 1)],
    ids=["y_channel", "photo", "several blocks of channels", "no hidden layer"],
)
@given(patch_count=st.integers(1, 3), height=st.integers(5, 14), width=st.integers(5, 14))
@example(patch_count=3, height=25, width=31)  # more tiles than are taken at once, ending inside a patch
def test_winograd_output_and_gradients_equal_the_direct_ones(widths, patch_count, height, width):
    weights = make_small_weights(widths)
    architecture = infer_architecture(weights)
    blobs = [torch.tensor(blob, requires_grad=True) for blob in to_blobs(weights)]
    inputs = torch.rand(
        patch_count, architecture.channels, height, width, generator=torch.manual_seed(0), requires_grad=True
    )
    results = []
    for forward in compute_residual, compute_winograd_residual:
        output = forward(architecture, blobs, inputs)
        loss = (output + 10).square().sum()  # the offset keeps the last bias's gradient from canceling to zero
        results.append([output, *torch.autograd.grad(loss, [inputs, *blobs])])
    for expected, actual in zip(*results, strict=True):
        assert (actual - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.skipif(LANES == 8, reason="without AVX-512, the test above has run with eight lanes")
def test_kernels_work_with_eight_lanes_beside_a_cache_for_sixteen():
    test = f"{__file__}::{test_winograd_output_and_gradients_equal_the_direct_ones.__name__}"
    code = f"""import pytest
status = pytest.main([{test!r}, "-n0"])
from hdcn.torch_backend.winograd.simd import LANES
print(int(status), LANES)"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=ROOT, text=True)
    assert output.splitlines()[-1] == "0 8", output


def test_nan_propagates_to_the_output():
    weights = make_small_weights((5, 7, 4, 1))
    blobs = [torch.tensor(blob) for blob in to_blobs(weights)]
    blobs[3][0] = torch.nan
    assert compute_winograd_residual(infer_architecture(weights), blobs, torch.ones(1, 1, 9, 9)).isnan().all()
