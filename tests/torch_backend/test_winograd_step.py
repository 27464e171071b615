"""Training by Winograd's convolutions, whichever CPU this is."""

import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

from hdcn.models.checkpoint import Checkpoint
from hdcn.torch_backend.device import DeviceConfig
from hdcn.torch_backend.winograd import layers
from hdcn.training.pipelines import create_torch_trainer
from helpers import ROOT, TINY, flatten_checkpoint


@pytest.fixture
def train_three_steps(shards):
    def train(*, winograd):
        device = DeviceConfig(torch.device("cpu"), torch.float32, winograd=winograd)
        with closing(
            create_torch_trainer(TINY, device, shards, Checkpoint(0, TINY.make_initial_weights(), []))
        ) as trainer:
            return np.append(
                trainer.train(3), flatten_checkpoint(replace(trainer.get_checkpoint(), optimizer_state=[]))
            )

    return train


@pytest.mark.parametrize("thread_count", [1, 3, 64])
def test_winograd_steps_equal_direct_ones_with_whole_patches_per_thread(train_three_steps, monkeypatch, thread_count):
    expected = train_three_steps(winograd=False)
    patch_counts = []
    residual = layers.compute_winograd_residual

    def record_patch_count(architecture, parameters, inputs):
        patch_counts.append(len(inputs))
        return residual(architecture, parameters, inputs)

    monkeypatch.setattr(layers, "compute_winograd_residual", record_patch_count)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)  # it would outlast the test
    monkeypatch.setenv("OMP_NUM_THREADS", str(thread_count))
    np.testing.assert_allclose(train_three_steps(winograd=True), expected, rtol=1e-3, atol=1e-5)
    assert (len(patch_counts), sum(patch_counts)) == (3 * min(thread_count, TINY.batch_size), 3 * TINY.batch_size)


def test_kernels_compile_without_a_writable_cache():
    no_cache = {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}  # which serves no file; root can write anywhere
    code = "from hdcn.torch_backend.winograd.kernels import convolve as f; print(f.stats.cache_path, len(f.signatures))"
    environment = os.environ | no_cache | {"PYTHONPATH": str(ROOT / "tools")}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=ROOT / "tests") == b"None 1\n"
