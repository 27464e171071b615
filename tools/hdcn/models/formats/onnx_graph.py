"""Writing ONNX graphs without the onnx package, whose import takes longer than upscaling a small image."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hdcn.models.formats.protobuf_schema import build_message_classes

Shape = Sequence[int | str | None]  # each dimension is fixed, named or unknown

# The fields of onnx.proto that we use.
_SCHEMA = {
    "Dimension": "dim_value 1 int64, dim_param 2 string",
    "Shape": "dim* 1 Dimension",
    "TensorType": "elem_type 1 int32, shape 2 Shape",
    "Type": "tensor_type 1 TensorType",
    "ValueInfo": "name 1 string, type 2 Type",
    "Tensor": "dims* 1 int64, data_type 2 int32, name 8 string, raw_data 9 bytes",
    "Attribute": "name 1 string, i 3 int64, s 4 string, ints* 8 int64, type 20 int32",
    "Node": "input* 1 string, output* 2 string, op_type 4 string, attribute* 5 Attribute",
    "Graph": "node* 1 Node, name 2 string, initializer* 5 Tensor, doc_string 10 string, input* 11 ValueInfo,"
    "output* 12 ValueInfo",
    "OperatorSet": "version 2 int64",
    "Model": "ir_version 1 int64, graph 7 Graph, opset_import* 8 OperatorSet",
}
_Model = build_message_classes(_SCHEMA)["Model"]
DATA_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7}
_ATTRIBUTE_TYPES = {int: ("i", 2), str: ("s", 3), list: ("ints", 7)}  # the field name and the AttributeType


def make_nchw_shape(channel_count: int | None) -> Shape:
    """Return the shape batch x `channel_count` x height x width, with any height and width."""
    return ["batch", channel_count, None, None]


class Graph:
    """A builder of an ONNX model with one input, named `input`."""

    def __init__(self) -> None:
        self._model = _Model(ir_version=7, opset_import=[{"version": 13}], graph={"name": "hdcn"})
        self._graph = self._model.graph

    def add_node(self, operator: str, *inputs: Any, name: str = "", **attributes: int | str | list[int]) -> str:
        """Add a node, and return the name of its output. Each input is a tensor name or a NumPy constant."""
        name = name or f"{operator}{len(self._graph.node)}"
        node = self._graph.node.add(op_type=operator, output=[name])
        for index, value in enumerate(inputs):
            if isinstance(value, str):
                node.input.append(value)
                continue
            node.input.append(f"{name}_{index}")
            data_type = DATA_TYPES[value.dtype.name]
            self._graph.initializer.add(
                name=node.input[-1], dims=value.shape, data_type=data_type, raw_data=value.tobytes()
            )
        for attribute_name, value in attributes.items():
            field, attribute_type = _ATTRIBUTE_TYPES[type(value)]
            node.attribute.add(name=attribute_name, type=attribute_type, **{field: value})
        return name

    def encode(
        self, input_shape: Shape, output_shapes: Mapping[str, Shape], dtype: DTypeLike = np.float32, doc: str = ""
    ) -> bytes:
        """Return the serialized model. `dtype` is that of the input and of every output."""

        def describe_type(shape: Shape) -> dict[str, Any]:
            dimensions = [{"dim_param" if isinstance(length, str) else "dim_value": length} for length in shape]
            return {"tensor_type": {"elem_type": DATA_TYPES[np.dtype(dtype).name], "shape": {"dim": dimensions}}}

        self._graph.input.add(name="input", type=describe_type(input_shape))
        for name, shape in output_shapes.items():
            self._graph.output.add(name=name, type=describe_type(shape))
        self._graph.doc_string = doc
        return self._model.SerializeToString()
