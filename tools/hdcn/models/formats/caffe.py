"""Caffemodels and solverstates, read and written without pycaffe."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from hdcn.errors import CheckpointError, HdcnError, WeightsError
from hdcn.models.architecture import Architecture
from hdcn.models.formats.caffe_graph import FIXED_LAYER_NAMES, CaffeLayer, check_graph, list_layers
from hdcn.models.formats.protobuf_schema import build_message_classes
from hdcn.models.provenance import UNKNOWN_PROVENANCE, Provenance
from hdcn.models.weights import Layer, UnsupportedNetworkError, Weights, infer_architecture
from hdcn.utils.arrays import Array

MAX_FILE_BYTES = 2**29  # the largest recipe's solverstate is 470 MB

# The fields of caffe.proto that we use. Those named raw_* are NVCaffe's.
_SCHEMA = {
    "Shape": "dim* 1 int64",
    "Blob": "num 1 int32, channels 2 int32, height 3 int32, width 4 int32, data* 5 float, shape 7 Shape,"
    "double_data* 8 double, raw_data_type 10 int32, raw_data 12 bytes",
    "Convolution": "num_output 1 uint32, pad* 3 uint32, kernel_size* 4 uint32, group 5 uint32, stride* 6 uint32,"
    "pad_h 9 uint32, pad_w 10 uint32, stride_h 13 uint32, stride_w 14 uint32, axis 16 int32, dilation* 18 uint32",
    "ReLU": "negative_slope 1 float",
    "Eltwise": "operation 1 int32, coeff* 2 float",
    "Power": "power 1 float, scale 2 float, shift 3 float",
    "Transformation": "mean_file 4 bytes, mean_value* 5 float",
    "Layer": "name 1 bytes, type 2 bytes, bottom* 3 bytes, top* 4 bytes, blobs* 7 Blob,"
    "transform_param 100 Transformation, convolution_param 106 Convolution, eltwise_param 110 Eltwise,"
    "power_param 122 Power, relu_param 123 ReLU",
    "V1Layer": "layer 1 bytes, bottom* 2 bytes, top* 3 bytes, name 4 bytes, type 5 int32, blobs* 6 Blob,"
    "convolution_param 10 Convolution, power_param 21 Power, eltwise_param 24 Eltwise, relu_param 30 ReLU,"
    "transform_param 36 Transformation",
    "Net": "name 1 bytes, layers* 2 V1Layer, layer* 100 Layer",
    "SolverState": "iter 1 int32, learned_net 2 bytes, history* 3 Blob, current_step 4 int32",
}
MESSAGES = build_message_classes(_SCHEMA)
_RAW_DTYPES = {0: "<f8", 1: "<f4", 2: "<f2"}


class NonFiniteError(WeightsError):
    """A file has NaN or infinite values. `value` is its path."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} holds NaN or infinite values", value=path)


def encode_caffemodel(weights: Weights, provenance: Provenance = UNKNOWN_PROVENANCE) -> bytes:
    """Return a caffemodel with the names and blobs of the layers. `provenance` is stored as the net's name."""
    architecture = infer_architecture(weights)
    net = MESSAGES["Net"](name=provenance.encode().encode())
    for layer, blobs in zip(architecture.layers, weights, strict=True):
        net.layer.add(name=layer.name.encode(), type=b"Convolution", blobs=map(_encode_blob, blobs))
    for name, layer_type, kernel in _make_fixed_layers(architecture):
        net.layer.add(name=name.encode(), type=layer_type.encode(), blobs=[_encode_blob(kernel)])
    return net.SerializeToString()


def read_caffemodel(path: Path) -> tuple[Weights, Provenance]:
    """Read a caffemodel in the current or the V1 format. A residual scale is folded into the last layer.

    Raises:
        WeightsError: The file is corrupt, or what it records of its layers differs from what hdcn would compute.
            `parameter` is the name of the layer at fault.
    """
    net = _parse_file(path, "Net", "caffemodel", WeightsError)
    try:
        layers = list_layers(net)
        weights = [_decode_layer(layer) for layer in layers if layer.is_learned]
        architecture = infer_architecture(weights)
        _check_fixed_layers(layers, architecture)
        residual_scale = check_graph(layers, architecture)
        with np.errstate(over="raise"):
            weights[-1] = Layer(*(blob * np.float32(residual_scale) for blob in weights[-1]))
    except FloatingPointError:
        raise NonFiniteError(path) from None
    except UnsupportedNetworkError as error:
        message = f"{path} is not a plain stack of 3x3 convolutions with a skip connection: {error}"
        raise WeightsError(message, "deploy", parameter=error.name, value=path) from error
    except ValueError as error:
        raise WeightsError(f"{path} is corrupt: {error}", value=path) from error
    return weights, Provenance.decode(net.name.decode(errors="replace"))


def encode_solverstate(iteration: int, caffemodel: str | None, history: list[Array], decay_count: int) -> bytes:
    """Return a solverstate. Caffe opens `caffemodel` relative to its working directory.

    `decay_count` is the number of decay milestones passed, which Caffe does not recompute from `iteration`.
    """
    state = MESSAGES["SolverState"](iter=iteration, history=map(_encode_blob, history), current_step=decay_count)
    if caffemodel:
        state.learned_net = caffemodel.encode()
    return state.SerializeToString()


def read_solverstate(path: Path) -> tuple[int, list[Array]]:
    """Return the iteration and the solver's history blobs, whose count the caller must check.

    Raises:
        CheckpointError: The file is missing or corrupt.
        NonFiniteError: The history has NaN or infinite values.
    """
    state = _parse_file(path, "SolverState", "solverstate", CheckpointError)
    try:
        return state.iter, [_decode_blob(blob) for blob in state.history]
    except FloatingPointError:
        raise NonFiniteError(path) from None
    except ValueError as error:
        raise CheckpointError(f"{path} is corrupt: {error}", value=path) from error


def _parse_file(path: Path, message_name: str, file_type: str, error_type: type[HdcnError]) -> Any:
    if not path.is_file():
        raise error_type(f"there is no {file_type} at {path}", value=path)
    byte_count = path.stat().st_size
    if byte_count == 0:
        raise error_type(f"{path} is empty", value=path)
    if byte_count > MAX_FILE_BYTES:
        raise error_type(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, the limit for a {file_type}", value=path)
    try:
        return MESSAGES[message_name].FromString(path.read_bytes())
    except DecodeError as error:
        raise error_type(f"{path} is truncated, or is not a {file_type}", value=path) from error


def _encode_blob(array: Array) -> Any:
    return MESSAGES["Blob"](shape={"dim": array.shape}, data=array.ravel().tolist())


def _decode_blob(blob: Any) -> Array:
    """Return float32. Raises ValueError for a corrupt blob, and FloatingPointError for NaN or infinity."""
    shape = tuple(blob.shape.dim) or (blob.num, blob.channels, blob.height, blob.width)
    if blob.raw_data and blob.raw_data_type not in _RAW_DTYPES:
        raise UnsupportedNetworkError(f"a blob has raw_data_type {blob.raw_data_type}, which is not floating-point")
    with np.errstate(all="ignore"):
        if blob.raw_data:
            values = np.frombuffer(blob.raw_data, _RAW_DTYPES[blob.raw_data_type]).astype(np.float32)
        else:
            values = np.array(blob.double_data or blob.data, np.float32)
    if min(shape) < 1 or len(shape) > 4 or math.prod(shape) != values.size:
        raise ValueError(f"a blob of shape {shape[:5]} has {values.size} values")
    if not np.isfinite(values).all():
        raise FloatingPointError
    return values.reshape(shape)


def _decode_layer(layer: CaffeLayer) -> Layer:
    blobs = layer.message.blobs
    if layer.type not in ("Convolution", ""):
        raise layer.make_error(f"has type {layer.type!r}")
    if len(blobs) > 2:
        raise layer.make_error(f"has {len(blobs)} blobs")
    weight = _decode_blob(blobs[0])
    bias = _decode_blob(blobs[1]).ravel() if len(blobs) == 2 else np.zeros(len(weight), np.float32)
    return Layer(weight, bias)


def _make_fixed_layers(architecture: Architecture) -> list[tuple[str, str, Array]]:
    """Return the name, type and weight of the photo network's bicubic and pixel shuffle, which Caffe lacks."""
    if architecture.upscale_factor == 1:
        return []
    kernels = (architecture.make_bicubic_kernel(), architecture.make_shuffle_kernel())
    return list(zip(FIXED_LAYER_NAMES, ("Convolution", "Deconvolution"), kernels, strict=True))


def _check_fixed_layers(layers: list[CaffeLayer], architecture: Architecture) -> None:
    actual = [
        (layer.name, layer.type, _decode_blob(blob).tolist())
        for layer in layers
        if not layer.is_learned
        for blob in layer.message.blobs
    ]
    expected = [(name, layer_type, kernel.tolist()) for name, layer_type, kernel in _make_fixed_layers(architecture)]
    if actual != expected:
        reason = "its layers 'bicubic' and 'shuffle' differ from those that hdcn writes: it may be truncated"
        raise UnsupportedNetworkError(reason)
