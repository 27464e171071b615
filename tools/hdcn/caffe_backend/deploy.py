"""Runs a user's own deploy prototxt and caffemodel in real Caffe."""

import tempfile
import threading
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np

from hdcn.caffe_backend.process import start_caffe
from hdcn.errors import EngineError, WeightsError
from hdcn.utils.arrays import Array
from hdcn.utils.paths import get_cache_directory

type BlobShapes = dict[str, list[list[int]]]  # of each layer's parameters, by layer name

_PROBE_SHAPE = (32, 48)


class DeployNet:
    """Any Caffe net that maps a Y channel to a Y channel of the same size, whatever its layers and blob names.

    Python layers are imported from hdcn's own, then from the directory of `prototxt`.

    Attributes:
        engine_info: Caffe's version and device.
        receptive_radius: The tile overlap in pixels that makes tiling exact, or None if a layer rules tiling out.

    Raises:
        WeightsError: A file is missing or Caffe rejects it (`parameter` is "deploy" or "weights"), the two files do
            not have the same layers with weights, or the net's input or output has another shape.
        EngineError: Caffe does not start.
    """

    def __init__(self, prototxt: Path, caffemodel: Path) -> None:
        for parameter, path in ("deploy", prototxt), ("weights", caffemodel):
            if not path.is_file():
                raise WeightsError(f"{path} is not a file", parameter=parameter, value=path)
        self._prototxt = prototxt
        self._caffemodel = caffemodel
        self._lock = threading.Lock()  # the process answers one request at a time
        with tempfile.TemporaryDirectory() as directory:
            # Python 3.6 cannot open a non-ASCII path in the C locale, so the worker gets links.
            Path(directory, "deploy.prototxt").symlink_to(prototxt.absolute())
            Path(directory, "weights.caffemodel").symlink_to(caffemodel.absolute())
            Path(directory, "modules").symlink_to(prototxt.absolute().parent)
            log_path = get_cache_directory() / "caffe-inference.log"
            self._caffe = start_caffe(Path(directory), log_path, require_gpu=False)
            try:
                description = self._open_net()
                self._load_weights(description["blob_shapes"])
                self._output_name: str = description["outputs"][0]
                self._probe_net()
            except BaseException:
                self.close()
                raise
        self.engine_info = self._caffe.engine_info
        self.receptive_radius: int | None = description["receptive_radius"]

    def forward(self, y_channel: Array) -> Array:
        """Return the net's float32 H x W output for an H x W input. Calls from several threads run in turn.

        Raises:
            WeightsError: The output has another shape, or is not finite.
            EngineError: Caffe aborted, for example because it ran out of memory.
        """
        batch = y_channel[None, None]
        with self._lock:
            _, [output] = self._caffe.call("forward", self._output_name, arrays=[batch])
        if output.shape != batch.shape:
            raise self._make_net_error(f"it maps an input of shape {batch.shape} to an output of shape {output.shape}")
        if not np.isfinite(output).all():
            raise self._make_weights_error("the output has NaN or infinite values")
        return output[0, 0].copy()

    def close(self) -> None:
        """End the Caffe process."""
        self._caffe.close()

    def _open_net(self) -> dict[str, Any]:
        try:
            description, _ = self._caffe.call("open_user_net", "deploy.prototxt", "modules")
        except EngineError as error:
            raise self._make_net_error(str(error)) from error
        for kind in "inputs", "outputs":
            if len(description[kind]) != 1:
                names = ", ".join(map(repr, description[kind])) or "none"
                raise self._make_net_error(f"expected one blob, but its {kind} are: {names}")
        [input_shape] = description["inputs"].values()
        if len(input_shape) != 4 or input_shape[1] != 1:
            raise self._make_net_error(f"its input has shape {tuple(input_shape)} instead of (N, 1, H, W)")
        return description

    def _load_weights(self, expected_shapes: BlobShapes) -> None:
        try:
            actual_shapes, _ = self._caffe.call("get_blob_shapes", "weights.caffemodel")
            self._check_blob_shapes(actual_shapes, expected_shapes)
            self._caffe.call("load_weights", "weights.caffemodel")
        except EngineError as error:
            raise self._make_weights_error(str(error)) from error

    def _check_blob_shapes(self, actual_shapes: BlobShapes, expected_shapes: BlobShapes) -> None:
        """Caffe matches layers by name, and silently skips one that only one of the two files has."""
        for name, expected in expected_shapes.items():
            actual = actual_shapes.get(name)
            if actual is None:
                raise self._make_weights_error(f"it has no weights for layer {name!r}")
            if _strip_leading_ones(actual) != _strip_leading_ones(expected):
                raise self._make_weights_error(f"layer {name!r} has blobs of shapes {actual} instead of {expected}")
        for name in actual_shapes:
            if name not in expected_shapes:
                raise self._make_weights_error(f"the net would not use the weights of layer {name!r}")

    def _probe_net(self) -> None:
        try:
            self.forward(np.full(_PROBE_SHAPE, 0.5, np.float32))
        except EngineError as error:
            raise self._make_net_error(str(error)) from error

    def _make_net_error(self, reason: str) -> WeightsError:
        message = f"{self._prototxt} is not a deploy net from a Y channel to one of the same size: {reason}"
        return WeightsError(message, parameter="deploy", value=self._prototxt)

    def _make_weights_error(self, reason: str) -> WeightsError:
        message = f"{self._caffemodel} does not fit {self._prototxt}: {reason}"
        return WeightsError(message, parameter="weights", value=self._caffemodel)


def _strip_leading_ones(shapes: list[list[int]]) -> list[list[int]]:
    """Old caffemodels pad every shape to four axes."""
    return [list(dropwhile(lambda length: length == 1, shape)) for shape in shapes]
