"""The configuration of a training run, its validation, and the result of training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hdcn.errors import ArgumentError, HdcnError
from hdcn.recipes.schema import Recipe
from hdcn.training.log import LogRow
from hdcn.utils.paths import StrPath

DEFAULT_SNAPSHOT_MINUTES = 8.0  # with a slow step and the validation, checkpoints stay under 10 minutes apart

type Status = Literal["done", "paused", "stopped"]


@dataclass(frozen=True)
class TrainingConfig:
    """What to train, on which data, and for how long. `stage`, `iterations` and `minutes` pause the run."""

    recipe: Recipe
    run: Path  # the run directory
    engine: str
    precision: str = "fp32"
    data: Path | None = None  # the shard directory, for a recipe with stages
    images: Sequence[Path] = ()
    lr_directory: Path | None = None  # the LR side of `images`, for fine-tuning on pairs
    validation: str | None = None  # a dataset name or a directory; None uses the recipe's
    weights: StrPath | None = None  # the initial weights
    hours: float | None = None  # the time budget of the complete run
    stage: int | None = None
    iterations: float = math.inf
    minutes: float = math.inf
    snapshot_minutes: float = DEFAULT_SNAPSHOT_MINUTES
    explicit_fields: frozenset[str] = frozenset()  # recipe fields that the user set
    derived_fields: frozenset[str] = frozenset()  # recipe fields that were derived from `weights` or `hours`


@dataclass(frozen=True)
class Training:
    """The state of a run, as `hdcn.train` returns it.

    Attributes:
        run: The run directory.
        status: "done" at the end of the schedule, "stopped" after the `stop` callback, and otherwise "paused".
        iteration: The iteration of the latest checkpoint.
        weights: The best checkpoint if the run started from trained weights, and otherwise the latest.
        best: The log row of the kept checkpoint with the highest validation PSNR.
        gain: The PSNR of `best` minus that of the initial weights, in dB; None for a random initialization.
        log: All log rows, in order of iteration.
    """

    run: Path
    status: Status
    iteration: int
    weights: Path
    best: LogRow | None
    gain: float | None
    log: list[LogRow]


class TrainingStopped(HdcnError):
    """The `stop` callback ended the training, after a checkpoint was saved."""

    def __init__(self, training: Training) -> None:
        super().__init__(f"stopped with a checkpoint at iteration {training.iteration}; the same command resumes")
        self.training = training


def check_config(config: TrainingConfig) -> None:
    """Raise ArgumentError for a setting that the recipe or the engine cannot honor."""
    recipe = config.recipe
    if config.engine not in recipe.engines:
        message = f"the {recipe.name} recipe runs on {' or '.join(recipe.engines)}, not {config.engine}"
        raise ArgumentError(message, "engine", parameter="engine", value=config.engine)
    if config.precision not in (("fp32",) if config.engine == "caffe" else ("fp32", "auto")):
        message = f"the {config.engine} engine cannot train in precision {config.precision}"
        raise ArgumentError(message, "engine", "precision", parameter="precision", value=config.precision)
    if config.stage is not None and not 1 <= config.stage <= len(recipe.stage_ends):
        message = f"the {recipe.name} recipe has no stage {config.stage}"
        raise ArgumentError(message, "stage", parameter="stage", value=config.stage)
    if config.data and not recipe.stage_ends:
        message = f"the {recipe.name} recipe trains on images, not on shards"
        raise ArgumentError(message, "data", "images", parameter="data", value=config.data)
    if config.lr_directory and recipe.training_datasets:
        message = f"the {recipe.name} recipe makes its own LR images; only the tune recipe reads them from a directory"
        raise ArgumentError(message, "lr_directory", "recipe", parameter="lr_directory", value=config.lr_directory)
    if not recipe.training_datasets and not (config.weights and config.images):
        message = f"the {recipe.name} recipe needs both initial weights and training images"
        raise ArgumentError(message, "weights", "images", parameter="images" if config.weights else "weights")
