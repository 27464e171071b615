"""The names of the engines and precisions. Importing this module loads no engine."""

from typing import Literal, get_args

from hdcn.errors import ArgumentError
from hdcn.utils.arguments import check_choice

Engine = Literal["auto", "ncnn", "numba", "onnxruntime", "torch", "caffe"]
Precision = Literal["auto", "fp32", "int8"]

ENGINES = get_args(Engine)
PRECISIONS = get_args(Precision)


def check_engine_options(engine: str, precision: str) -> None:
    """Raise ArgumentError unless `engine` is in ENGINES and supports `precision`."""
    check_choice("engine", engine, ENGINES)
    check_choice("precision", precision, PRECISIONS)
    if precision == "int8" and engine not in ("auto", "onnxruntime"):
        message = f"precision=int8 needs engine=onnxruntime, not engine={engine}"
        raise ArgumentError(message, "engine", "precision", parameter="precision", value=precision)
