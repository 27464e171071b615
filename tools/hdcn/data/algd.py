"""The paper's measure of a patch's detail, the average local gray value difference (ALGD), and its use in training.

Eq. 2     compute_algd      a patch's summed distance from its own mean
Eq. 3     compute_deltas    ALGD over its mean in all patches: delta_o of the original, delta_r of the residual
Table 1   assign_parts      the part of the training set, and so the stage, to which the deltas assign a patch
"""

from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hdcn.data.degradations import downscale_bicubic
from hdcn.errors import ArgumentError
from hdcn.models.architecture import SCALE
from hdcn.utils.arguments import check_integer
from hdcn.utils.arrays import Array
from matlab_compat import imresize

if TYPE_CHECKING:
    from hdcn.recipes.schema import StagedRecipe

PART_1, PART_2, REMAINDER, DROPPED = range(4)

_PIXELS_PER_CHUNK = 2**18  # as many as stay in the CPU's cache


def compute_algd(image: Array, patch_size: int = 51, stride: int = 11) -> Array:
    """Eq. 2: return the sum of |pixel - patch mean| for each patch of `image`, in the units of `image`.

    Args:
        image: An H x W array of finite integers or floats, such as a Y channel or a residual.
        patch_size: The height and width of a patch, from 1 to min(H, W).
        stride: The distance between adjacent patches, at least 1.

    Returns:
        A float32 array whose element [i, j] is of the patch with its top left corner at (i * stride, j * stride).

    Raises:
        ArgumentError: An argument has another type, shape or range.
    """
    _check_arguments(image, patch_size, stride)
    return compute_patch_algd(extract_patches(image.astype(np.float32, copy=False), patch_size, stride))


def compute_patch_algd(patches: Array) -> Array:
    """Eq. 2 for a rows x columns x H x W grid of float32 patches. Returns rows x columns, and checks nothing."""
    row_count, column_count, height, width = patches.shape
    column_step = max(1, _PIXELS_PER_CHUNK // (height * width))
    row_step = max(1, column_step // column_count)
    values = np.empty((row_count, column_count), np.float32)
    for row, column in product(range(0, row_count, row_step), range(0, column_count, column_step)):
        chunk = np.s_[row : row + row_step, column : column + column_step]
        pixels = np.array(patches[chunk], order="C").reshape(-1, height * width)
        pixels -= np.einsum("ij->i", pixels)[:, None] / (height * width)
        values[chunk] = np.einsum("ij->i", np.abs(pixels, out=pixels)).reshape(values[chunk].shape)
    return values


def compute_deltas(algd: Array, mean_algd: Array) -> Array:
    """Eq. 3: return delta_o and delta_r as a 2 x N array.

    Args:
        algd: 2 x N: the ALGD of each patch's original, and of its residual (original minus bicubic input).
        mean_algd: The means of those two over all patches of the training set.
    """
    return algd / mean_algd[:, None]


def assign_parts(recipe: "StagedRecipe", delta_o: Array, delta_r: Array) -> Array:
    """Table 1: return PART_1, PART_2, REMAINDER or DROPPED for each patch, as int8. The first match applies."""
    conditions = {
        DROPPED: delta_r < recipe.drop_delta_r,
        PART_1: (delta_o >= recipe.part1_delta_o) & (delta_r >= recipe.part1_delta_r),
        PART_2: delta_o >= recipe.part2_delta_o,
    }
    return np.select(list(conditions.values()), list(conditions), REMAINDER).astype(np.int8)


def make_bicubic_input(hr_image: Array) -> Array:
    """Return the network's input for an image of even size: downscaled and upscaled by 2, as unrounded float32."""
    return imresize(downscale_bicubic(hr_image.astype(np.float32), SCALE), SCALE)


def extract_patches(image: Array, patch_size: int, stride: int) -> Array:
    """Return a read-only view of the patches of an H x W image, as rows x columns x patch_size x patch_size."""
    return sliding_window_view(image, (patch_size, patch_size))[::stride, ::stride]


def _check_arguments(image: object, patch_size: int, stride: int) -> None:
    if not isinstance(image, np.ndarray):
        type_name = type(image).__name__
        raise ArgumentError(f"image must be a NumPy array, not {type_name}", parameter="image", value=type_name)
    if image.ndim != 2:
        raise ArgumentError(f"image must have shape (H, W), not {image.shape}", parameter="image", value=image.shape)
    if image.dtype.kind not in "iuf" or not np.isfinite(image).all():
        raise ArgumentError("image must hold only finite real numbers", parameter="image", value=image.dtype)
    check_integer("patch_size", patch_size, minimum=1)
    check_integer("stride", stride, minimum=1)
    if patch_size > min(image.shape):
        message = f"patch_size={patch_size} is larger than the image, of shape {image.shape}"
        raise ArgumentError(message, parameter="patch_size", value=patch_size)
