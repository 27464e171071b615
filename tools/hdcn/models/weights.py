"""A network's parameters, and the architecture that their shapes imply."""

from dataclasses import replace
from typing import NamedTuple

from hdcn.models.architecture import HDCN, PHOTO, Architecture
from hdcn.utils.arrays import Array


class Layer(NamedTuple):
    """The float32 parameters of one convolution."""

    weight: Array  # out_channels x in_channels x 3 x 3
    bias: Array  # out_channels


Weights = list[Layer]


class UnsupportedNetworkError(ValueError):
    """Weights describe no `Architecture`. `name` is the layer or tensor at fault, if there is one."""

    def __init__(self, reason: str, name: str | None = None) -> None:
        super().__init__(reason)
        self.name = name


def to_blobs(weights: Weights) -> list[Array]:
    """Return the parameters in Caffe's order: each layer's weight, then its bias."""
    return [blob for layer in weights for blob in layer]


def from_blobs(blobs: list[Array]) -> Weights:
    """The inverse of `to_blobs`."""
    return [Layer(weight, bias) for weight, bias in zip(blobs[::2], blobs[1::2], strict=True)]


def infer_architecture(weights: Weights) -> Architecture:
    """Return the architecture that `weights` belong to. Raises UnsupportedNetworkError if there is none."""
    if len(weights) < 2:
        raise UnsupportedNetworkError(f"it has {len(weights)} layers with weights, and needs at least 2")
    base = PHOTO if weights[0].weight.shape[1:2] == (PHOTO.channels,) else HDCN
    architecture = replace(base, hidden=tuple(len(layer.weight) for layer in weights[:-1]))
    actual_count = len(weights[-1].weight)
    expected_count = architecture.layers[-1].out_channels
    if actual_count != expected_count:
        reason = f"its last layer has {actual_count} output channels instead of {expected_count}: it may be truncated"
        raise UnsupportedNetworkError(reason, architecture.layers[-1].name)
    for layer, (weight, bias) in zip(architecture.layers, weights, strict=True):
        if weight.shape[1:] != (layer.in_channels, 3, 3) or not weight.size:
            reason = f"{layer.name} has a weight of shape {weight.shape} for {layer.in_channels} input channels"
            raise UnsupportedNetworkError(reason, layer.name)
        if bias.shape != (layer.out_channels,):
            reason = f"{layer.name} has a bias of shape {bias.shape} for {layer.out_channels} output channels"
            raise UnsupportedNetworkError(reason, layer.name)
    return architecture
