"""A 3x3 convolution with ReLU by Winograd's F(6x6, 3x3) (Lavin and Gray 2016).

A 6x6 output tile takes 64 multiplications for each pair of channels, where direct convolution takes 324: the weights
and the 8x8 inputs under the tile are transformed into spectra, multiplied point by point, and transformed back.

All arrays are contiguous fp32, with a multiple of LANES channels. Activations have shape (patches, height, width,
channels), in whole tiles with a border of one pixel. Weights have shape (3, 3, in_channels, out_channels).

The first import compiles the kernels, which takes several seconds; Numba caches the result.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types

from hdcn.torch_backend.winograd.simd import LANES, ROWS, make_block_product, make_constant_product
from hdcn.utils.arrays import Array

TILE = 6
SPAN = TILE + 2  # side of a tile's input, and of its spectrum
CHUNK_TILES = 9 * ROWS  # processed together, so that their spectra stay in cache
ARRAY_4D = types.Array(types.float32, 4, "C")
_ARRAY_1D = types.Array(types.float32, 1, "C")


def get_padded_length(length: int) -> int:
    """Return the height or width of the activations that hold `length` pixels."""
    return 1 + length + -length % TILE + 1


def zero_outside(activations: Array, top: int, bottom: int, left: int, right: int) -> None:
    """Zero everything outside the given rows and columns, which is the next layer's padding."""
    activations[:, :top] = activations[:, bottom:] = activations[:, :, :left] = activations[:, :, right:] = 0


def _factor_transform(matrix: Array) -> list[Array]:
    """The rows for the points p and -p are the sum and the difference of two rows that are half zeros."""
    pairs = np.eye(SPAN)
    pairs[1:-1, 1:-1] = np.kron(np.eye(3), [[1, 1], [1, -1]])
    return [pairs, np.linalg.solve(pairs, matrix).round(12)]


def _make_evaluation_matrix(term_count: int) -> Array:
    """Evaluates a polynomial at seven points and at infinity."""
    points = [0, 1, -1, 2, -2, 0.5, -0.5]
    return np.vstack([np.vander(points, term_count, increasing=True), np.eye(term_count)[-1]])


# Each is a product of sparse matrices that takes one axis of a tile to its spectrum.
INPUT_FACTORS = _factor_transform(np.linalg.inv(_make_evaluation_matrix(SPAN)).T)
WEIGHT_FACTORS = _factor_transform(_make_evaluation_matrix(3))
OUTPUT_FACTORS = _factor_transform(_make_evaluation_matrix(TILE))


def make_tile_transform(factors: list[Array], *, transpose: bool = False, add: bool = False, relu: bool = False) -> Any:
    """Return a function of (source, target, scratch) that applies `factors` to both axes of (rows, columns, channels).

    With `add` it accumulates into `target`, and with `relu` it applies a ReLU to the result.
    """
    matrices = [matrix.T for matrix in reversed(factors)] if transpose else factors
    transform_column = make_constant_product(matrices)
    transform_row = make_constant_product(matrices, add=add, relu=relu)
    in_size = matrices[-1].shape[1]
    out_size = matrices[0].shape[0]

    @njit()
    def transform_tile(source: Array, target: Array, scratch: Array) -> None:
        for column in range(in_size):
            for channel in range(0, source.shape[2], LANES):
                transform_column(source[:, column], scratch[:, column], channel)
        for row in range(out_size):
            for channel in range(0, source.shape[2], LANES):
                transform_row(scratch[row], target[row], channel)

    return transform_tile


def make_matrix_product(*, add: bool = False) -> Any:
    """Return a function that sets, or adds to, target = left @ right. It rounds the rows of `left` up to ROWS."""
    multiply_wide_block = make_block_product(2, add=add)
    multiply_narrow_block = make_block_product(1, add=add)

    @njit()
    def multiply(left: Array, right: Array, target: Array) -> None:
        for row in range(0, len(left), ROWS):
            for column in range(0, right.shape[1] - LANES, 2 * LANES):
                multiply_wide_block(left, right, target, row, column)
            if right.shape[1] % (2 * LANES):
                multiply_narrow_block(left, right, target, row, right.shape[1] - LANES)

    return multiply


transform_inputs = make_tile_transform(INPUT_FACTORS)
multiply_matrices = make_matrix_product()
_transform_weight_tile = make_tile_transform(WEIGHT_FACTORS)
_restore_outputs = make_tile_transform(OUTPUT_FACTORS, transpose=True)
_restore_outputs_with_relu = make_tile_transform(OUTPUT_FACTORS, transpose=True, relu=True)


@njit()
def allocate_aligned(shape: tuple[int, ...]) -> Array:
    """Return an empty array whose vectors do not straddle cache lines. Numba's own are aligned for AVX2 only."""
    size = 1
    for length in shape:
        size *= length
    buffer = np.empty(size + LANES, np.float32)
    start = LANES - np.intp(buffer.ctypes.data) // buffer.itemsize % LANES
    return buffer[start : start + size].reshape(shape)


@njit()
def allocate_workspace(in_channels: int, out_channels: int) -> tuple[Array, Array, Array]:
    """Return buffers for the input and output spectra of a chunk, and for one half-transformed tile."""
    return (
        allocate_aligned((SPAN, SPAN, CHUNK_TILES, in_channels)),
        allocate_aligned((SPAN, SPAN, CHUNK_TILES, out_channels)),
        allocate_aligned((SPAN, SPAN, max(in_channels, out_channels))),
    )


@njit()
def count_tiles(activations: Array) -> int:
    """Return the number of output tiles in all patches."""
    patch_count, height, width, _ = activations.shape
    return int(patch_count * (height // TILE) * (width // TILE))


@njit()
def get_tile(activations: Array, index: int) -> Array:
    """Return a view of a tile with its border, of shape (SPAN, SPAN, channels)."""
    rows, column = divmod(index, activations.shape[2] // TILE)
    patch, row = divmod(rows, activations.shape[1] // TILE)
    return activations[patch, row * TILE : row * TILE + SPAN, column * TILE : column * TILE + SPAN]


def compile_eagerly(*signature: Any) -> Callable[[Any], Any]:
    """Return a decorator that compiles for these types at import, so that no timed step includes compilation."""

    def decorate(function: Any) -> Any:
        try:
            return njit(signature, nogil=True, cache=True)(function)
        except (RuntimeError, OSError):  # neither the package nor the home directory is writable
            return njit(signature, nogil=True)(function)

    return decorate


@compile_eagerly(ARRAY_4D)
def transform_weight(weight: Array) -> Array:
    """Return the spectra of `weight`, of shape (SPAN, SPAN, in_channels, out_channels)."""
    spectra = allocate_aligned((SPAN, SPAN, *weight.shape[2:]))
    scratch = allocate_aligned((SPAN, SPAN, weight.shape[3]))
    for channel in range(weight.shape[2]):
        _transform_weight_tile(weight[:, :, channel], spectra[:, :, channel], scratch)
    return spectra


@compile_eagerly(ARRAY_4D, ARRAY_4D, _ARRAY_1D, ARRAY_4D, types.boolean)
def convolve(inputs: Array, weight_spectra: Array, bias: Array, outputs: Array, relu: bool) -> None:
    """Fill `outputs` except for its border. `weight_spectra` is from `transform_weight`."""
    spectra, products, scratch = allocate_workspace(weight_spectra.shape[2], len(bias))
    for first in range(0, count_tiles(inputs), CHUNK_TILES):
        tile_count = min(CHUNK_TILES, count_tiles(inputs) - first)
        for index in range(tile_count):
            transform_inputs(get_tile(inputs, first + index), spectra[:, :, index], scratch)
        for point in np.ndindex(SPAN, SPAN):
            multiply_matrices(spectra[point][:tile_count], weight_spectra[point], products[point])
        for index in range(tile_count):
            for channel in range(len(bias)):
                products[1, 1, index, channel] += bias[channel]  # the point 1 counts once in every output
            tile = get_tile(outputs, first + index)[1:-1, 1:-1]
            if relu:
                _restore_outputs_with_relu(products[:, :, index], tile, scratch)
            else:
                _restore_outputs(products[:, :, index], tile, scratch)
