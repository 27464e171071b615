"""A network as float32 ONNX graphs, whose input is batch x channels x height x width."""

import numpy as np

from hdcn.models.formats.onnx_graph import Graph, Shape, make_nchw_shape
from hdcn.models.provenance import Provenance
from hdcn.models.weights import Weights, infer_architecture


def encode_onnx(weights: Weights, provenance: Provenance) -> bytes:
    """Return the complete network, whose `output` is the SR image. An RGB network pads its own input."""
    graph = Graph()
    architecture = infer_architecture(weights)
    input_shape: Shape = ["batch", architecture.channels, "height", "width"]
    if architecture.upscale_factor == 1:
        graph.add_node("Add", "input", _add_convolutions(graph, "input", weights)[-1], name="output")
        doc = f"Recipe: {provenance}. The input is the Y channel in [0, 1], already upscaled by 2 with bicubic."
        return graph.encode(input_shape, {"output": input_shape}, doc=doc)

    pads = np.array([0, 0, architecture.input_padding, architecture.input_padding] * 2, np.int64)
    padded = graph.add_node("Pad", "input", pads, mode="edge")
    residual = _add_convolutions(graph, padded, weights)[-1]
    subpixels = graph.add_node("Add", residual, graph.add_node("Conv", padded, architecture.make_bicubic_kernel()))
    graph.add_node("DepthToSpace", subpixels, name="output", blocksize=architecture.upscale_factor, mode="CRD")
    doc = f"Recipe: {provenance}. The input is the low-resolution RGB image in [0, 1]; the output is twice its size."
    return graph.encode(input_shape, {"output": make_nchw_shape(architecture.channels)}, doc=doc)


def build_residual_model(weights: Weights) -> bytes:
    """Return a model whose output is that of the last convolution."""
    graph = Graph()
    residual = _add_convolutions(graph, "input", weights)[-1]
    return graph.encode(make_nchw_shape(None), {residual: make_nchw_shape(None)})


def build_activations_model(weights: Weights) -> bytes:
    """Return a model with one output for each layer, after its ReLU."""
    graph = Graph()
    activations = _add_convolutions(graph, "input", weights)
    return graph.encode(make_nchw_shape(None), dict.fromkeys(activations, make_nchw_shape(None)))


def _add_convolutions(graph: Graph, input_name: str, weights: Weights) -> list[str]:
    """Add the convolutions and ReLUs, and return the name of each layer's output."""
    output_names = []
    features = input_name
    for layer, blobs in zip(infer_architecture(weights).layers, weights, strict=True):
        features = graph.add_node("Conv", features, *blobs, name=layer.name, kernel_shape=[3, 3], pads=[layer.pad] * 4)
        if layer.relu:
            features = graph.add_node("Relu", features)
        output_names.append(features)
    return output_names
