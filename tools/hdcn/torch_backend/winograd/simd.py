"""The innermost loops, written in LLVM's vector instructions: Numba does not vectorize them by itself.

They are called from compiled code, on fp32 matrices whose rows are contiguous, and check no bounds.
After a change here, touch `kernels.py` and `gradients.py`, or Numba keeps its old code.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from hdcn.utils.arrays import Array

# Numba keys its cache by these features, so code from there has the sizes that its callers pad their arrays to.
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[-1].split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8  # floats in one register
ROWS = LANES // 2  # of a product at a time: at two vectors a row, its sums fill half of the registers

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = ir.Constant(_VECTOR, [-0.0] * LANES)  # LLVM drops a sum with -0, but not one with +0


def make_constant_product(matrices: Sequence[Array], *, add: bool = False, relu: bool = False) -> Any:
    """Return a function of (source, target, column) that sets, or adds to, LANES columns: target = *matrices @ source.

    The matrices become constants in the code, so that their zeros cost nothing. `relu` applies a ReLU to the result.
    """

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, target = (_Matrix(context, builder, signature.args[n], arguments[n]) for n in range(2))
        column = arguments[2]
        vectors = [source.load(cgutils.intp_t(row), column) for row in range(matrices[-1].shape[1])]
        for matrix in reversed(matrices):
            vectors = [_emit_weighted_sum(builder, factors, vectors) for factors in matrix.tolist()]
        for row, vector in enumerate(vectors):
            start = target.load(cgutils.intp_t(row), column) if add else _ZEROS
            total = builder.fadd(start, vector)
            if relu:  # keeps NaN
                total = builder.select(builder.fcmp_ordered("<", total, _ZEROS), _ZEROS, total)
            target.store(cgutils.intp_t(row), column, total)

    return intrinsic(lambda _, source, target, column: (types.void(source, target, types.intp), emit_code))


def make_block_product(vectors: int, *, add: bool = False) -> Any:
    """Return a function of (left, right, target, row, column) that sets, or adds to, a block of target = left @ right.

    The block has ROWS rows of `vectors` vectors. `left` may be a transpose.
    """

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left, right, target = (_Matrix(context, builder, signature.args[n], arguments[n]) for n in range(3))
        rows = [builder.add(arguments[3], cgutils.intp_t(n)) for n in range(ROWS)]
        columns = [builder.add(arguments[4], cgutils.intp_t(n * LANES)) for n in range(vectors)]
        sums = [
            (row, column, cgutils.alloca_once_value(builder, target.load(row, column) if add else _ZEROS))
            for row, column in product(rows, columns)
        ]
        with cgutils.for_range(builder, left.columns) as loop:
            for row, column, total in sums:
                factors = left.broadcast(row, loop.index), right.load(loop.index, column)
                builder.store(_emit_multiply_add(builder, builder.load(total), *factors), total)
        for row, column, total in sums:
            target.store(row, column, builder.load(total))

    return intrinsic(
        lambda _, left, right, target, row, column: (types.void(left, right, target, row, column), emit_code)
    )


def make_relu_mask() -> Any:
    """Return a function of (values, activations, row, column) that zeroes LANES values where `activations` <= 0."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values, activations = (_Matrix(context, builder, signature.args[n], arguments[n]) for n in range(2))
        row, column = arguments[2:]
        positive = builder.uitofp(builder.fcmp_ordered(">", activations.load(row, column), _ZEROS), _VECTOR)
        values.store(row, column, builder.fmul(values.load(row, column), positive))  # AMD's masked store is slow

    return intrinsic(
        lambda _, values, activations, row, column: (types.void(values, activations, row, column), emit_code)
    )


class _Matrix:
    """Emits the loads and stores of a two-dimensional array."""

    def __init__(self, context: Any, builder: Any, value_type: Any, value: Any) -> None:
        self._context = context
        self._builder = builder
        self._type = value_type
        self._array = context.make_array(value_type)(context, builder, value)
        self.columns = builder.extract_value(self._array.shape, 1)

    def load(self, row: Any, column: Any) -> Any:
        return self._builder.load(self._get_address(row, column, _VECTOR), align=4)

    def store(self, row: Any, column: Any, vector: Any) -> None:
        self._builder.store(vector, self._get_address(row, column, _VECTOR), align=4)

    def broadcast(self, row: Any, column: Any) -> Any:
        """One element, in every lane."""
        element = self._builder.load(self._get_address(row, column, _VECTOR.element))
        first = self._builder.insert_element(_ZEROS, element, cgutils.int32_t(0))
        return self._builder.shuffle_vector(first, _ZEROS, ir.VectorType(cgutils.int32_t, LANES)([0] * LANES))

    def _get_address(self, row: Any, column: Any, value_type: Any) -> Any:
        address = cgutils.get_item_pointer(self._context, self._builder, self._type, self._array, [row, column])
        return self._builder.bitcast(address, value_type.as_pointer())


def _emit_weighted_sum(builder: Any, factors: list[float], vectors: list[Any]) -> Any:
    total = _ZEROS
    for factor, vector in zip(factors, vectors, strict=True):
        if factor:
            total = _emit_multiply_add(builder, total, _VECTOR([factor] * LANES), vector)
    return total


def _emit_multiply_add(builder: Any, total: Any, factors: Any, vector: Any) -> Any:
    """As one fused instruction."""
    return builder.fadd(total, builder.fmul(factors, vector, flags=["contract"]), flags=["contract"])
