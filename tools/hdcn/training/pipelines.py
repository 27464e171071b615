"""What each recipe type trains with: its data, trainers, schedule and checkpoint format.

`get_pipeline` is the only dispatch on the recipe type. The backends are imported on use, as either may be missing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from hdcn.data.shard_reader import Shards
from hdcn.models.checkpoint import Checkpoint
from hdcn.recipes.schedule import FineTuneSchedule, OnlineSchedule, Schedule, StagedSchedule
from hdcn.recipes.schema import FastRecipe, OnlineRecipe, PhotoRecipe, Recipe, StagedRecipe, TuneRecipe
from hdcn.training import datasets
from hdcn.training.checkpoints import NpzFormat, OptimizerStateFormat, SolverstateFormat
from hdcn.training.config import TrainingConfig
from hdcn.training.datasets import DataRecord, DataRequest, TrainingData
from hdcn.utils.arrays import Array
from hdcn.utils.machine import EngineInfo

if TYPE_CHECKING:
    from hdcn.torch_backend.device import DeviceConfig
    from hdcn.torch_backend.pair_batches import PairDataset
    from hdcn.torch_backend.trainer import TorchTrainer


class Trainer(Protocol):
    """What the training loop needs from an engine."""

    iteration: int
    learning_rate: float  # of the latest iteration
    engine_info: EngineInfo

    @property
    def last_iteration(self) -> int:
        """The iteration count at the end of the schedule; an estimate during a budget in minutes."""

    def train(self, iterations: int) -> float:
        """Run `iterations` more iterations, and return their mean loss."""

    def compute_norms(self) -> tuple[float, float | None]:
        """Return the L2 norms of all parameters and of the latest gradient before clipping (None if unavailable)."""

    def get_checkpoint(self) -> Checkpoint:
        """Return a copy of the current weights and optimizer state."""

    def close(self) -> None:
        """Release the trainer's processes and threads."""


@dataclass(frozen=True)
class Pipeline:
    """The components for one recipe. Its functions take that recipe first, and the trainers take `load_data`'s data."""

    schedule: Schedule
    state_format: OptimizerStateFormat
    load_data: Callable[[Any, DataRequest], tuple[TrainingData, DataRecord]]
    create_torch_trainer: Callable[[Any, "DeviceConfig", Any, Checkpoint], "TorchTrainer"]
    create_caffe_trainer: Callable[[Any, Any, Checkpoint, Path], Trainer] | None = None


def get_pipeline(recipe: Recipe) -> Pipeline:
    """Return the components that train `recipe`."""
    match recipe:
        case StagedRecipe():
            return Pipeline(
                StagedSchedule(recipe),
                SolverstateFormat(recipe),
                datasets.load_shards,
                _create_caffe_solver_trainer,
                _create_caffe_trainer,
            )
        case FastRecipe():
            return Pipeline(OnlineSchedule(recipe), NpzFormat(), datasets.load_y_channels, _create_sampling_trainer)
        case PhotoRecipe():
            return Pipeline(OnlineSchedule(recipe), NpzFormat(), datasets.load_photo_dataset, _create_pair_trainer)
        case TuneRecipe():
            return Pipeline(
                FineTuneSchedule(recipe), NpzFormat(), datasets.load_fine_tuning_dataset, _create_pair_trainer
            )
    raise NotImplementedError(f"no pipeline for {type(recipe).__name__}")


def open_trainer(config: TrainingConfig, data: TrainingData, checkpoint: Checkpoint) -> Trainer:
    """Return a trainer on `config.engine` that starts from `checkpoint`. The caller closes it.

    Under torchrun, call it on rank 0: the other ranks receive the recipe and the checkpoint, and open theirs.
    """
    if config.engine == "caffe":
        create_trainer = get_pipeline(config.recipe).create_caffe_trainer
        assert create_trainer, "check_config rejects a recipe without a Caffe solver"
        return create_trainer(config.recipe, data, checkpoint, config.run)
    from hdcn.torch_backend.device import select_training_device
    from hdcn.torch_backend.distributed import broadcast

    broadcast((config.recipe, checkpoint))
    return create_torch_trainer(config.recipe, select_training_device(config.precision), data, checkpoint)


def create_torch_trainer(
    recipe: Recipe, device: "DeviceConfig", data: TrainingData, checkpoint: Checkpoint
) -> "TorchTrainer":
    """Return the torch engine's trainer for `recipe` on `device`, in this process only. The caller closes it."""
    return get_pipeline(recipe).create_torch_trainer(recipe, device, data, checkpoint)


def _create_caffe_trainer(recipe: StagedRecipe, shards: Shards, checkpoint: Checkpoint, directory: Path) -> Trainer:
    from hdcn.caffe_backend.trainer import CaffeTrainer

    return CaffeTrainer(recipe, shards, checkpoint, directory)


def _create_caffe_solver_trainer(
    recipe: StagedRecipe, device: "DeviceConfig", shards: Shards, checkpoint: Checkpoint
) -> "TorchTrainer":
    from hdcn.torch_backend.caffe_solver import CaffeSolverTrainer

    return CaffeSolverTrainer(recipe, device, shards, checkpoint)


def _create_sampling_trainer(
    recipe: FastRecipe, device: "DeviceConfig", y_channels: list[Array], checkpoint: Checkpoint
) -> "TorchTrainer":
    from hdcn.torch_backend.online_sampler import OnlinePatchSampler
    from hdcn.torch_backend.soap_trainer import SoapTrainer

    return SoapTrainer(recipe, device, OnlinePatchSampler(recipe, y_channels, device.device), checkpoint)


def _create_pair_trainer(
    recipe: OnlineRecipe, device: "DeviceConfig", pairs: "PairDataset", checkpoint: Checkpoint
) -> "TorchTrainer":
    from hdcn.torch_backend.pair_batches import PairBatches
    from hdcn.torch_backend.soap_trainer import SoapTrainer

    return SoapTrainer(recipe, device, PairBatches(recipe, pairs, device.device), checkpoint)
