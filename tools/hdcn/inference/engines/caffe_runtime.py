"""Inference with Caffe's own forward pass: the reference for the other engines."""

import tempfile
import threading
from pathlib import Path

from hdcn.caffe_backend.deploy import DeployNet
from hdcn.caffe_backend.net_prototxt import generate_deploy_prototxt
from hdcn.caffe_backend.process import start_caffe
from hdcn.inference.engines.runtime import ResidualRuntime, format_engine_name
from hdcn.models.weights import Weights, infer_architecture, to_blobs
from hdcn.utils.arrays import Array
from hdcn.utils.paths import get_cache_directory

_TILE_SIZE = (200, 200)  # on a CPU, Caffe needs 60 kB for each pixel of HDCN


class CaffeRuntime(ResidualRuntime):
    """The caffe engine, in a child process."""

    tile_size = _TILE_SIZE
    thread_count = 1

    def __init__(self, weights: Weights) -> None:
        super().__init__(infer_architecture(weights))
        with tempfile.TemporaryDirectory() as directory:
            log_path = get_cache_directory() / "caffe-inference.log"
            self._caffe = start_caffe(Path(directory), log_path, require_gpu=False)
            Path(directory, "deploy.prototxt").write_text(
                generate_deploy_prototxt(self.architecture, include_skip_connection=False)
            )
            self._caffe.call("open_net", "deploy.prototxt", arrays=to_blobs(weights))
        self._lock = threading.Lock()  # the process answers one request at a time
        self.name = format_engine_name(self._caffe.engine_info)

    def compute_residual(self, inputs: Array) -> Array:
        """See `ResidualRuntime`."""
        with self._lock:
            _, [output] = self._caffe.call("forward", self.architecture.layers[-1].name, arrays=[inputs[None]])
        return output[0].copy()


class DeployRuntime:
    """An `InferenceEngine` for a user's own Y-channel net. See `DeployNet` for the arguments and exceptions."""

    tile_size = _TILE_SIZE
    thread_count = 1

    def __init__(self, prototxt: Path, caffemodel: Path) -> None:
        self._net = DeployNet(prototxt, caffemodel)
        self.name = format_engine_name(self._net.engine_info)
        self.receptive_radius = self._net.receptive_radius

    def __call__(self, tile: Array) -> Array:
        """See `InferenceEngine`."""
        return self._net.forward(tile)
