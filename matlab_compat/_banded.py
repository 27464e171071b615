"""Filtering along one axis as a product with a banded matrix, split into dense blocks that BLAS multiplies."""

import numpy as np

from ._types import Array, store_rounded

Blocks = list[tuple[slice, slice, Array]]  # outputs, the inputs they read, weights (outputs x inputs)

_OUTPUTS_PER_BLOCK = 24
_LINES_PER_PRODUCT = 256  # small enough to stay in cache, and for BLAS not to start its threads


def make_blocks(weights: Array, indices: Array) -> Blocks:
    """Return the filter whose output i is the sum over k of weights[i, k] * input[indices[i, k]]."""
    blocks = []
    for start in range(0, len(weights), _OUTPUTS_PER_BLOCK):
        outputs = slice(start, start + _OUTPUTS_PER_BLOCK)
        taps = indices[outputs]
        low = int(taps.min())
        high = int(taps.max()) + 1
        cells = np.arange(len(taps))[:, None] * (high - low) + taps - low
        matrix = np.bincount(cells.ravel(), weights[outputs].ravel(), len(taps) * (high - low))
        blocks.append((slice(start, start + len(taps)), slice(low, high), matrix.reshape(len(taps), -1)))
    return blocks


def filter_axis(channels: Array, blocks: Blocks, axis: int) -> Array:
    """Filter `axis` -2 or -1 of `channels` (..., height, width). The dtype stays; integers are summed in float64."""
    shape = list(channels.shape)
    shape[axis] = blocks[-1][0].stop
    out = np.empty(shape, channels.dtype)
    is_integer = channels.dtype.kind == "u"
    compute_dtype = np.dtype(np.float64) if is_integer else channels.dtype
    matrices = [np.ascontiguousarray(matrix if axis == -2 else matrix.T, compute_dtype) for _, _, matrix in blocks]
    for start in range(0, shape[-1 if axis == -2 else -2], _LINES_PER_PRODUCT):
        lines = slice(start, start + _LINES_PER_PRODUCT)
        region = (..., lines) if axis == -2 else (..., lines, slice(None))
        source = channels[region].astype(compute_dtype, copy=False)
        target = np.empty(out[region].shape) if is_integer else out[region]
        for (outputs, inputs, _), matrix in zip(blocks, matrices, strict=True):
            if axis == -2:
                np.matmul(matrix, source[..., inputs, :], out=target[..., outputs, :])
            else:
                np.matmul(source[..., inputs], matrix, out=target[..., outputs])
        if is_integer:
            store_rounded(target, out[region])
    return out
