"""The forward pass in PyTorch, shared by training, the torch engine and `hdcn.nn.Net`."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from hdcn.models.architecture import Architecture


def apply_layers(
    architecture: Architecture, convolutions: Sequence[Callable[[Tensor], Tensor]], inputs: Tensor, *, inplace: bool
) -> Tensor:
    """Apply one of `convolutions` for each layer, with the ReLUs between them, and return the residual."""
    features = inputs
    for layer, convolution in zip(architecture.layers, convolutions, strict=True):
        features = convolution(features)
        if layer.relu:
            features = functional.relu(features, inplace=inplace)
    return features


def compute_residual(architecture: Architecture, blobs: Sequence[Tensor], inputs: Tensor) -> Tensor:
    """Return the fp32 residual for fp32 `inputs` of shape batch x channels x height x width.

    `blobs` are the parameters in Caffe's order. Each layer computes in the dtype of its weight.
    """
    convolutions = [
        partial(_convolve, weight=weight, bias=bias, padding=layer.pad)
        for layer, weight, bias in zip(architecture.layers, blobs[::2], blobs[1::2], strict=True)
    ]
    return apply_layers(architecture, convolutions, inputs, inplace=True).float()


def cast_parameters(blobs: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Return channels-last copies of `blobs` in `dtype`. The first layer stays fp32: bf16 is too coarse for pixels."""
    copies = []
    for index, blob in enumerate(blobs):
        memory_format = torch.channels_last if blob.ndim == 4 else torch.contiguous_format
        copies.append(blob.to(torch.float32 if index < 2 else dtype, memory_format=memory_format, copy=True))
    return copies


def _convolve(features: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
    features = features.to(weight.dtype, memory_format=torch.channels_last)
    return functional.conv2d(features, weight, bias, padding=padding)
