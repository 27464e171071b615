"""The checks of `hdcn doctor`. Each one runs its component on real data."""

import logging
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hdcn import __version__
from hdcn.caffe_backend import install
from hdcn.data.batch_sampler import StagedBatchSampler
from hdcn.data.shard_builder import build_shards
from hdcn.data.shard_format import DATA_UNIT, LABEL_UNIT
from hdcn.data.shard_reader import Shards
from hdcn.errors import EngineError, HdcnError
from hdcn.inference.model import Model
from hdcn.models.checkpoint import Checkpoint
from hdcn.models.weights import Weights
from hdcn.recipes.loader import PAPER
from hdcn.training.config import TrainingConfig
from hdcn.training.pipelines import open_trainer
from hdcn.utils.dependencies import require_module
from hdcn.utils.machine import EngineInfo, get_cpu_name, get_thread_count, list_nvidia_gpus
from hdcn.utils.paths import SAMPLES_DIRECTORY, get_cache_directory
from hdcn.utils.progress import logger

# The step must be short enough for the loss to be nearly linear along it, and be the clipped gradient alone.
_RECIPE = replace(
    PAPER,
    depth=4,
    batch_size=8,
    patch_size=16,
    stride=32,
    variants=1,
    clip_gradients=0.1,
    weight_decay=0.0,
    bias_lr_mult=1.0,
)
_STEP_COUNT = 4  # CUDA graphs are replayed only from the third step


class CheckResult(NamedTuple):
    """One line of `hdcn doctor`."""

    component: str
    description: str
    is_available: bool = True


def run_checks() -> Iterator[CheckResult]:
    """Yield each result as soon as it is known, since checking an engine takes seconds."""
    system = f"{platform.system()} {platform.machine()}"
    yield CheckResult("hdcn", f"{__version__}, Python {platform.python_version()}, {system}")
    gpus = ", ".join(list_nvidia_gpus()) or "no NVIDIA GPU"
    free_gigabytes = shutil.disk_usage(".").free / 1e9
    cpus = f"{get_thread_count()} cores of {get_cpu_name()}"
    yield CheckResult("machine", f"{cpus}, {gpus}, {free_gigabytes:.0f} GB free here")
    datasets = os.environ.get("HDCN_DATASETS") or f"downloaded on first use to {get_cache_directory()}"
    yield CheckResult("datasets", datasets)
    checks: dict[str, Callable[[], str]] = {
        "upscale": _check_upscaling,
        "caffe": _check_caffe,
        "torch": lambda: check_engine("torch"),
    }
    for component, check in checks.items():
        try:
            yield CheckResult(component, check())
        except (HdcnError, ImportError) as error:
            yield CheckResult(component, str(error), is_available=False)


def check_engine(engine: str, precision: str = "fp32", *, gpu: bool = False) -> str:
    """Train a small model for four steps, check each loss and the first update against NumPy, and describe the engine.

    Raises:
        EngineError: The engine fails, or its "loss", "step_length" or "gradient" (the `parameter`) is wrong; or `gpu`
            is true and its "device" is a CPU.
        MissingDependencyError: PyTorch is not installed.
    """
    if engine == "torch":
        require_module("torch", "the torch engine")
    directory = Path(tempfile.mkdtemp(prefix="hdcn-doctor-"))  # kept after a failure, for its log
    shards = _build_sample_shards(directory / "data")
    config = TrainingConfig(_RECIPE, directory, engine, precision)
    checkpoints = [Checkpoint(0, _RECIPE.make_initial_weights(), [])]
    try:
        with closing(open_trainer(config, shards, checkpoints[0])) as trainer:
            engine_info = trainer.engine_info
            if gpu and not engine_info.is_gpu:
                message = f"no GPU can be used: it would be {engine_info}"
                raise EngineError(message, parameter="device", value=engine_info.device)
            for iteration in range(_STEP_COUNT):
                expected_loss = _compute_reference_loss(checkpoints[-1].weights, shards, iteration)
                _check_loss(engine_info, trainer.train(1), expected_loss)
                checkpoints.append(trainer.get_checkpoint())
    except RuntimeError as error:  # how PyTorch reports a GPU or a driver that it cannot use
        message = f"{engine} cannot take a step: {str(error).splitlines()[0]}"
        raise EngineError(message, parameter="engine", value=engine) from error
    _check_first_step(engine_info, checkpoints[0].weights, checkpoints[1].weights, shards)
    shutil.rmtree(directory, ignore_errors=True)
    return f"trains: {engine_info}"


def _build_sample_shards(directory: Path) -> Shards:
    """Suppresses the builder's summary, which would read as a result."""
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        return build_shards(_RECIPE, [SAMPLES_DIRECTORY / "train"], directory)
    finally:
        logger.setLevel(level)


def _compute_reference_loss(weights: Weights, shards: Shards, iteration: int) -> float:
    """Written out here, so that it shares no code with the engine that it checks."""
    stored_inputs, labels = shards.read(StagedBatchSampler(_RECIPE, shards.sizes).get_indices(iteration))
    inputs = stored_inputs[..., None] * DATA_UNIT  # N x H x W x C
    features = inputs
    for layer, (weight, bias) in zip(_RECIPE.architecture.layers, weights, strict=True):
        windows = sliding_window_view(np.pad(features, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), axis=(1, 2))
        features = np.tensordot(windows, weight.transpose(1, 2, 3, 0), axes=3) + bias
        if layer.relu:
            features = np.maximum(features, 0)
    errors = inputs + features - labels[..., None] * LABEL_UNIT
    return float(np.hypot(errors, _RECIPE.xi).sum() / _RECIPE.batch_size)


def _check_loss(engine_info: EngineInfo, actual: float, expected: float) -> None:
    if not np.isclose(actual, expected, rtol=1e-3 if engine_info.precision == "fp32" else 0.1):
        message = f"{engine_info} computes a loss of {actual:.6g} where NumPy computes {expected:.6g}"
        raise EngineError(message, parameter="loss", value=actual)


def _check_first_step(engine_info: EngineInfo, before: Weights, after: Weights, shards: Shards) -> None:
    """Clipping fixes the step's length. Along the gradient, each layer lowers the loss by its squared length times one
    common factor.
    """
    squared_lengths = np.array(
        [
            np.square(new.weight - old.weight).sum() + np.square(new.bias - old.bias).sum()
            for old, new in zip(before, after, strict=True)
        ]
    )
    length = float(np.sqrt(squared_lengths.sum()))
    expected_length = _RECIPE.learning_rate * _RECIPE.clip_gradients
    if not np.isclose(length, expected_length, rtol=0.01):
        message = f"{engine_info} takes a step of {length:.3g} instead of {expected_length:.3g}"
        raise EngineError(message, parameter="step_length", value=length)
    single_layer_updates = [[*before[:index], after[index], *before[index + 1 :]] for index in range(len(before))]
    losses = np.array([_compute_reference_loss(weights, shards, 0) for weights in single_layer_updates])
    factors = (_compute_reference_loss(before, shards, 0) - losses) / squared_lengths
    if not factors.min() > 0.7 * abs(factors).max():
        raise EngineError(f"{engine_info} takes a step that does not follow the gradient", parameter="gradient")


def _check_upscaling() -> str:
    model = Model()
    model.upscale(np.zeros((8, 8), np.uint8))
    return f"works: {model.get_upscaler(np.dtype(np.uint8)).engine.name}"


def _check_caffe() -> str:
    if not install.get_custom_caffe():
        install.check_platform()
        if not install.is_installed():
            return "not installed yet; training installs it (230 MB), or set HDCN_CAFFE to your own"
    return check_engine("caffe")
