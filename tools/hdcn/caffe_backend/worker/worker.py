"""Serves pycaffe to hdcn over standard input and output. Each request names a method of `Worker`."""

import ctypes
import importlib
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import inspection, wire
else:
    import inspection
    import wire

_PR_SET_PDEATHSIG = 1


class Worker:
    """Each method takes the request's arrays and string arguments, and returns a JSON value and a list of arrays."""

    def __init__(self) -> None:
        import caffe

        self.caffe = caffe

    def get_build_info(self, arrays: Any) -> Any:
        """Return Caffe's version, and whether it was built with Python layers."""
        version = getattr(self.caffe, "__version__", "unknown")
        return {"version": version, "python_layers": "Python" in list(self.caffe.layer_type_list())}, []

    def use_gpu(self, arrays: Any) -> Any:
        """Select GPU 0. A CPU-only build aborts."""
        self.caffe.set_device(0)
        self.caffe.set_mode_gpu()  # pycaffe ignores the solver's solver_mode
        return None, []

    def open_net(self, arrays: Any, prototxt: str) -> Any:
        """Load a net whose input blob is `data`, and set its parameter blobs to `arrays`."""
        self.net = self.caffe.Net(prototxt, self.caffe.TEST)
        self.input_name = "data"
        self._set_weights(arrays)
        return None, []

    def open_user_net(self, arrays: Any, prototxt: str, module_directory: str) -> Any:
        """Load any net, with Python layers from `module_directory`, and return its description."""
        sys.path.append(module_directory)
        self.net = self.caffe.Net(prototxt, self.caffe.TEST)
        self.input_name = next(iter(self.net.inputs), "")
        return inspection.describe_net(self.net), []

    def get_blob_shapes(self, arrays: Any, caffemodel: str) -> Any:
        """Return the shapes of the parameter blobs in `caffemodel`, by layer name."""
        return inspection.read_blob_shapes(caffemodel), []

    def load_weights(self, arrays: Any, caffemodel: str) -> Any:
        """Copy the parameters in `caffemodel` to the layers of the same names."""
        self.net.copy_from(caffemodel)
        return None, []

    def open_solver(self, arrays: Any, prototxt: str, solverstate: str) -> Any:
        """Load a solver, restore `solverstate` unless it is empty, and set the parameter blobs to `arrays`."""
        self.solver = self.caffe.get_solver(prototxt)
        self.net = self.solver.net
        self.gradient_norm = None  # type: Any
        self.last_iteration = 0  # of the current request
        if hasattr(self.solver, "add_callback"):  # BVLC's hook between the backward pass and clipping
            self.solver.add_callback(lambda: None, self._record_gradient_norm)
        if solverstate:
            self.solver.restore(solverstate)
        self._set_weights(arrays)
        return None, []

    def forward(self, arrays: Any, top: str) -> Any:
        """Run the net on `arrays[0]`, N x C x H x W, and return the blob `top`."""
        input_blob = self.net.blobs[self.input_name]
        input_blob.reshape(*arrays[0].shape)
        input_blob.data[...] = arrays[0]
        self.net.forward()
        return None, [self.net.blobs[top].data]

    def train_batches(self, arrays: Any) -> Any:
        """Take one solver step for each batch of `arrays` (inputs, labels), and return the losses."""
        blobs = self.net.blobs
        inputs, labels = arrays
        batches = zip(inputs, labels)
        losses = []
        self.last_iteration = self.solver.iter + len(inputs) - 1

        def load_next_batch() -> None:
            losses.append(float(blobs["loss"].data.sum()))  # still that of the previous step
            blobs["data"].data[...], blobs["label"].data[...] = next(batches)

        if self.net.layers[0].type == "Python":
            importlib.import_module("feed").Feed.load_next_batch = load_next_batch
            self.solver.step(len(inputs))  # in one call, because each call is expensive in NVCaffe
        else:
            for _ in inputs:
                load_next_batch()
                self.solver.step(1)
        return [*losses[1:], float(blobs["loss"].data.sum())], []

    def get_norms(self, arrays: Any) -> Any:
        """Return the L2 norms of the parameters and of the last gradient before clipping (None if unknown)."""
        return [self._compute_norm("data"), self.gradient_norm], []

    def write_snapshot(self, arrays: Any) -> Any:
        """Write the caffemodel and the solverstate under the solver's snapshot_prefix."""
        self.solver.snapshot()
        return None, []

    def _record_gradient_norm(self) -> None:
        if self.solver.iter == self.last_iteration:  # reading the gradient copies it from the GPU
            self.gradient_norm = self._compute_norm("diff")

    def _compute_norm(self, attribute: str) -> float:
        vectors = [getattr(blob, attribute).ravel() for blob in self._list_parameter_blobs()]
        return sum(float(vector.dot(vector)) for vector in vectors) ** 0.5

    def _set_weights(self, arrays: Any) -> None:
        for index, blob in enumerate(self._list_parameter_blobs()):
            blob.data[...] = arrays[index]

    def _list_parameter_blobs(self) -> Any:
        return [blob for layer in self.net.params.values() for blob in layer]


def main() -> None:
    """Answer requests until standard input closes."""
    # hdcn decides when to stop, since it must write a checkpoint first. If it is killed, this process ends too: at once
    # with --die-with-parent, and otherwise after the current request.
    for signal_number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(signal_number, signal.SIG_IGN)
    if sys.platform == "linux" and "--die-with-parent" in sys.argv:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever Caffe prints goes to the log
    sys.path.insert(0, str(Path(__file__).parents[1] / "layers"))
    worker = Worker()
    while True:
        try:
            (method, *arguments), arrays = wire.receive_message(sys.stdin.buffer)
        except EOFError:
            return
        wire.send_message(replies, *getattr(worker, method)(arrays, *arguments))


if __name__ == "__main__":
    main()
