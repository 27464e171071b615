"""Checking that the layers of a caffemodel compute exactly what `Architecture` describes.

A caffemodel that hdcn writes has only names and blobs. One that Caffe writes also records every layer's type, options
and connections, including those of the data layers and the loss.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from hdcn.models.architecture import Architecture
from hdcn.models.weights import UnsupportedNetworkError

FIXED_LAYER_NAMES = ("bicubic", "shuffle")  # the photo network's layers with constant weights

_IDENTITY_TYPES = ("Split", "Dropout")  # at test time
_BATCHING_TYPES = ("Concat", "Slice")
_ELTWISE_SUM = 1
_V1_TYPES = {
    3: "Concat",
    4: "Convolution",
    6: "Dropout",
    7: "EuclideanLoss",
    14: "InnerProduct",
    15: "LRN",
    17: "Pooling",
    18: "ReLU",
    19: "Sigmoid",
    22: "Split",
    23: "TanH",
    25: "Eltwise",
    26: "Power",
    33: "Slice",
    35: "AbsVal",
    36: "Silence",
    39: "Deconvolution",
}


@dataclass(eq=False)
class CaffeLayer:
    """A node of the net's graph."""

    name: str
    type: str
    message: Any  # a LayerParameter or a V1LayerParameter
    inputs: list["_Blob"] = field(default_factory=list, repr=False)

    @property
    def is_learned(self) -> bool:
        """Whether the layer has trained parameters."""
        return bool(self.message.blobs) and self.name not in FIXED_LAYER_NAMES

    def make_error(self, reason: str) -> UnsupportedNetworkError:
        """Return an error that names this layer. `reason` continues the sentence."""
        return UnsupportedNetworkError(f"layer {self.name!r} {reason}", self.name)


@dataclass(eq=False)
class _Blob:
    producer: CaffeLayer | None  # None for an input of the net
    sources: frozenset[bytes]  # the names of the data and loss blobs that it depends on


def list_layers(net: Any) -> list[CaffeLayer]:
    """Return the layers of a NetParameter in the current or the V1 format. Raises UnsupportedNetworkError for V0."""
    if any(message.HasField("layer") for message in net.layers):
        raise UnsupportedNetworkError("it has Caffe's V0 format: convert it with upgrade_net_proto_binary")
    typed_messages = [(_V1_TYPES.get(message.type, f"V1 type {message.type}"), message) for message in net.layers]
    typed_messages += [(message.type.decode(errors="replace"), message) for message in net.layer]
    return [
        CaffeLayer(message.name.decode(errors="replace"), layer_type, message) for layer_type, message in typed_messages
    ]


def check_graph(layers: list[CaffeLayer], architecture: Architecture) -> float:
    """Return the coefficient of the residual in the final sum.

    Raises:
        UnsupportedNetworkError: `layers` differ from `architecture` in anything else.
    """
    convolutions = [layer for layer in layers if layer.is_learned]
    has_connections = any(layer.message.bottom for layer in layers)
    for layer, expected in zip(convolutions, architecture.layers, strict=True):
        if has_connections or layer.message.HasField("convolution_param"):
            _check_convolution_options(layer, pad=expected.pad, stride=1)
    if not has_connections:
        for layer in layers:
            if not layer.message.blobs and layer.type != "Input":
                raise layer.make_error(f"has type {layer.type!r} and no bottom")
        return 1.0

    _connect_layers(layers)
    if len(convolutions[0].inputs) != 1:
        raise convolutions[0].make_error("does not have exactly one bottom")
    [network_input] = convolutions[0].inputs
    input_layers = _check_input_layers(network_input)
    remaining = [layer for layer in layers if layer not in input_layers and _is_inference_layer(layer, network_input)]

    residual_layer = _check_convolution_stack(convolutions, remaining)
    if architecture.upscale_factor == 1:
        sum_layer = _take_consumer(remaining, residual_layer, "Eltwise")
        skip_blob = network_input
    else:
        sum_layer, skip_blob = _check_subpixel_layers(remaining, residual_layer, network_input, architecture)
    residual_scale = _get_residual_scale(sum_layer, residual_layer, skip_blob)
    if remaining:
        raise remaining[0].make_error(f"has type {remaining[0].type!r}, and is not part of that network")
    return residual_scale


def _connect_layers(layers: list[CaffeLayer]) -> None:
    """Set the `inputs` of each layer. In-place layers are resolved, and identity layers are bypassed."""
    blobs: dict[bytes, _Blob] = {}
    for layer in layers:
        layer.inputs = [blobs.setdefault(name, _Blob(None, frozenset([name]))) for name in layer.message.bottom]
        sources = frozenset[bytes]().union(*(blob.sources for blob in layer.inputs))
        for name in layer.message.top:
            if layer.type in _IDENTITY_TYPES and layer.inputs:
                blobs[name] = layer.inputs[0]
            else:
                is_source = not layer.inputs or layer.type.endswith("Loss")
                blobs[name] = _Blob(layer, frozenset([name]) if is_source else sources)


def _check_input_layers(network_input: _Blob) -> set[CaffeLayer]:
    """Return the layers that produce `network_input`. They may only read data, batch it, and convert its unit."""
    input_layers = set()
    pending = [network_input]
    while pending:
        layer = pending.pop().producer
        if layer is None or layer in input_layers:
            continue
        input_layers.add(layer)
        pending += layer.inputs
        transformation = layer.message.transform_param
        if transformation.mean_file or any(transformation.mean_value):
            raise layer.make_error("subtracts a mean from the input")
        power = layer.message.power_param
        exponent = power.power if power.HasField("power") else 1
        is_unit_conversion = layer.type == "Power" and exponent == 1 and power.shift == 0 and 0 <= power.scale <= 1
        if layer.inputs and layer.type not in _BATCHING_TYPES and not is_unit_conversion:
            raise layer.make_error(f"has type {layer.type!r}, and changes the input")
    return input_layers


def _is_inference_layer(layer: CaffeLayer, network_input: _Blob) -> bool:
    """Return whether `layer` computes something from the network's input alone, unlike the layers of a loss."""
    if layer.type in (*_IDENTITY_TYPES, "Silence") or layer.type.endswith("Loss") or not layer.inputs:
        return False
    return all(blob.sources <= network_input.sources for blob in layer.inputs)


def _check_convolution_stack(convolutions: list[CaffeLayer], remaining: list[CaffeLayer]) -> CaffeLayer:
    """Remove the alternating convolutions and ReLUs from `remaining`, and return the last convolution."""
    previous = convolutions[0]
    if previous not in remaining:
        raise previous.make_error("is not a convolution of the input")
    remaining.remove(previous)
    for convolution in convolutions[1:]:
        relu = _take_consumer(remaining, previous, "ReLU")
        if relu.message.relu_param.negative_slope:
            raise relu.make_error(f"has negative_slope {relu.message.relu_param.negative_slope:g}")
        previous = _take_consumer(remaining, relu, "Convolution")
        if previous is not convolution or len(convolution.inputs) != 1:
            raise convolution.make_error(f"does not have {relu.name!r} as its only bottom")
    return previous


def _check_subpixel_layers(
    remaining: list[CaffeLayer], residual_layer: CaffeLayer, network_input: _Blob, architecture: Architecture
) -> tuple[CaffeLayer, _Blob]:
    """Remove the photo network's bicubic, sum and shuffle from `remaining`. Return the sum and its bicubic bottom."""
    sum_layer = _take_consumer(remaining, residual_layer, "Eltwise")
    shuffle = _take_consumer(remaining, sum_layer, "Deconvolution")
    _check_convolution_options(shuffle, pad=0, stride=architecture.upscale_factor)
    for blob in sum_layer.inputs:
        bicubic = blob.producer
        if bicubic and bicubic.name == "bicubic" and bicubic.inputs == [network_input] and bicubic in remaining:
            _check_convolution_options(bicubic, pad=0, stride=1)
            remaining.remove(bicubic)
            return sum_layer, blob
    raise sum_layer.make_error("does not add the bicubic upscale of the input")


def _take_consumer(remaining: list[CaffeLayer], producer: CaffeLayer, expected_type: str) -> CaffeLayer:
    """Remove and return the first layer that reads the output of `producer`, which must have `expected_type`."""
    for layer in remaining:
        if any(blob.producer is producer for blob in layer.inputs):
            if layer.type != expected_type:
                raise layer.make_error(f"has type {layer.type!r} instead of {expected_type!r}")
            remaining.remove(layer)
            return layer
    raise producer.make_error(f"is not followed by a layer of type {expected_type!r}")


def _get_residual_scale(sum_layer: CaffeLayer, residual_layer: CaffeLayer, skip_blob: _Blob) -> float:
    options = sum_layer.message.eltwise_param
    if options.HasField("operation") and options.operation != _ELTWISE_SUM:
        raise sum_layer.make_error("has an operation other than SUM")
    if len(sum_layer.inputs) != 2 or skip_blob not in sum_layer.inputs:
        raise sum_layer.make_error(f"is not the sum of {residual_layer.name!r} and the network's input")
    coefficients = list(options.coeff) or [1.0, 1.0]
    skip_index = sum_layer.inputs.index(skip_blob)
    if len(coefficients) != 2 or coefficients[skip_index] != 1 or not all(map(math.isfinite, coefficients)):
        raise sum_layer.make_error(f"has coeff {coefficients}, but the skip connection must have coeff 1")
    return coefficients[1 - skip_index]


def _check_convolution_options(layer: CaffeLayer, pad: int, stride: int) -> None:
    options = layer.message.convolution_param
    has_pad_pair = options.HasField("pad_h") or options.HasField("pad_w")
    has_stride_pair = options.HasField("stride_h") or options.HasField("stride_w")
    actual_and_expected = {
        "axis": ([options.axis] if options.HasField("axis") else [], 1),
        "group": ([options.group] if options.HasField("group") else [], 1),
        "dilation": (options.dilation, 1),
        "stride": ([options.stride_h, options.stride_w] if has_stride_pair else options.stride or [1], stride),
        "pad": ([options.pad_h, options.pad_w] if has_pad_pair else options.pad or [0], pad),
    }
    for option, (values, expected) in actual_and_expected.items():
        if any(value != expected for value in values):
            raise layer.make_error(f"has {option} {', '.join(map(str, values))} instead of {expected}")
