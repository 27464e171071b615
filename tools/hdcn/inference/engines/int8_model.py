"""A network as an ONNX graph in which every convolution but the first is quantized to int8.

`ranges` holds the maximum of each ReLU channel. It is folded into the weights on both sides of the channel, so
activations span 0 to 255, and saturation at 0 is the ReLU. `seven_bits` is for CPUs without VNNI.
"""

from collections.abc import Sequence

import numpy as np

from hdcn.models.architecture import SCALE
from hdcn.models.formats.onnx_graph import DATA_TYPES, Graph, Shape, make_nchw_shape
from hdcn.models.weights import Layer, Weights, infer_architecture
from hdcn.utils.arrays import Array

_UNIT_SCALE = np.float32(1)
_UNSIGNED_ZERO_POINT = np.uint8(0)
_SIGNED_ZERO_POINT = np.uint8(128)
_RESIDUAL_STEP = 1 / 160  # so that 8 bits span residuals from -0.8 to 0.8
_LANE_COUNT = 16  # the kernels compute this many channels at once


def build_luma_model(weights: Weights, ranges: Sequence[Array], *, seven_bits: bool) -> bytes:
    """Return a Y-channel network's graph, from the float32 input to the residual, both NCHW."""
    graph = Graph()
    residual = _add_residual(graph, "input", weights, ranges, seven_bits)
    return graph.encode(make_nchw_shape(1), {residual: make_nchw_shape(1)})


def build_rgb_model(weights: Weights, ranges: Sequence[Array], *, seven_bits: bool) -> bytes:
    """Return an RGB network's graph, from the padded uint8 LR image to the uint8 SR image, both NHWC."""
    graph = Graph()
    architecture = infer_architecture(weights)
    gray_level = np.float32(1 / 255)
    lr_image = graph.add_node("Transpose", "input", perm=[0, 3, 1, 2])
    # Not DequantizeLinear, after which ONNX Runtime would quantize the first layer too.
    lr_image = graph.add_node("Cast", lr_image, to=DATA_TYPES["float32"])
    lr_image = graph.add_node("Mul", lr_image, gray_level)
    bicubic = graph.add_node("Conv", lr_image, architecture.make_bicubic_kernel())
    subpixels = graph.add_node("Add", bicubic, _add_residual(graph, lr_image, weights, ranges, seven_bits))
    subpixels = graph.add_node("QuantizeLinear", subpixels, gray_level, _UNSIGNED_ZERO_POINT)
    sr_image = graph.add_node("DepthToSpace", subpixels, blocksize=SCALE, mode="CRD")
    sr_image = graph.add_node("Transpose", sr_image, perm=[0, 2, 3, 1])
    shape: Shape = ["batch", None, None, architecture.channels]
    return graph.encode(shape, {sr_image: shape}, np.uint8)


def build_saturation_test_model() -> tuple[bytes, int]:
    """Return a convolution with maximal weights, and its output for 16 x 3 x 3 inputs of 255 if nothing overflows."""
    graph = Graph()
    weight = np.full((16, 16, 3, 3), 127, np.int8)
    expected = 200
    scales = np.full(16, expected / (255 * weight[0].sum()), np.float32)
    output = _add_quantized_convolution(graph, "input", weight, scales, np.zeros(16, np.int32), _UNSIGNED_ZERO_POINT, 0)
    return graph.encode(make_nchw_shape(16), {output: make_nchw_shape(16)}, np.uint8), expected


def _add_residual(graph: Graph, input_name: str, weights: Weights, ranges: Sequence[Array], seven_bits: bool) -> str:
    """An 8-bit residual is too coarse, so copies of the last layer round at staggered offsets, and are averaged."""
    *hidden_layers, (weight, bias) = weights
    copy_count = -(-_LANE_COUNT // len(bias))
    offsets = ((np.arange(copy_count) + 0.5) / copy_count - 0.5) * _RESIDUAL_STEP
    last_layer = Layer(weight.repeat(copy_count, axis=0), np.add.outer(bias, offsets).ravel())
    pads = [layer.pad for layer in infer_architecture(weights).layers]
    copies = _add_convolutions(graph, input_name, [*hidden_layers, last_layer], pads, ranges, seven_bits)
    copies = graph.add_node("Cast", copies, to=DATA_TYPES["float32"])
    mean_weight = np.eye(len(bias), dtype=np.float32).repeat(copy_count, axis=1) * (_RESIDUAL_STEP / copy_count)
    mean_bias = -_SIGNED_ZERO_POINT.item() * mean_weight.sum(axis=1)
    return graph.add_node("Conv", copies, mean_weight[..., None, None], mean_bias)


def _add_convolutions(
    graph: Graph, input_name: str, weights: Weights, pads: list[int], ranges: Sequence[Array], seven_bits: bool
) -> str:
    """Add all layers, from the float input to the last layer's uint8 output, whose zero point is 128."""
    steps = [*(maxima / 255 for maxima in ranges), np.full(len(weights[-1].bias), _RESIDUAL_STEP)]
    max_weight = 63 if seven_bits else 126
    features = input_name
    for index, (layer, pad) in enumerate(zip(weights, pads, strict=True)):
        weight = layer.weight / steps[index][:, None, None, None]
        bias = layer.bias / steps[index]
        if index == 0:  # its responses are small differences of large weights, which int8 cannot represent
            parameters = (weight.astype(np.float32), bias.astype(np.float32))
            features = graph.add_node("Conv", features, *parameters, pads=[pad] * 4)
            features = graph.add_node("QuantizeLinear", features, _UNIT_SCALE, _UNSIGNED_ZERO_POINT)
            continue
        weight = weight * steps[index - 1][:, None, None]
        scales = np.maximum(np.abs(weight).max(axis=(1, 2, 3)) / max_weight, 1e-6).astype(np.float32)
        int8_weight = _round_weight(weight / scales[:, None, None, None])
        int32_bias = np.rint(bias / scales).clip(-(2**30), 2**30).astype(np.int32)
        zero_point = _SIGNED_ZERO_POINT if index == len(weights) - 1 else _UNSIGNED_ZERO_POINT
        features = _add_quantized_convolution(graph, features, int8_weight, scales, int32_bias, zero_point, pad)
    return features


def _add_quantized_convolution(
    graph: Graph, input_name: str, weight: Array, scales: Array, bias: Array, output_zero_point: np.uint8, pad: int
) -> str:
    quantized_input = (input_name, _UNIT_SCALE, _UNSIGNED_ZERO_POINT)
    quantized_weight = (weight, scales, np.zeros(len(weight), np.int8))
    output_quantization = (_UNIT_SCALE, output_zero_point)
    return graph.add_node(
        "QLinearConv", *quantized_input, *quantized_weight, *output_quantization, bias, pads=[pad] * 4
    )


def _round_weight(weight: Array) -> Array:
    """Round to int8 with error diffusion between adjacent taps. Activations are smooth, so the errors mostly cancel."""
    serpentine_order = [0, 1, 2, 5, 4, 3, 6, 7, 8]  # this permutation is its own inverse
    cumulative_sums = np.rint(weight.reshape(-1, 9)[:, serpentine_order].cumsum(axis=1))
    return np.diff(cumulative_sums, prepend=0)[:, serpentine_order].astype(np.int8).reshape(weight.shape)
