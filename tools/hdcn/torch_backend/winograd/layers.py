"""A architecture's forward pass through the Winograd kernels, as a differentiable PyTorch function."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hdcn.models.architecture import Architecture
from hdcn.torch_backend.winograd.gradients import compute_gradients
from hdcn.torch_backend.winograd.kernels import convolve, get_padded_length, transform_weight, zero_outside
from hdcn.torch_backend.winograd.simd import LANES
from hdcn.utils.arrays import Array


def compute_winograd_residual(architecture: Architecture, parameters: Sequence[Tensor], inputs: Tensor) -> Tensor:
    """Return `compute_residual`'s result up to rounding, in fp32. PyTorch computes the first and the last layer."""
    first, *_, last = architecture.layers
    x = inputs.contiguous(memory_format=torch.channels_last)
    x = functional.conv2d(x, parameters[0], parameters[1], padding=first.pad)
    x = _apply_hidden_layers(x, parameters[2:-2])
    return functional.conv2d(x, parameters[-2], parameters[-1], padding=last.pad)


def _apply_hidden_layers(x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Convert between PyTorch's memory layouts and the kernels'."""
    channels, height, width = x.shape[1:]
    right, below = (get_padded_length(length) - 1 - length for length in (width, height))
    x = _pad_with_zeros(x.permute(0, 2, 3, 1), 0, -channels % LANES, 1, right, 1, below)
    kernel_parameters = []
    for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
        channels, inputs = weight.shape[:2]
        kernel_parameters.append(_pad_with_zeros(weight.permute(2, 3, 1, 0), 0, -channels % LANES, 0, -inputs % LANES))
        kernel_parameters.append(_pad_with_zeros(bias, 0, -channels % LANES))
    x = _HiddenLayers.apply(height, width, x, *kernel_parameters)
    return x[:, 1 : 1 + height, 1 : 1 + width, :channels].permute(0, 3, 1, 2)


def _pad_with_zeros(tensor: Tensor, *padding: int) -> Tensor:
    return (functional.pad(tensor, padding) if any(padding) else tensor).contiguous()


class _HiddenLayers(torch.autograd.Function):
    """A ReLU, and then 3x3 layers with a padding of 1 and a ReLU each."""

    @staticmethod
    def forward(context: Any, height: int, width: int, x: Tensor, *parameters: Tensor) -> Tensor:
        x = x.relu()
        saved = []
        for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
            saved += [x, weight]
            inputs = x.numpy()
            x = torch.empty(*x.shape[:-1], len(bias))
            outputs = x.numpy()
            convolve(inputs, transform_weight(weight.numpy()), bias.numpy(), outputs, True)
            zero_outside(outputs, 1, 1 + height, 1, 1 + width)
        context.save_for_backward(*saved, x)
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *saved, outputs = context.saved_tensors
        gradient = torch.ops.aten.threshold_backward(gradient, outputs, 0).contiguous()  # through the last ReLU
        parameter_gradients: list[Array] = []
        while saved:
            weight = saved.pop()
            inputs = saved.pop()
            output_gradient = gradient
            gradient = torch.empty_like(inputs)
            parameter_gradients[:0] = compute_gradients(
                inputs.numpy(), weight.numpy(), output_gradient.numpy(), gradient.numpy()
            )
        return None, None, gradient, *map(torch.from_numpy, parameter_gradients)
