"""The backward pass of `kernels.convolve`, apart from it so that inference does not compile it."""

import numpy as np
from numba import njit

from hdcn.torch_backend.winograd.kernels import (
    ARRAY_4D,
    CHUNK_TILES,
    INPUT_FACTORS,
    OUTPUT_FACTORS,
    SPAN,
    WEIGHT_FACTORS,
    allocate_aligned,
    allocate_workspace,
    compile_eagerly,
    count_tiles,
    get_tile,
    make_matrix_product,
    make_tile_transform,
    multiply_matrices,
    transform_inputs,
    transform_weight,
)
from hdcn.torch_backend.winograd.simd import LANES, make_relu_mask
from hdcn.utils.arrays import Array

_transform_outputs = make_tile_transform(OUTPUT_FACTORS)
_accumulate_inputs = make_tile_transform(INPUT_FACTORS, transpose=True, add=True)
_restore_weight = make_tile_transform(WEIGHT_FACTORS, transpose=True)
_accumulate_product = make_matrix_product(add=True)
_mask_vector = make_relu_mask()


@njit()
def _apply_relu_mask(tile: Array, activations: Array) -> None:
    for row, column in np.ndindex(tile.shape[:2]):
        for channel in range(0, tile.shape[2], LANES):
            _mask_vector(tile[row], activations[row], column, channel)


@compile_eagerly(ARRAY_4D, ARRAY_4D, ARRAY_4D, ARRAY_4D)
def compute_gradients(
    inputs: Array, weight: Array, output_gradient: Array, input_gradient: Array
) -> tuple[Array, Array]:
    """Fill `input_gradient`, and return the gradients of the weight and the bias: each forward step, transposed.

    `output_gradient` is taken before this layer's ReLU, and `input_gradient` before the ReLU that produced `inputs`.
    The input spectra are recomputed, which is faster than loading them from memory.
    """
    in_channels, out_channels = weight.shape[2:]
    transposed_weight = transform_weight(weight.transpose(0, 1, 3, 2).copy())
    spectra_gradient = allocate_aligned((SPAN, SPAN, in_channels, out_channels))
    spectra_gradient.reshape(-1)[:] = 0
    bias_gradient = np.zeros(out_channels, np.float32)
    spectra, product_gradient, scratch = allocate_workspace(in_channels, out_channels)
    for first in range(0, count_tiles(inputs), CHUNK_TILES):
        tile_count = min(CHUNK_TILES, count_tiles(inputs) - first)
        for index in range(tile_count):
            transform_inputs(get_tile(inputs, first + index), spectra[:, :, index], scratch)
            tile = get_tile(output_gradient, first + index)[1:-1, 1:-1]
            _transform_outputs(tile, product_gradient[:, :, index], scratch)
            for channel in range(out_channels):
                bias_gradient[channel] += product_gradient[1, 1, index, channel]
        for point in np.ndindex(SPAN, SPAN):
            _accumulate_product(spectra[point][:tile_count].T, product_gradient[point], spectra_gradient[point])
            # From here on, `spectra` holds its own gradient.
            multiply_matrices(product_gradient[point][:tile_count], transposed_weight[point], spectra[point])
        for index in range(tile_count):
            patch, index_in_patch = divmod(first + index, count_tiles(inputs[:1]))
            if index_in_patch == 0:  # no sooner, or it would leave the cache again
                input_gradient[patch].reshape(-1)[:] = 0
            tile = get_tile(input_gradient, first + index)
            _accumulate_inputs(spectra[:, :, index], tile, scratch)
            _apply_relu_mask(tile, get_tile(inputs, first + index))
    weight_gradient = np.empty_like(weight)
    for channel in range(in_channels):
        _restore_weight(spectra_gradient[:, :, channel], weight_gradient[:, :, channel], scratch)
    return weight_gradient, bias_gradient
