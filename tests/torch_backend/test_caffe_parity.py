"""The torch engine against real Caffe, and against itself."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import helpers
from hdcn.models.checkpoint import Checkpoint
from hdcn.models.weights import to_blobs
from hdcn.recipes.schedule import get_stage_end
from hdcn.torch_backend import trainer
from hdcn.training.config import TrainingConfig
from hdcn.training.pipelines import open_trainer
from hdcn.training.run_directory import RunDirectory
from helpers import TINY_FAST, assert_checkpoints_close, flatten_checkpoint, make_train_arguments, run_cli_successfully

# A ReLU input within rounding error of zero (about 1e-7) can have another sign in each engine, which changes the step
# by more than the bound of 1e-4. With this seed, every ReLU input of the step-for-step cases is about 1e-6 or more from
# zero in fp64. If a change of the data or the recipe breaks one case at one step, check that margin first.
TINY = replace(helpers.TINY, trial=5)


def run_steps(engine, recipe, shards, directory, count):
    """The loss and the checkpoint after each step."""
    with closing(
        open_trainer(
            TrainingConfig(recipe, directory, engine), shards, Checkpoint(0, recipe.make_initial_weights(), [])
        )
    ) as engine:
        return [(engine.train(1), engine.get_checkpoint()) for _ in range(count)]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"weight_decay": 0.01, "clip_gradients": 1e6, "learning_rate": 1e-4, "min_learning_rate": 0.0, "loss": "l2"},
        {"solver": "adam", "last_layer_lr_mult": 0.1, "learning_rate": 1e-3, "min_learning_rate": 0.0},
        {"last_layer_lr_mult": 0.0},
        {"loss": "l1"},
    ],
    ids=["clipped", "unclipped-l2", "adam", "frozen", "l1"],
)
def test_torch_follows_caffe_step_for_step(caffe, shards, tmp_path, monkeypatch, changes):
    monkeypatch.setattr(trainer, "_CPU_MICRO_BATCH_PIXELS", 2 * TINY.patch_size**2)
    recipe = replace(TINY, **changes)
    actual, expected = (
        run_steps(name, recipe, shards, tmp_path, get_stage_end(recipe, 3)) for name in ("torch", "caffe")
    )
    for (loss, checkpoint), (caffe_loss, caffe_checkpoint) in zip(actual, expected, strict=True):
        assert loss == pytest.approx(caffe_loss, rel=1e-4)
        assert_checkpoints_close(checkpoint, caffe_checkpoint)
    if not changes:  # the first step was clipped, and the biases took a tenth of expected
        step = [blob * (10 if blob.ndim == 1 else 1) for blob in expected[0][1].optimizer_state]
        assert np.linalg.norm(np.concatenate(step, axis=None)) == pytest.approx(
            recipe.learning_rate * recipe.clip_gradients, rel=0.01
        )


def test_step_of_the_25_layer_network_equals_caffes(caffe, shards, tmp_path):
    """Of its two million ReLU inputs, one or two round to the other side of zero: a thousandth of so small a batch."""
    recipe = replace(TINY, depth=25, width=64)
    [(loss, actual)], [(caffe_loss, expected)] = (
        run_steps(name, recipe, shards, tmp_path, 1) for name in ("torch", "caffe")
    )
    assert loss == pytest.approx(caffe_loss, rel=1e-5)
    for get_arrays, limit in (
        (lambda checkpoint: to_blobs(checkpoint.weights), 1e-5),
        (lambda checkpoint: checkpoint.optimizer_state, 1e-2),
    ):
        a, b = (np.concatenate(get_arrays(checkpoint), axis=None) for checkpoint in (actual, expected))
        assert np.linalg.norm(a - b) < limit * np.linalg.norm(b)


def test_run_resumes_on_the_other_engine_in_both_directions(caffe, shards, validation, tmp_path):
    for engine, count in ("caffe", 3), ("torch", 3), ("caffe", 1), ("torch", 2), ("caffe", 3):  # also at the decay
        run_cli_successfully(
            *make_train_arguments(TINY, engine, shards, validation, tmp_path / "run"), "--iterations", count
        )
    assert_checkpoints_close(
        RunDirectory(tmp_path / "run").checkpoints.load(12), run_steps("caffe", TINY, shards, tmp_path, 12)[-1][1]
    )


@pytest.mark.parametrize(
    ("recipe", "engine", "precision"),
    [(TINY, "caffe", "fp32"), (TINY, "torch", "fp32"), (TINY, "torch", "auto"), (TINY_FAST, "torch", "auto")],
)
def test_resumed_run_equals_an_uninterrupted_one_bit_for_bit(
    caffe, shards, validation, tmp_path, recipe, engine, precision
):
    final_vectors = []
    for name, counts in ("uninterrupted", [99]), ("resumed", [5, 2, 99]):
        for count in counts:
            args = make_train_arguments(recipe, engine, shards, validation, tmp_path / name)
            run_cli_successfully(*args, "--precision", precision, "--iterations", count)
        checkpoint = RunDirectory(tmp_path / name).checkpoints.load_latest()
        final_vectors.append(
            flatten_checkpoint(replace(checkpoint, optimizer_state=[a for a in checkpoint.optimizer_state if a.ndim]))
        )  # not the seconds spent
    assert np.array_equal(*final_vectors)
