"""The fast recipe: its whitened parameters, its patch sampler and complete runs."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from hdcn.models.weights import to_blobs
from hdcn.torch_backend.online_sampler import OnlinePatchSampler
from hdcn.torch_backend.soap_trainer import Whitened
from hdcn.training.run_directory import RunDirectory
from helpers import TINY_FAST, make_small_weights, make_train_arguments, read_astronaut_image, run_cli_successfully
from matlab_compat import imresize

PLAIN_BICUBIC = replace(TINY_FAST, batch_size=64, rounded_share=0.0, cascade_share=0.0, flat_share=0.0)


def sample_batch(recipe, image, blobs=()):
    sampler = OnlinePatchSampler(recipe, [image], torch.device("cpu"))
    inputs, targets = sampler.prepare(list(blobs), *sampler.fetch(sampler.sample(0)))
    return inputs[:, 0].numpy(), (inputs + targets)[:, 0].numpy()


def test_whitened_parameters_reproduce_the_given_weights():
    weights = make_small_weights()
    np.testing.assert_allclose(Whitened(weights)().detach(), np.concatenate(to_blobs(weights), axis=None), atol=1e-6)


def test_patches_are_degraded_as_within_a_complete_image_at_every_phase():
    recipe = replace(PLAIN_BICUBIC, patch_size=32)
    phases = set()
    for data, label in zip(*sample_batch(recipe, read_astronaut_image()[..., 1]), strict=True):
        errors = {}
        for top, left in np.ndindex(2, 2):
            expected = imresize(imresize(label[top : top + 30, left : left + 30], 0.5), 2)
            errors[top, left] = np.abs(expected - data[top : top + 30, left : left + 30])[8:-8, 8:-8].max()
        assert min(errors.values()) < 1e-5
        phases.add(min(errors, key=errors.get))
    assert len(phases) == 4


def test_patches_are_sampled_from_detailed_regions():
    image = np.full((200, 400), 128, np.uint8)
    image[:, :100] = np.random.default_rng(0).integers(256, size=(200, 100))
    assert np.mean([label.std() > 0 for label in sample_batch(PLAIN_BICUBIC, image)[1]]) > 0.9


def test_cascaded_inputs_pass_through_the_model():
    blobs = [torch.zeros_like(torch.tensor(blob)) for blob in to_blobs(make_small_weights())]
    blobs[-1] += 5
    data, labels = sample_batch(replace(PLAIN_BICUBIC, cascade_share=0.25), read_astronaut_image()[..., 1], blobs)
    assert np.sum((data - labels).mean(axis=(1, 2)) > 4) == 16


def test_fast_recipe_learns_and_continues_from_trained_weights(validation, tmp_path):
    recipe = replace(TINY_FAST, width=16, budget_megapixels=0.5, learning_rate=3e-3, cascade_share=0.0)
    run_cli_successfully(
        *make_train_arguments(recipe, "torch", None, validation, tmp_path / "first"), "--precision=fp32"
    )
    first = RunDirectory(tmp_path / "first")
    assert first.log[-1].psnr > first.log[-1].bicubic + 1
    assert first.log[-1].rate < recipe.learning_rate / 100
    args = make_train_arguments(
        replace(recipe, learning_rate=1e-6, adam_learning_rate=1e-6), "torch", None, validation, tmp_path / "second"
    )
    run_cli_successfully(*args, "--weights", first.checkpoints.get_weights_path(recipe.iterations), "--iterations=1")
    assert RunDirectory(tmp_path / "second").log[-1].psnr == pytest.approx(first.log[-1].psnr, abs=0.01)


def test_budget_in_minutes_ends_the_run(validation, tmp_path):
    args = make_train_arguments(replace(TINY_FAST, budget_minutes=0.02), "torch", None, validation, tmp_path)
    run_cli_successfully(*args)
    assert RunDirectory(tmp_path).get_result().status == "done"
    iterations = RunDirectory(tmp_path).checkpoints.list_iterations()
    assert RunDirectory(tmp_path).checkpoints.load_latest().optimizer_state[0] >= 1.2  # the seconds that it counted
    run_cli_successfully(*args)
    assert RunDirectory(tmp_path).checkpoints.list_iterations() == iterations
