"""fp32 inference with ONNX Runtime."""

import onnxruntime

from hdcn.inference.engines.runtime import ResidualRuntime
from hdcn.models.formats import onnx_model
from hdcn.models.weights import Weights, infer_architecture
from hdcn.utils.arrays import Array
from hdcn.utils.machine import get_thread_count

ENGINE_NAME = f"onnxruntime {onnxruntime.__version__}, CPU"
MAX_THREAD_COUNT = 8  # each thread holds the activations of one tile


class OnnxSession:
    """An ONNX model that runs in the calling thread. ONNX Runtime's thread pool would hang a forked child at exit."""

    def __init__(self, model: bytes) -> None:
        onnxruntime.disable_telemetry_events()  # for Windows; elsewhere hdcn/__init__.py disables it
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors are raised, and need no log
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # it would reserve a block for each tile size
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def __call__(self, inputs: Array) -> list[Array]:
        """Return all outputs of the model. Neither they nor `inputs` have a batch axis."""
        try:
            return [output[0] for output in self._session.run(None, {"input": inputs[None]})]
        except Exception as error:  # its type varies with the version
            if "Failed to allocate memory" in str(error):
                raise MemoryError from error
            raise


class OnnxRuntime(ResidualRuntime):
    """The onnxruntime engine in fp32."""

    tile_size = (480, 480)

    def __init__(self, weights: Weights) -> None:
        super().__init__(infer_architecture(weights))
        self.name = f"{ENGINE_NAME}, fp32"
        self.thread_count = min(get_thread_count(), MAX_THREAD_COUNT)
        self._session = OnnxSession(onnx_model.build_residual_model(weights))

    def compute_residual(self, inputs: Array) -> Array:
        """See `ResidualRuntime`."""
        return self._session(inputs)[0]
