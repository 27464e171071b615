"""Reading and writing weights, in the format that the file's suffix selects."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from hdcn.errors import ArgumentError, WeightsError
from hdcn.models.formats.caffe import MAX_FILE_BYTES, NonFiniteError, encode_caffemodel, read_caffemodel
from hdcn.models.formats.matlab import read_mat
from hdcn.models.formats.onnx_model import encode_onnx
from hdcn.models.formats.pytorch import encode_pth, encode_safetensors, read_pth, read_safetensors
from hdcn.models.provenance import Provenance
from hdcn.models.weights import UnsupportedNetworkError, Weights, from_blobs, infer_architecture, to_blobs

_READERS = {".pth": read_pth, ".pt": read_pth, ".safetensors": read_safetensors, ".mat": read_mat}
_ENCODERS: dict[str, Callable[[Weights, Provenance], bytes]] = {
    ".onnx": encode_onnx,
    ".pth": encode_pth,
    ".pt": encode_pth,
    ".safetensors": encode_safetensors,
    ".caffemodel": encode_caffemodel,
}


def read_weights(path: Path) -> tuple[Weights, Provenance]:
    """Read a weights file. One with an unknown suffix is a caffemodel.

    Raises:
        WeightsError: The file is corrupt, or is not exactly a network that `Architecture` describes. `value` is
            `path`, and `parameter` is the layer or tensor at fault, if there is one.
    """
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        message = f"cannot read {path}: ONNX is only written; the input formats are .caffemodel, {', '.join(_READERS)}"
        raise WeightsError(message, value=path)
    if suffix not in _READERS:
        return read_caffemodel(path)
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        message = f"{path} is not a regular file of at most {MAX_FILE_BYTES >> 20} MiB, the limit for weights"
        raise WeightsError(message, value=path)
    try:
        weights, provenance = _READERS[suffix](path)
        infer_architecture(weights)
    except UnsupportedNetworkError as error:
        message = f"{path} is not a plain stack of 3x3 convolutions: {error}"
        raise WeightsError(message, parameter=error.name, value=path) from error
    with np.errstate(over="ignore"):
        blobs = [np.ascontiguousarray(blob, np.float32) for blob in to_blobs(weights)]
    if not all(np.isfinite(blob).all() for blob in blobs):
        raise NonFiniteError(path)
    return from_blobs(blobs), provenance


def encode_weights(weights: Weights, provenance: Provenance, suffix: str) -> bytes:
    """Return the content of a weights file with this `suffix`. Raises ArgumentError if no format has it."""
    if suffix.lower() not in _ENCODERS:
        message = f"weights cannot be written as {suffix}: use one of the suffixes {', '.join(_ENCODERS)}"
        raise ArgumentError(message, parameter="suffix", value=suffix)
    return _ENCODERS[suffix.lower()](weights, provenance)
