"""The methods that compute an SR image: interpolations, stored weights, and the caller's own Python models."""

import inspect
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from hdcn.data.datasets import ImagePair, ImageSource, quantize_image
from hdcn.errors import ArgumentError, DatasetError
from hdcn.evaluation.results import ModelInfo
from hdcn.image_io.dihedral import apply_dihedral_transform, invert_dihedral_transform
from hdcn.image_io.pixels import get_max_value
from hdcn.image_io.y_channel import convert_to_rgb, convert_to_y_channel
from hdcn.inference.cascade import Size, run_cascade
from hdcn.inference.upscaler import Upscaler
from hdcn.utils.arguments import check_choice
from hdcn.utils.arrays import Array
from hdcn.utils.parallel import raise_if_cancelled
from matlab_compat import imresize, rgb2ycbcr, ycbcr2rgb

INPUT_FORMATS = "rgb", "y", "bicubic_y"

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])  # BT.601
_OUTPUT_RANGE = -1, 2  # an unclipped upscale of [0, 1] overshoots by much less


class EvaluationSample(NamedTuple):
    """One pair to upscale: Y channels of height x width, or images of height x width x 1 or 3.

    `case` names the degradation, if the protocol has several.
    """

    pair: ImagePair
    source: ImageSource
    case: str = ""

    @property
    def size(self) -> Size:
        """The HR height and width."""
        return self.pair.hr_image.shape[0], self.pair.hr_image.shape[1]


class Method(ABC):
    """What a row of the table scores. Several threads may call it at once.

    Attributes:
        paths: The files that it reads.
        accepts_pre_upscaled: Whether it takes LR images that are already at HR size.
    """

    accepts_pre_upscaled = True

    def __init__(self, name: str, model_info: ModelInfo | None = None, paths: Sequence[Path] = ()) -> None:
        self.name = name
        self.model_info = model_info
        self.paths = paths

    @abstractmethod
    def upscale(self, sample: EvaluationSample) -> Array:
        """Return the SR image, with the shape and type of the sample's HR image."""

    def compute_cache_key(self, source: ImageSource) -> str | None:
        """Return a key that changes whenever the method could, other than through our code. None disables caching."""
        return None

    def list_notes(self) -> list[str]:
        """Return the lines that describe it above the table."""
        return []


class Bicubic(Method):
    """MATLAB's bicubic interpolation."""

    def upscale(self, sample: EvaluationSample) -> Array:
        """See `Method`."""
        lr_image, hr_image = sample.pair
        return quantize_image(imresize(lr_image / get_max_value(lr_image), sample.size), hr_image.dtype)

    def compute_cache_key(self, source: ImageSource) -> str:
        """See `Method`."""
        return self.name


class PillowFilter(Method):
    """The filter of this name in `PIL.Image.Resampling`, on RGB."""

    def upscale(self, sample: EvaluationSample) -> Array:
        """See `Method`."""

        def resize(pixels: Array) -> Array:
            return np.asarray(Image.fromarray(pixels).resize(sample.size[::-1], Image.Resampling[self.name.upper()]))

        lr_image, hr_image = sample.pair
        if lr_image.dtype == np.uint8:
            return resize(lr_image)
        channels = np.moveaxis(lr_image / np.float32(get_max_value(lr_image)), 2, 0)  # Pillow has no 16-bit RGB
        return quantize_image(np.dstack([resize(channel) for channel in channels]), hr_image.dtype)

    def compute_cache_key(self, source: ImageSource) -> str:
        """See `Method`."""
        return self.name


class ModelMethod(Method):
    """Weights on an engine."""

    def __init__(
        self,
        name: str,
        upscaler: Upscaler,
        model_info: ModelInfo | None = None,
        paths: Sequence[Path] = (),
        *,
        open_single_pass: Callable[[], Upscaler] | None = None,
        cache_key: str | None = None,
    ) -> None:
        """`open_single_pass` returns the upscaler for LR images that are at HR size, and is called for each."""
        super().__init__(name, model_info, paths)
        self._upscaler = upscaler
        self._open_single_pass = open_single_pass
        self.accepts_pre_upscaled = open_single_pass is not None
        self._cache_key = cache_key
        self._engine_slots = threading.Semaphore(upscaler.engine.thread_count)
        self._lock = threading.Lock()

    def upscale(self, sample: EvaluationSample) -> Array:
        """See `Method`. Raises DatasetError if the LR image is at HR size, and the model is not a Y-channel one."""
        lr_image, hr_image = sample.pair
        upscaler = self._select_upscaler(sample)
        ensemble = bool(self.model_info and self.model_info.ensemble)
        with self._engine_slots:
            raise_if_cancelled()
            if lr_image.ndim == 3:
                return upscaler.upscale_image(lr_image, sample.size, ensemble=ensemble)
            y_channel = upscaler.upscale_y_channel(lr_image, sample.size, ensemble=ensemble)
        return quantize_image(y_channel, hr_image.dtype)

    def compute_cache_key(self, source: ImageSource) -> str | None:
        """See `Method`."""
        return self._cache_key

    def list_notes(self) -> list[str]:
        """See `Method`."""
        info = self.model_info
        if not info:
            return []
        details = [
            f"weights {info.weights} (SHA-256 {info.sha256[:12]})" + (f" in {info.deploy}" if info.deploy else ""),
            f"recipe {info.recipe}" + ("" if info.iteration is None else f", iteration {info.iteration}"),
            ("one pass" if info.passes == "single" else "cascaded") + (", self-ensemble" if info.ensemble else ""),
            f"engine {info.engine}",
        ]
        return [f"{self.name}: {'; '.join(details)}"]

    def _select_upscaler(self, sample: EvaluationSample) -> Upscaler:
        if not sample.pair.is_pre_upscaled:
            return self._upscaler
        if not self._open_single_pass:
            raise _make_pre_upscaled_error(self.name, sample)
        with self._lock:
            return self._open_single_pass()


class CallableMethod(Method):
    """A function or a `torch.nn.Module`, under the contract in `bench`. One thread runs it at a time."""

    _lock = threading.Lock()  # one model may serve several rows

    def __init__(self, name: str, model: Callable[..., Any], *, single_pass: bool, ensemble: bool) -> None:
        """Raises ArgumentError for a wrong signature, or an `input_format` attribute outside INPUT_FORMATS."""
        super().__init__(name)
        _check_signature(name, model)
        self._model = model
        self._input_format = get_input_format(model)
        self.accepts_pre_upscaled = self._input_format == "bicubic_y"
        self._single_pass = single_pass
        self._transform_count = 8 if ensemble else 1

    def upscale(self, sample: EvaluationSample) -> Array:
        """See `Method`. Raises ArgumentError if the model's output has another type, shape or range."""
        lr_image, hr_image = sample.pair
        if sample.pair.is_pre_upscaled and not self.accepts_pre_upscaled:
            raise _make_pre_upscaled_error(self.name, sample)
        if self._input_format == "rgb":
            return self._upscale_rgb(sample)
        values = np.atleast_3d(lr_image / get_max_value(lr_image))
        y_channel = self._upscale_y_channel(convert_to_y_channel(values), sample)
        if values.shape[2] == 1:
            return quantize_image(y_channel, hr_image.dtype).reshape(hr_image.shape)
        chroma = imresize(rgb2ycbcr(values)[..., 1:], sample.size)
        return quantize_image(ycbcr2rgb(np.dstack([y_channel, chroma])), hr_image.dtype)

    def list_notes(self) -> list[str]:
        """See `Method`."""
        title = getattr(self._model, "__name__", type(self._model).__name__)
        return [f"{self.name}: the Python model {title}, on {self._input_format} input"]

    def _upscale_rgb(self, sample: EvaluationSample) -> Array:
        lr_image, hr_image = sample.pair
        if lr_image.ndim == 2:
            lr_image = sample.source.make_quantized_pair().lr_image
        values = self._run(convert_to_rgb(lr_image) / get_max_value(lr_image), sample.size, sample.source.scale)
        sr_image = quantize_image(values, hr_image.dtype)
        if lr_image.shape[2] == 1:
            sr_image = convert_to_gray(sr_image)
        return convert_to_y_channel(sr_image) if hr_image.ndim == 2 else sr_image

    def _upscale_y_channel(self, y_channel: Array, sample: EvaluationSample) -> Array:
        def run_pass(channel: Array, size: Size, scale: int) -> Array:
            return self._run(imresize(channel, size)[..., None], size, scale)[..., 0]

        if self._input_format == "y":
            return self._run(y_channel[..., None], sample.size, sample.source.scale)[..., 0]
        if self._single_pass or sample.pair.is_pre_upscaled:
            return run_pass(y_channel, sample.size, sample.source.scale)
        return run_cascade(y_channel, y_channel.shape, sample.size, partial(run_pass, scale=2), imresize)

    def _run(self, inputs: Array, size: Size, scale: int) -> Array:
        """Average the model over the dihedral transforms. Both images are height x width x channels."""
        total = np.zeros((*size, inputs.shape[2]), np.float32)
        for transform in range(self._transform_count):
            transformed = np.array(apply_dihedral_transform(inputs, transform), np.float32, order="C")
            with self._lock:
                raise_if_cancelled()
                outputs = self._call_model(transformed, scale)
            self._check_output(outputs, apply_dihedral_transform(total, transform).shape, scale)
            total += invert_dihedral_transform(outputs, transform)
        return total / self._transform_count

    def _call_model(self, inputs: Array, scale: int) -> Any:
        torch = sys.modules.get("torch")  # a caller who has a Module has imported it
        if not (torch and isinstance(self._model, torch.nn.Module)):
            return self._model(inputs, scale)
        batch = torch.from_numpy(inputs).permute(2, 0, 1)[None].contiguous()
        parameter = next((p for p in self._model.parameters() if p.is_floating_point()), batch)
        modes = {module: module.training for module in self._model.modules()}
        try:
            with torch.no_grad():
                outputs = self._model.eval()(batch.to(parameter))
        finally:
            for module, is_training in modes.items():
                module.training = is_training
        if not (isinstance(outputs, torch.Tensor) and outputs.ndim == 4 and len(outputs) == 1):
            actual = tuple(outputs.shape) if isinstance(outputs, torch.Tensor) else type(outputs).__name__
            message = f"{self.name} must return a tensor of 1 x channels x height x width, not {actual}"
            raise ArgumentError(message, parameter="weights", value=self.name)
        return outputs[0].permute(1, 2, 0).float().cpu().numpy()

    def _check_output(self, outputs: object, shape: tuple[int, ...], scale: int) -> None:
        if not isinstance(outputs, np.ndarray):
            problem = f"returned {type(outputs).__name__}, not a NumPy array"
        elif outputs.shape != shape:
            problem = f"returned height x width x channels {outputs.shape} at x{scale}, not {shape}"
        elif outputs.dtype.kind != "f" or not _OUTPUT_RANGE[0] <= outputs.min() <= outputs.max() <= _OUTPUT_RANGE[1]:
            problem = f"returned {outputs.dtype} from {outputs.min():g} to {outputs.max():g}, not floats in [0, 1]"
        else:
            return
        message = f"{self.name}, with input_format={self._input_format!r}, {problem}"
        raise ArgumentError(message, "scales", parameter="weights", value=self.name)


def get_input_format(model: Callable[..., Any]) -> str:
    """Return the model's `input_format` attribute, by default "rgb". Raises ArgumentError for an unknown one."""
    input_format: str = getattr(model, "input_format", "rgb")
    check_choice("input_format", input_format, INPUT_FORMATS)
    return input_format


def convert_to_gray(pixels: Array) -> Array:
    """Return full-range gray as height x width x 1 of the same type. Three equal channels keep their value."""
    return pixels if pixels.shape[2] == 1 else np.rint(pixels @ _LUMA_WEIGHTS[:, None]).astype(pixels.dtype)


def merge_chroma(y_channel: Array, chroma: Array) -> Array:
    """Return RGB in the type of `y_channel`, from it and from Cb and Cr in [0, 1]; gray if `chroma` has 0 channels.

    A color outside the RGB gamut is desaturated rather than clipped, so that its Y reads back exactly, provided that Y
    lies in [16, 235].
    """
    if not chroma.size:
        return y_channel[..., None]
    gray = (y_channel * (255 / 219 / get_max_value(y_channel)) - 16 / 219).clip(0, 1)
    red_weight, green_weight, blue_weight = _LUMA_WEIGHTS
    blue = (chroma[..., 0] - 128 / 255) * (255 / 112 * (1 - blue_weight))  # each as a difference from gray
    red = (chroma[..., 1] - 128 / 255) * (255 / 112 * (1 - red_weight))
    green = red * (-red_weight / green_weight) - blue * (blue_weight / green_weight)

    highest = np.maximum(np.maximum(red, green), blue)
    lowest = np.minimum(np.minimum(red, green), blue)
    saturation = np.divide(1 - gray, highest, out=np.ones_like(gray), where=gray + highest > 1)
    np.divide(-gray, lowest, out=saturation, where=gray + saturation * lowest < 0)
    return np.dstack([quantize_image(gray + saturation * offset, y_channel.dtype) for offset in (red, green, blue)])


def _check_signature(name: str, model: Callable[..., Any]) -> None:
    """A Module has the signature (*args, **kwargs), which passes. Its class does not."""
    try:
        inspect.signature(model, follow_wrapped=False).bind("image", "scale")
    except ValueError:  # a compiled function may have no signature
        return
    except TypeError as error:
        message = f"{name} must be a function of (image, scale) or an instance of torch.nn.Module: {error}"
        raise ArgumentError(message, parameter="weights", value=name) from None


def _make_pre_upscaled_error(name: str, sample: EvaluationSample) -> DatasetError:
    path = sample.source.lr_path
    message = f"{path} is already at HR size, which only a Y-channel model accepts, and {name} is not one"
    return DatasetError(message, "weights", parameter="size", value=path)
