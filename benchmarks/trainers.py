"""Opens hdcn's trainers outside a run, and compares the two engines' steps."""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import print_header, print_row
from hdcn.data.shard_reader import Shards
from hdcn.models.checkpoint import Checkpoint
from hdcn.models.weights import to_blobs
from hdcn.recipes.loader import get_default_data_directory, load_recipe
from hdcn.training.config import TrainingConfig
from hdcn.training.pipelines import Trainer, open_trainer
from hdcn.utils.arrays import Array


def open_paper_trainer(settings: list[str], engine: str, precision: str, shard_directory: Path) -> Trainer:
    """Return a trainer at iteration 0 for the paper's recipe with `settings` (FIELD=VALUE). The caller closes it."""
    recipe: Any = load_recipe("paper", settings)
    config = TrainingConfig(recipe, Path(tempfile.gettempdir()), engine, precision)
    return open_trainer(config, Shards(shard_directory), Checkpoint(0, recipe.make_initial_weights(), []))


def _run_step(trainer: Trainer) -> list[Array]:
    loss = trainer.train(1)
    checkpoint = trainer.get_checkpoint()
    weights = np.concatenate(to_blobs(checkpoint.weights), axis=None)
    return [np.array([loss]), weights, np.concatenate(checkpoint.optimizer_state, axis=None)]


def compare_engines() -> None:
    """Compare torch with Caffe on the shards of `make data`: one step a stage, with two learning rate decays."""
    print_header("torch against Caffe, relative difference", "loss", "weights", "optimizer state")
    settings = ["iterations_per_epoch=1", "stage1_end=1", "stage2_end=2", "stage3_end=3", "decay_every_epochs=1"]
    shard_directory = get_default_data_directory(load_recipe("paper", settings))
    steps = {}
    for engine in "torch", "caffe":
        with closing(open_paper_trainer(settings, engine, "fp32", shard_directory)) as trainer:
            steps[engine] = [_run_step(trainer) for _ in range(3)]
    for index in range(3):
        pairs = zip(steps["torch"][index], steps["caffe"][index], strict=True)
        errors = [np.linalg.norm(actual - expected) / np.linalg.norm(expected) for actual, expected in pairs]
        print_row(f"step {index + 1}", *(f"{error:.0e}" for error in errors))
