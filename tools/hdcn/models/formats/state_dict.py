"""Converting weights to and from a PyTorch state dict, which may use another project's layer names."""

import re
from collections.abc import Mapping

import numpy as np

from hdcn.models.architecture import HDCN, PHOTO
from hdcn.models.weights import Layer, UnsupportedNetworkError, Weights, infer_architecture
from hdcn.utils.arrays import Array

_NUMBER = re.compile(r"\d{1,18}")
_INPUT_CHANNEL_COUNTS = (HDCN.channels, PHOTO.channels)
_OUTPUT_CHANNEL_COUNTS = (HDCN.layers[-1].out_channels, PHOTO.layers[-1].out_channels)


def to_state_dict(weights: Weights) -> dict[str, Array]:
    """Return contiguous float32 arrays with the keys conv1.weight, conv1.bias and so on."""
    state_dict = {}
    for layer, (weight, bias) in zip(infer_architecture(weights).layers, weights, strict=True):
        state_dict[f"{layer.name}.weight"] = np.ascontiguousarray(weight, np.float32)
        state_dict[f"{layer.name}.bias"] = np.ascontiguousarray(bias, np.float32)
    return state_dict


def from_state_dict(arrays: Mapping[str, Array], *, ordered: bool) -> Weights:
    """Return the layers in the order of execution. A missing bias is zero.

    `ordered` is whether `arrays` has the order in which the layers were defined.

    Raises:
        UnsupportedNetworkError: An array belongs to no convolution, or the order of the layers is ambiguous.
    """
    layers = {}
    unused = dict(arrays)
    for key, weight in arrays.items():
        if key.endswith(".weight") and weight.ndim == 4:
            name = key.removesuffix(".weight")
            bias = unused.pop(f"{name}.bias", np.zeros(len(weight), np.float32))
            layers[name] = Layer(unused.pop(key), bias)
    if unused:
        key = next(iter(unused))
        raise UnsupportedNetworkError(f"{key!r} does not belong to a convolution", key)
    return [layers[name] for name in _sort_layer_names(layers, ordered)]


def _sort_layer_names(layers: Mapping[str, Layer], ordered: bool) -> list[str]:
    """Layers are often defined out of order, so the numbers in their names and their channel counts take precedence."""
    names = list(layers)
    if _differ_only_in_numbers(names):
        return sorted(names, key=_parse_numbers)
    first_names = [name for name in names if layers[name].weight.shape[1] in _INPUT_CHANNEL_COUNTS]
    last_names = [name for name in names if len(layers[name].weight) in _OUTPUT_CHANNEL_COUNTS]
    if len(first_names) != 1 or len(last_names) != 1 or first_names == last_names:
        reason = "it needs one layer with 1 input channel and one with 1 output channel (3 and 12 for an RGB network)"
        raise UnsupportedNetworkError(reason)
    hidden_names = [name for name in names if name not in first_names + last_names]
    if _differ_only_in_numbers(hidden_names):
        hidden_names.sort(key=_parse_numbers)
    elif not ordered:
        raise UnsupportedNetworkError("the names do not show the order of the layers: use conv1, conv2 and so on")
    return first_names + hidden_names + last_names


def _differ_only_in_numbers(names: list[str]) -> bool:
    return len({_NUMBER.sub("0", name) for name in names}) <= 1


def _parse_numbers(name: str) -> list[int]:
    return [int(digits) for digits in _NUMBER.findall(name)]
