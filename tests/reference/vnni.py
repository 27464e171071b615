"""The int8 arithmetic of VNNI and of Arm's dot product, on any CPU.

Those instructions sum products of 8-bit values exactly. So does ONNX Runtime on plain AVX2 if the weights are unsigned,
with a zero point of 128; only signed weights take the path that saturates.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np

from hdcn.inference.engines import int8
from hdcn.models.formats.onnx_graph import Graph


@contextmanager
def simulate_vnni() -> Iterator[None]:
    """Make the int8 engines that start within the block use 8-bit weights and exact sums."""
    add_node = Graph.add_node

    def add_unsigned_node(graph: Graph, operator: str, *inputs: Any, **attributes: Any) -> str:
        return add_node(graph, operator, *map(_convert_to_unsigned, inputs), **attributes)

    # The engine's own saturation test then finds no overflow, and selects 8-bit weights.
    int8._has_saturating_products.cache_clear()
    try:
        with mock.patch.object(Graph, "add_node", add_unsigned_node):
            if int8._has_saturating_products():
                raise RuntimeError("unsigned weights saturate on this CPU, so it cannot simulate VNNI")
            yield
    finally:
        int8._has_saturating_products.cache_clear()


def _convert_to_unsigned(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == np.int8:
        return (value.astype(np.int16) + 128).astype(np.uint8)
    return value
