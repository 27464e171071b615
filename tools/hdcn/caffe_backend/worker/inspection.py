"""Describes a user's net and caffemodel with Caffe's own protobuf schema."""

from pathlib import Path
from typing import Any

_SAVED_NET = "saved.caffemodel"  # in the working directory, which is temporary

# Layer types in which an output pixel depends only on the input pixels at the same position.
_POINTWISE_TYPES = {
    *("Input", "Split", "Eltwise", "Scale", "Bias", "Dropout", "Silence"),
    *("ReLU", "PReLU", "ELU", "Sigmoid", "TanH", "AbsVal", "BNLL", "Power", "Exp", "Log", "Threshold", "Clip", "Swish"),
}


def describe_net(net: Any) -> Any:
    """Return the input shapes, output names, parameter blob shapes and receptive radius of a `caffe.Net`."""
    net.save(_SAVED_NET)  # Caffe has upgraded V1 layers, and dropped those of the TRAIN phase
    layers = _read_net_parameter(_SAVED_NET).layer
    return {
        "inputs": {name: list(net.blobs[name].shape) for name in net.inputs},
        "outputs": list(net.outputs),
        "blob_shapes": {name: [list(blob.shape) for blob in blobs] for name, blobs in net.params.items()},
        "receptive_radius": _compute_receptive_radius(layers),
    }


def read_blob_shapes(caffemodel: str) -> Any:
    """Return the shapes of the parameter blobs of each layer that has any, by name. V1 `layers` are included."""
    net = _read_net_parameter(caffemodel)
    layers = [layer for layer in [*net.layer, *net.layers] if layer.blobs]
    return {layer.name: [_get_shape(blob) for blob in layer.blobs] for layer in layers}


def _read_net_parameter(path: str) -> Any:
    from caffe.proto import caffe_pb2

    return caffe_pb2.NetParameter.FromString(Path(path).read_bytes())


def _get_shape(blob: Any) -> Any:
    return [blob.num, blob.channels, blob.height, blob.width] if blob.HasField("num") else list(blob.shape.dim)


def _compute_receptive_radius(layers: Any) -> Any:
    """Return the sum of the layers' radii along the longest path, or None if a layer has none."""
    radii = {}  # type: Any
    for layer in layers:
        layer_radius = _get_layer_radius(layer)
        if layer_radius is None:
            return None
        radius = layer_radius + max([radii[bottom] for bottom in layer.bottom], default=0)
        radii.update(dict.fromkeys(layer.top, radius))
    return max(radii.values(), default=0)


def _get_layer_radius(layer: Any) -> Any:
    """Return None unless the layer is known to be local and shift-invariant, and to keep the height and width."""
    if layer.type == "Convolution":
        return _get_convolution_radius(layer.convolution_param)
    if layer.type == "BatchNorm":
        options = layer.batch_norm_param
        is_pointwise = options.use_global_stats or not options.HasField("use_global_stats")
    elif layer.type == "Concat":
        is_pointwise = layer.concat_param.axis == layer.concat_param.concat_dim == 1
    elif layer.type == "Slice":
        is_pointwise = layer.slice_param.axis == layer.slice_param.slice_dim == 1
    else:
        is_pointwise = layer.type in _POINTWISE_TYPES
    return 0 if is_pointwise else None


def _get_convolution_radius(options: Any) -> Any:
    def get_pair(values: Any, default: Any) -> Any:
        return (list(values) * 2)[:2] or default

    kernel_sizes = get_pair(options.kernel_size, [options.kernel_h, options.kernel_w])
    paddings = get_pair(options.pad, [options.pad_h, options.pad_w])
    strides = get_pair(options.stride, [options.stride_h or 1, options.stride_w or 1])
    dilations = get_pair(options.dilation, [1, 1])
    extents = [dilation * (size - 1) for size, dilation in zip(kernel_sizes, dilations)]
    keeps_size = strides == [1, 1] and extents == [2 * padding for padding in paddings]
    return max(paddings) if keeps_size and options.axis == 1 else None
