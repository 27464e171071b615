"""VDSR's weights for MATLAB, in the layout of the caffe-vdsr repository."""

import warnings
from pathlib import Path

import numpy as np

from hdcn.errors import WeightsError
from hdcn.models.provenance import UNKNOWN_PROVENANCE, Provenance
from hdcn.models.weights import Layer, UnsupportedNetworkError, Weights
from hdcn.utils.arrays import Array

_FIELD_NAMES = ("weight", "bias")


def read_mat(path: Path) -> tuple[Weights, Provenance]:
    """Read `model.weight` and `model.bias`, which have one cell for each layer.

    A weight is rows x columns x in_channels x out_channels.

    Raises:
        WeightsError: The file is corrupt, or lacks those fields.
        UnsupportedNetworkError: `model` has other arrays, or arrays that are not floating-point.
    """
    from scipy.io import loadmat

    try:
        with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
            variables = loadmat(path, variable_names=["model"], mat_dtype=True)
    except Exception as error:  # SciPy raises many types for a corrupt file
        raise WeightsError(f"cannot read {path} as a MATLAB file of version 7 or older: {error}", value=path) from error
    try:
        model = variables["model"]
        cells = [model[name].item().ravel() for name in _FIELD_NAMES]
        weights = [_convert_layer(weight, bias) for weight, bias in zip(*cells, strict=True)]
        extra_names = [name for name in model.dtype.names if name not in _FIELD_NAMES and model[name].item().size > 1]
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        message = f"{path} has no model.weight and model.bias with one numeric cell for each layer"
        raise WeightsError(message, parameter="model", value=path) from error

    if extra_names:
        name = f"model.{extra_names[0]}"
        raise UnsupportedNetworkError(f"{name} does not belong to a convolution", name)
    for layer in weights:
        for field_name, blob in zip(_FIELD_NAMES, layer, strict=True):
            if blob.dtype.kind != "f":
                name = f"model.{field_name}"
                raise UnsupportedNetworkError(f"{name} has dtype {blob.dtype}, which is not floating-point", name)
    return weights, UNKNOWN_PROVENANCE


def _convert_layer(weight: Array, bias: Array) -> Layer:
    shape = (*weight.shape, 1, 1)[:4]  # MATLAB drops trailing dimensions of size 1
    return Layer(weight.reshape(shape).transpose(3, 2, 0, 1), bias.ravel())
