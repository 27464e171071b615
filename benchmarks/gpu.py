"""`python -m benchmarks.gpu [FIELD=VALUE ...]` checks training steps against the CPU's, then times them.

It needs only the libraries that training needs. The settings apply to both recipes, paper and fast-gpu.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.plain_network import build_torch_module
from hdcn.data.shard_builder import build_shards
from hdcn.image_io.discovery import list_images
from hdcn.image_io.y_channel import read_y_channel
from hdcn.models.checkpoint import Checkpoint
from hdcn.recipes.loader import load_recipe
from hdcn.recipes.schedule import get_stage_end
from hdcn.recipes.schema import FastRecipe, Recipe, StagedRecipe
from hdcn.torch_backend.device import DeviceConfig, select_training_device
from hdcn.torch_backend.trainer import supports_fused_layers
from hdcn.training.datasets import TrainingData
from hdcn.training.pipelines import create_torch_trainer
from hdcn.utils.paths import SAMPLES_DIRECTORY

_CHECKED_STEP_COUNT = 5
_TIMED_STEP_COUNT = 200
_LOSS_TOLERANCE = 0.05  # relative, for bf16


def time_step(train: Callable[[int], float]) -> float:
    """Return the seconds of one step. `train(n)` runs n steps and waits for their loss."""
    start_time = time.perf_counter()
    train(_TIMED_STEP_COUNT)
    return (time.perf_counter() - start_time) / _TIMED_STEP_COUNT


def check_and_time_steps(recipe: Recipe, data: TrainingData, iteration_count: int) -> None:
    """Exit unless the first losses match the CPU's in fp32. Print the time of a step and of `iteration_count` steps."""
    checkpoint = Checkpoint(0, recipe.make_initial_weights(), [])
    cpu_config = DeviceConfig(torch.device("cpu"), torch.float32)
    with closing(create_torch_trainer(recipe, cpu_config, data, checkpoint)) as reference:
        expected_losses = [reference.train(1) for _ in range(_CHECKED_STEP_COUNT)]
    config = select_training_device("auto")
    for fused in sorted({False, config.fused and supports_fused_layers(recipe)}):
        with closing(create_torch_trainer(recipe, replace(config, fused=fused), data, checkpoint)) as trainer:
            losses = [trainer.train(1) for _ in range(_CHECKED_STEP_COUNT)]
            if not np.allclose(losses, expected_losses, rtol=_LOSS_TOLERANCE):
                sys.exit(f"{recipe.name}: the losses {losses} differ from the CPU's {expected_losses}")
            step_seconds = time_step(trainer.train)
        print(
            f"{recipe.name}, {trainer.engine_info}{', fused' if fused else ''}: the first steps agree with the CPU's; "
            f"{step_seconds * 1000:.2f} ms a step, or {iteration_count * step_seconds / 60:.1f} minutes in all"
        )


def time_plain_script(recipe: StagedRecipe) -> None:
    """Print the time of the step in plain PyTorch, with autocast and torch.compile, on one constant batch."""
    config = select_training_device("auto")
    network = build_torch_module(recipe.architecture)
    network.to(config.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for layer in network[::2]:
        nn.init.kaiming_normal_(layer.get_parameter("weight"))
    optimizer = torch.optim.SGD(
        network.parameters(), recipe.learning_rate, recipe.momentum, weight_decay=recipe.weight_decay, fused=True
    )
    inputs, labels = torch.rand(2, recipe.batch_size, 1, recipe.patch_size, recipe.patch_size, device=config.device)

    def compute_loss(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(config.device.type, torch.bfloat16, enabled=config.dtype == torch.bfloat16):
            residual = network(inputs)
        return ((inputs + residual - labels).square() + recipe.xi**2).sqrt().sum() / recipe.batch_size

    compiled_loss = config.compile_function(compute_loss, cuda_graph=True)

    def train(step_count: int) -> float:
        for _ in range(step_count):
            optimizer.zero_grad()
            loss = compiled_loss(inputs, labels)
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), recipe.clip_gradients)
            optimizer.step()
        return loss.item()

    train(_CHECKED_STEP_COUNT)
    print(f"{recipe.name}, plain script, {config.get_engine_info()}: {time_step(train) * 1000:.2f} ms a step")


def main(settings: list[str]) -> None:
    """Check and time both recipes on the sample images."""
    paper_recipe = load_recipe("paper", settings)
    fast_recipe = load_recipe("fast-gpu", settings)
    assert isinstance(paper_recipe, StagedRecipe)
    assert isinstance(fast_recipe, FastRecipe)
    image_directory = SAMPLES_DIRECTORY / "train"
    with tempfile.TemporaryDirectory() as shard_directory:
        shards = build_shards(paper_recipe, [image_directory], Path(shard_directory))
        check_and_time_steps(paper_recipe, shards, get_stage_end(paper_recipe, 3))
    time_plain_script(paper_recipe)
    y_channels = [read_y_channel(path) for path in list_images(image_directory)]
    check_and_time_steps(fast_recipe, y_channels, fast_recipe.iterations)


if __name__ == "__main__":
    main(sys.argv[1:])
