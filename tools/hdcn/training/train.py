"""`hdcn.train`: checks the caller's arguments, derives the recipe fields that they leave open, and trains."""

import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hdcn.data.datasets import get_public_name
from hdcn.errors import ArgumentError, CheckpointError
from hdcn.migrations import FORMER_PAPER_DEFAULTS
from hdcn.models.loading import load_weights
from hdcn.recipes.loader import PAPER, get_default_run_directory, read_recipe
from hdcn.training.config import DEFAULT_SNAPSHOT_MINUTES, Training, TrainingConfig, TrainingStopped
from hdcn.training.pipelines import get_pipeline
from hdcn.training.run_directory import RunDirectory
from hdcn.training.runner import run_training
from hdcn.utils.arguments import (
    check_callback,
    check_choice,
    check_integer,
    check_positive_number,
    convert_path_argument,
    make_type_error,
)
from hdcn.utils.paths import StrPath
from hdcn.utils.progress import ProgressCallback, StopCallback, logger

MAX_HOURS = 10_000


def train(
    recipe: StrPath | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    images: StrPath | Sequence[StrPath] = (),
    lr_directory: StrPath | None = None,
    weights: StrPath | None = None,
    hours: float | None = None,
    run: StrPath | None = None,
    data: StrPath | None = None,
    validation: StrPath | None = None,
    engine: str | None = None,
    precision: str | None = None,
    stage: int | None = None,
    iterations: int | None = None,
    minutes: float | None = None,
    snapshot_minutes: float = DEFAULT_SNAPSHOT_MINUTES,
    progress: ProgressCallback | None = None,
    stop: StopCallback | None = None,
) -> Training:
    """Start or resume a run, as `hdcn train` does. It works from any thread. Under torchrun only rank 0 returns.

    Args:
        recipe: A built-in name or a TOML file. The default is "tune" with `weights` and `images`, otherwise "paper".
        settings: Values for recipe fields.
        images: Directories of training images, instead of the recipe's public datasets.
        lr_directory: For fine-tuning, the x2 LR images that pair with the one directory in `images`.
        weights: The initial weights: a pretrained model's name, a file or a run directory.
        hours: Scale the complete schedule to about this time, at most 10,000.
        run: The run directory (default: work/runs/RECIPE).
        data: The shard directory (default: work/data/RECIPE).
        validation: A dataset name or a directory, instead of the recipe's validation set.
        engine: "caffe" or "torch" (default: Caffe if the recipe can run on it).
        precision: "fp32", or "auto" to allow bf16 (default: the recipe's).
        stage: Pause at the end of this stage, from 1 to 3.
        iterations: Pause after this many more iterations.
        minutes: Pause after this many more minutes.
        snapshot_minutes: The maximum time between checkpoints.
        progress: Receives a `ProgressStatus` about twice a second.
        stop: Once it returns True, a checkpoint is saved and the result's status is "stopped".

    Raises:
        ArgumentError: An argument has an invalid type or value.
        HdcnError: The subclass for any other cause, such as RecipeError, CheckpointError or DivergenceError.
    """
    _check_paths(recipe=recipe, weights=weights, run=run, data=data, validation=validation, lr_directory=lr_directory)
    _check_limits(hours, minutes, snapshot_minutes, stage, iterations)
    if engine is not None:
        check_choice("engine", engine, ("caffe", "torch"))
    if precision is not None:
        check_choice("precision", precision, ("fp32", "auto"))
    if not isinstance(settings, Mapping | None) or not all(isinstance(name, str) for name in settings or ()):
        raise make_type_error("settings", settings, "a mapping of recipe field names to values")
    check_callback("progress", progress)
    check_callback("stop", stop)
    image_directories = _list_image_directories(images)

    default_recipe = "tune" if weights and image_directories else "paper"
    requested_recipe, explicit_fields = read_recipe(os.fspath(recipe or default_recipe), settings or {})
    config = TrainingConfig(
        recipe=requested_recipe,
        run=Path(run or get_default_run_directory(requested_recipe)),
        engine=engine or requested_recipe.engines[0],
        precision=precision or requested_recipe.precision,
        data=Path(data) if data else None,
        images=image_directories,
        lr_directory=Path(lr_directory) if lr_directory else None,
        validation=get_public_name(validation) or os.fspath(validation) if validation else None,
        weights=weights,
        hours=float(hours) if hours else None,
        stage=stage,
        iterations=iterations or math.inf,
        minutes=minutes or math.inf,
        snapshot_minutes=snapshot_minutes or DEFAULT_SNAPSHOT_MINUTES,
        explicit_fields=frozenset(explicit_fields),
    )
    try:
        return run_training(_derive_fields(config), progress, stop)
    except TrainingStopped as stopped:
        return stopped.training


def _derive_fields(config: TrainingConfig) -> TrainingConfig:
    """Fill in the recipe fields that the user left open: from the run if it resumes, or else from the weights."""
    length_fields = config.explicit_fields & set(get_pipeline(config.recipe).schedule.length_fields)
    if config.hours and length_fields:
        name = min(length_fields)
        message = f"hours determines the recipe field {name}, so set only one of them"
        raise ArgumentError(message, "hours", "set", parameter=name, value=getattr(config.recipe, name))

    derived = _derive_fields_from_weights(config)
    run = RunDirectory(config.run) if RunDirectory.has_trained(config.run) else None
    if run and run.recipe.base == config.recipe.base:
        config = _inherit_from_run(config, run)
        derived_names = {*derived, *run.derived_fields}
        derived = {name: value for name, value in run.recipe.as_dict().items() if name in derived_names}
    derived = {name: value for name, value in derived.items() if name not in config.explicit_fields}
    return replace(config, recipe=replace(config.recipe, **derived), derived_fields=frozenset(derived))


def _derive_fields_from_weights(config: TrainingConfig) -> dict[str, Any]:
    """Return the architecture of the initial weights, and learning rates that suit trained weights."""
    if not config.weights:
        return {}
    architecture = load_weights(config.weights).architecture
    derived: dict[str, Any] = {"depth": len(architecture.layers), "width": architecture.hidden[0]}
    if "colour" in config.recipe.as_dict():
        derived["colour"] = architecture.channels == 3
    if "learning_rate" not in config.explicit_fields:
        derived |= get_pipeline(config.recipe).schedule.get_fine_tuning_fields()
    return derived


def _inherit_from_run(config: TrainingConfig, run: RunDirectory) -> TrainingConfig:
    """Take the run's time budget, its name, and any former default that it recorded."""
    if config.hours and config.hours != run.hours:
        budget = f"hours={run.hours:g}" if run.hours else "no time budget"
        message = f"cannot resume {config.run} with hours={config.hours:g}: it started with {budget}"
        raise CheckpointError(message, "hours", "run", parameter="hours", value=config.hours)

    stored = run.recipe.as_dict()
    requested = config.recipe.as_dict()
    inherited: dict[str, Any] = {} if "name" in config.explicit_fields else {"name": run.recipe.name}
    for name, former_default in FORMER_PAPER_DEFAULTS.items():
        has_current_default = name not in config.explicit_fields and requested.get(name) == getattr(PAPER, name)
        if has_current_default and stored[name] == former_default:
            logger.info(f"this run keeps {name}={former_default} from its run.json; a new run has {requested[name]}")
            inherited[name] = stored[name]
    return replace(config, recipe=replace(config.recipe, **inherited), hours=run.hours)


def _list_image_directories(images: Any) -> list[Path]:
    if images is None:
        return []
    is_collection = isinstance(images, Iterable) and not isinstance(images, str | bytes)
    directories = list(images) if is_collection else [images]
    return [convert_path_argument("images", directory) for directory in directories]


def _check_paths(**paths: StrPath | None) -> None:
    for name, path in paths.items():
        if path is not None:
            convert_path_argument(name, path)


def _check_limits(hours: object, minutes: object, snapshot_minutes: object, stage: object, iterations: object) -> None:
    if hours is not None:
        check_positive_number("hours", hours, MAX_HOURS)
    if minutes is not None:
        check_positive_number("minutes", minutes)
    if snapshot_minutes is not None:
        check_positive_number("snapshot_minutes", snapshot_minutes)
    if stage is not None:
        check_integer("stage", stage, 1)
    if iterations is not None:
        check_integer("iterations", iterations, 1, sys.float_info.max)
