"""HDCN super-resolution. `train` reruns the paper, `bench` and `score` evaluate, and `upscale` upscales an image."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from hdcn.errors import (
    ArgumentError,
    CheckpointError,
    DatasetError,
    DivergenceError,
    EngineError,
    HdcnError,
    ImageDecodeError,
    ImageEncodeError,
    MissingDependencyError,
    OutputError,
    OutputExistsError,
    RecipeError,
    WeightsError,
)

if TYPE_CHECKING:
    from hdcn.data.algd import compute_algd
    from hdcn.data.patch_dataset import PatchDataset as PatchDataset  # not in __all__, as it needs PyTorch
    from hdcn.evaluation.benchmark import bench, score
    from hdcn.evaluation.metrics import psnr, ssim
    from hdcn.evaluation.results import Scores
    from hdcn.inference.model import Model, upscale
    from hdcn.training.config import Training
    from hdcn.training.train import train

__all__ = [
    "ArgumentError",
    "CheckpointError",
    "DatasetError",
    "DivergenceError",
    "EngineError",
    "HdcnError",
    "ImageDecodeError",
    "ImageEncodeError",
    "MissingDependencyError",
    "Model",
    "OutputError",
    "OutputExistsError",
    "RecipeError",
    "Scores",
    "Training",
    "WeightsError",
    "bench",
    "compute_algd",
    "psnr",
    "score",
    "ssim",
    "train",
    "upscale",
]
_MODULE_NAMES = {
    "compute_algd": "data.algd",
    "PatchDataset": "data.patch_dataset",
    "bench": "evaluation.benchmark",
    "score": "evaluation.benchmark",
    "psnr": "evaluation.metrics",
    "ssim": "evaluation.metrics",
    "Scores": "evaluation.results",
    "Model": "inference.model",
    "upscale": "inference.model",
    "Training": "training.config",
    "train": "training.train",
}
__version__ = "0.2.0"

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reports to its maker, and reads this on import

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:  # loaded on first use, so that a command imports only what it needs
        if name not in _MODULE_NAMES:
            raise AttributeError(f"module 'hdcn' has no attribute {name!r}")
        return getattr(importlib.import_module(f"hdcn.{_MODULE_NAMES[name]}"), name)
