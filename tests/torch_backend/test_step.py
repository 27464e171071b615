"""The parts of one training step: batches, precision and losses."""

from dataclasses import replace

import pytest
import torch

from hdcn.errors import ArgumentError
from hdcn.models.losses import compute_loss
from hdcn.models.weights import to_blobs
from hdcn.recipes.loader import PAPER
from hdcn.torch_backend.caffe_solver import ShardBatches
from hdcn.torch_backend.forward import cast_parameters, compute_residual
from helpers import TINY, get_cli_error


def test_resident_patches_equal_those_on_disk(shards):
    resident, on_disk = (ShardBatches(TINY, shards, torch.device("cpu"), resident=flag) for flag in (True, False))
    rows = resident.sample(11)
    assert all(map(torch.equal, resident.fetch(rows), on_disk.fetch(rows)))


def test_bf16_keeps_the_first_layer_and_the_loss_in_fp32():
    recipe = replace(PAPER, depth=3, width=4)
    exact = [torch.tensor(blob) for blob in to_blobs(recipe.make_initial_weights())]
    reduced = cast_parameters(exact, torch.bfloat16)
    inputs, targets = torch.rand(2, 2, 1, 9, 9, generator=torch.manual_seed(0))
    loss, exact_loss = (
        compute_loss("charbonnier", recipe.xi, compute_residual(recipe.architecture, parameters, inputs) - targets, 2)
        for parameters in (reduced, exact)
    )
    assert [reduced[0].dtype, reduced[2].dtype, loss.dtype] == [torch.float32, torch.bfloat16, torch.float32]
    assert loss.item() == pytest.approx(exact_loss.item(), rel=0.02)


@pytest.mark.parametrize(
    ("name", "xi", "expected"),
    [("charbonnier", 4, (5 + 3 * 4 + 4 * 17**0.5) / 2), ("l2", 4, 13 / 4), ("l1", 4, 7 / 2), ("patch_rms", 0, 5)],
)
def test_loss_is_the_sum_over_pixels_divided_by_the_batch_size(name, xi, expected):
    errors = torch.tensor([[3.0, 0, 0, 0], [1, -1, 1, -1]]).view(2, 1, 2, 2)
    assert compute_loss(name, xi, errors, 2).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("args", "parameter"),
    [
        (["--recipe=fast", "--engine=caffe"], "engine"),
        (["--precision=auto"], "precision"),
        (["--recipe=fast", "--stage=1"], "stage"),
        (["--recipe=fast", "--data=."], "data"),
    ],
)
def test_option_that_the_engine_cannot_honor_is_rejected(args, parameter):
    assert get_cli_error(ArgumentError, "train", *args).parameter == parameter
