"""A Y-channel network on a GPU in bf16, with the bias, the ReLU and their gradients fused into the convolutions.

The forward pass is cuDNN's fused operation. The input gradient is a Triton kernel, which also applies the previous
ReLU's mask and sums the previous layer's bias gradient. All tensors are channels-last.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from hdcn.models.architecture import Architecture

_BLOCK_PIXELS = 128


def compute_fused_residual(architecture: Architecture, parameters: Sequence[Tensor], inputs: Tensor) -> Tensor:
    """Return `compute_residual`'s result up to rounding, for one channel and one width that is a power of two."""
    x = _apply_first_layer(inputs, *parameters[:2]).to(parameters[2].dtype)
    x = _HiddenLayers.apply(x, *parameters[2:-2])
    return _apply_last_layer(x, *parameters[-2:]).float()


def _apply_first_layer(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A sum of nine shifted products, which Inductor makes one kernel. cuDNN is slow on one input channel."""
    height, width = inputs.shape[2:]
    padded = functional.pad(inputs[:, 0], (1, 1, 1, 1))[..., None]
    total = bias
    for tap in range(9):
        row, column = divmod(tap, 3)
        total = total + padded[:, row : row + height, column : column + width] * weight[:, 0, row, column]
    return total.relu().permute(0, 3, 1, 2)


def _apply_last_layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """One matrix product for all nine taps, padded to 16, and a shifted sum. cuDNN is slow on one output channel."""
    height, width = x.shape[2:]
    taps = x.permute(0, 2, 3, 1) @ functional.pad(weight[0].flatten(1), (0, 7))
    padded = functional.pad(taps.float(), (0, 0, 1, 1, 1, 1))
    total = bias
    for tap in range(9):
        row, column = divmod(tap, 3)
        total = total + padded[:, row : row + height, column : column + width, tap]
    return total[:, None]


class _HiddenLayers(torch.autograd.Function):
    """3x3 convolutions with a padding of 1 and a ReLU each, on an input that is itself a ReLU's output."""

    @staticmethod
    def forward(context: Any, x: Tensor, *parameters: Tensor) -> Tensor:
        saved = []
        for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
            saved += [x, weight]
            x = _convolve_with_relu(x, weight, bias)
        context.save_for_backward(*saved, x)
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        *saved, output = context.saved_tensors
        gradient = (gradient * (output > 0)).contiguous(memory_format=torch.channels_last)
        last_bias_gradient = gradient.sum((0, 2, 3))
        weight_gradients: list[Tensor] = []
        partial_sums: list[Tensor] = []
        for x, weight in zip(saved[-2::-2], saved[::-2], strict=True):
            weight_gradients.insert(0, _compute_weight_gradient(gradient, weight, x))
            gradient, partial_sum = _compute_input_gradient(gradient, weight, x)
            partial_sums.insert(0, partial_sum)
        bias_gradients = [*torch.stack(partial_sums).sum(1).to(gradient.dtype).unbind()[1:], last_bias_gradient]
        return gradient, *[each for pair in zip(weight_gradients, bias_gradients, strict=True) for each in pair]


@torch.library.custom_op("hdcn::convolve_with_relu", mutates_args=())
def _convolve_with_relu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.cudnn_convolution_relu(x, weight, bias, (1, 1), (1, 1), (1, 1), 1)


@_convolve_with_relu.register_fake
def _allocate_output(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.empty_like(x)


def _compute_weight_gradient(gradient: Tensor, weight: Tensor, x: Tensor) -> Tensor:
    return torch.ops.aten.convolution_backward(
        gradient,
        x,
        weight,
        bias_sizes=None,
        stride=[1, 1],
        padding=[1, 1],
        dilation=[1, 1],
        transposed=False,
        output_padding=[0, 0],
        groups=1,
        output_mask=[False, True, False],
    )[1]


def _allocate_gradients(gradient: Tensor, weight: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    batch_size, channels, height, width = x.shape
    block_count = triton.cdiv(batch_size * height * width, _BLOCK_PIXELS)
    return torch.empty_like(x), x.new_empty((block_count, channels), dtype=torch.float32)


@torch.library.custom_op("hdcn::compute_input_gradient", mutates_args=())
def _compute_input_gradient(gradient: Tensor, weight: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradient before the ReLU that produced `x`, and its sum over each block of pixels."""
    gradient, weight, x = (each.contiguous(memory_format=torch.channels_last) for each in (gradient, weight, x))
    result, partial_sums = _allocate_gradients(gradient, weight, x)
    batch_size, channels, height, width = x.shape
    _input_gradient_kernel[(len(partial_sums),)](
        gradient, weight, x, result, partial_sums, batch_size * height * width, height, width, channels, _BLOCK_PIXELS
    )
    return result, partial_sums


_compute_input_gradient.register_fake(_allocate_gradients)


@triton.autotune(  # type: ignore[untyped-decorator]
    [triton.Config({}, num_warps=warps, num_stages=stages) for warps in (4, 8) for stages in (2, 3)],
    key=["pixel_count"],
)
@triton.jit  # type: ignore[untyped-decorator]
def _input_gradient_kernel(  # type: ignore[no-untyped-def]
    gradient,
    weight,
    x,
    result,
    partial_sums,
    pixel_count: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    channel_count: tl.constexpr,
    block_pixels: tl.constexpr,
):
    """An implicit matrix product over the nine taps, for one block of consecutive pixels."""
    block = tl.program_id(0)
    pixels = block * block_pixels + tl.arange(0, block_pixels)
    channels = tl.arange(0, channel_count)
    rows = pixels // width % height
    columns = pixels % width
    exists = pixels < pixel_count
    offsets = pixels[:, None] * channel_count + channels[None, :]
    weight_offsets = channels[:, None] * (9 * channel_count) + channels[None, :]

    total = tl.zeros((block_pixels, channel_count), tl.float32)
    for tap in range(9):
        row_shift = 1 - tap // 3
        column_shift = 1 - tap % 3
        is_inside = exists & (rows + row_shift >= 0) & (rows + row_shift < height)
        is_inside = is_inside & (columns + column_shift >= 0) & (columns + column_shift < width)
        shift = (row_shift * width + column_shift) * channel_count
        shifted = tl.load(gradient + offsets + shift, mask=is_inside[:, None], other=0.0)
        total = tl.dot(shifted, tl.load(weight + weight_offsets + tap * channel_count), total)

    is_active = tl.load(x + offsets, mask=exists[:, None], other=0.0) > 0
    total = tl.where(is_active, total, 0.0)
    tl.store(result + offsets, total.to(result.dtype.element_ty), mask=exists[:, None])
    tl.store(partial_sums + block * channel_count + channels, tl.sum(total, axis=0))
