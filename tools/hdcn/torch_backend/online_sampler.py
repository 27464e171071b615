"""Batches of the `fast` recipe: cropped from whole images and degraded on the device, so that no patch repeats."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hdcn.data.algd import compute_algd, make_bicubic_input
from hdcn.data.degradations import downscale_bicubic
from hdcn.errors import DatasetError
from hdcn.image_io.pixels import get_max_value
from hdcn.recipes.schema import FastRecipe
from hdcn.torch_backend.forward import compute_residual
from hdcn.torch_backend.trainer import BatchSource
from hdcn.utils.arrays import Array
from hdcn.utils.machine import get_thread_count
from hdcn.utils.parallel import map_in_threads
from matlab_compat import imresize, modcrop

_MARGIN = 12  # context around a patch, so that it is degraded as if within its whole image
_PHASES = 4  # offsets to the downscaling grid; with only one, the network would infer the grid from the border
_CELL = 16  # stride at selection delta_r is measured; a patch is sampled anywhere within its cell
_PAD = _MARGIN + _PHASES + _CELL


class _Samples[T](NamedTuple):
    """The random choices for a batch, one value for each patch. A crop is a strided view of all images' pixels."""

    corner: T  # the index of the crop's first pixel
    row_step: T  # swapped or negative steps give all dihedral transforms
    column_step: T
    top: T  # offset of the patch within the crop
    left: T
    gray: T  # value of a constant patch; -1 for the others
    levels: T  # the maximum value to whose steps the LR input is quantized; 0 leaves it unquantized
    cascaded: T  # whether the LR input is the network's own output


class OnlinePatchSampler(BatchSource):
    """Samples patches from `images` (Y channels, uint8 or uint16) in proportion to their delta_r, up to a cap.

    Raises:
        DatasetError: All images are constant.
    """

    def __init__(self, recipe: FastRecipe, images: list[Array], device: torch.device) -> None:
        self._recipe = recipe
        self._device = device
        size = 4 * math.ceil((recipe.patch_size + 2 * _MARGIN + _PHASES - 1) / 4)  # of a crop
        self._size = size
        jobs = [(image, scale) for image in images for scale in np.linspace(1, 0.5, recipe.reductions)]
        with map_in_threads(lambda job: self._measure_cells(*job), jobs, get_thread_count()) as results:
            channels = [result for result in results if result]
        deltas = np.concatenate([values.ravel() for _, values in channels] or [np.zeros(1)]).astype(np.float64)
        if not deltas.any():
            raise DatasetError("the training images have no detail to learn from", parameter="images")
        self._cumulative_weights = np.cumsum(np.minimum(deltas / deltas.mean(), recipe.full_delta_r))

        centers = []
        widths = []
        max_values = []
        start = 0
        for padded, values in channels:
            rows, columns = np.indices(values.shape).reshape(2, -1) * _CELL + _PAD + recipe.patch_size // 2
            centers.append(start + rows * padded.shape[1] + columns)
            widths.append(np.full(values.size, padded.shape[1]))
            max_values.append(np.full(values.size, get_max_value(padded)))
            start += padded.size
        self._centers, self._widths, self._max_values = map(np.concatenate, (centers, widths, max_values))
        pixels = np.concatenate([_to_gray_levels(padded).ravel() for padded, _ in channels])
        self._pixels = torch.from_numpy(pixels).to(device)

        half = size // 2
        quarter = size // 4
        pairs = (size, half), (size, quarter), (quarter, half), (half, size)
        self._resize_matrices = {pair: torch.from_numpy(_make_resize_matrix(*pair)).to(device) for pair in pairs}

    def sample(self, iteration: int) -> Array:
        """Return the random choices for each patch, as the fields of `_Samples` in columns."""
        recipe = self._recipe
        count = recipe.batch_size
        rng = np.random.default_rng([recipe.training_seed, 2, iteration])
        cells = np.searchsorted(
            self._cumulative_weights, (np.arange(count) + rng.random(count)) / count * self._cumulative_weights[-1]
        )
        cells = rng.permutation(cells)
        widths = self._widths[cells]
        row_offset, column_offset = rng.integers(-_CELL // 2, _CELL // 2, (2, count))
        strides = rng.permuted(np.stack([widths, np.ones_like(widths)]), axis=0) * rng.choice([-1, 1], (2, count))
        corner = self._centers[cells] + row_offset * widths + column_offset - self._size // 2 * strides.sum(axis=0)
        top, left = _MARGIN + rng.integers(_PHASES, size=(2, count))
        gray = np.where(rng.random(count) < recipe.flat_share, rng.integers(-32, 288, count).clip(0, 255), -1)
        levels = np.where(rng.random(count) < recipe.rounded_share, self._max_values[cells], 0)
        # Spaced evenly, so that every micro-batch costs the same.
        cascaded = np.diff(np.floor(np.arange(count + 1) * recipe.cascade_share + rng.random())) > 0
        return np.stack(_Samples(corner, strides[0], strides[1], top, left, gray, levels, cascaded), axis=1)

    def fetch(self, rows: Array) -> tuple[Tensor, ...]:
        """Return the crops, the random choices, and the indices of the cascaded patches."""
        columns = torch.from_numpy(rows).to(self._device, non_blocking=True).T[..., None, None]
        samples = _Samples(*columns)
        steps = torch.arange(self._size, device=self._device)
        raw_crops = self._pixels[
            samples.corner.addcmul(samples.row_step, steps[:, None]).addcmul(samples.column_step, steps)
        ]
        cascaded = torch.from_numpy(np.flatnonzero(_Samples(*rows.T).cascaded))
        return raw_crops, columns, cascaded.to(self._device, non_blocking=True)

    def prepare(self, parameters: list[Tensor], *fetched: Tensor) -> tuple[Tensor, Tensor]:
        """Downscale each crop, upscale it by bicubic interpolation, and extract its patch."""
        raw_crops, columns, cascaded = fetched
        samples = _Samples(*columns.unbind())
        steps = torch.arange(self._size, device=self._device)
        crops = torch.where(samples.gray < 0, raw_crops, samples.gray) / 255

        def downscale(selection: Tensor | slice, factor: int) -> Tensor:
            lr_crops = self._resize_crops(crops[selection], self._size // factor)
            levels = samples.levels[selection]
            return torch.where(levels > 0, (lr_crops.clamp(0, 1) * levels).round() / levels, lr_crops)

        lr_crops = downscale(slice(None), 2)
        if len(cascaded):
            first_pass = self._resize_crops(downscale(cascaded, 4), self._size // 2)
            lr_crops[cascaded] = (
                first_pass + compute_residual(self._recipe.architecture, parameters, first_pass[:, None])[:, 0]
            )
        inner = steps[: self._recipe.patch_size]
        batch_index = torch.arange(len(raw_crops), device=self._device)[:, None, None]
        patch = batch_index, samples.top + inner[:, None], samples.left + inner
        inputs = self._resize_crops(lr_crops, self._size)[patch][:, None]
        return inputs, crops[patch][:, None] - inputs

    def _resize_crops(self, squares: Tensor, size: int) -> Tensor:
        matrix = self._resize_matrices[squares.shape[-1], size]
        return matrix @ squares @ matrix.T

    def _measure_cells(self, image: Array, scale: float) -> tuple[Array, Array] | None:
        """Return `image` downscaled and padded, with the residual's ALGD in each cell; None if no patch fits."""
        y_channel = modcrop(imresize(image, scale), 2)
        if min(y_channel.shape) < self._recipe.patch_size:
            return None
        residual = _to_gray_levels(y_channel) - make_bicubic_input(_to_gray_levels(y_channel))
        return np.pad(y_channel, _PAD, mode="symmetric"), compute_algd(residual, self._recipe.patch_size, _CELL)


def _make_resize_matrix(in_length: int, out_length: int) -> Array:
    """Return shape (out_length, in_length). Bicubic resizing is linear, so it is applied to a basis."""
    if out_length > in_length:
        return imresize(np.eye(in_length, dtype=np.float32), (out_length, in_length))
    basis_images = np.eye(in_length, dtype=np.float32)[:, None].repeat(
        in_length // out_length, axis=1
    )  # one in each channel
    return np.ascontiguousarray(downscale_bicubic(basis_images, in_length // out_length)[:, 0])


def _to_gray_levels(y_channel: Array) -> Array:
    """Return values in [0, 255]. 16-bit input becomes float32, without loss."""
    return y_channel if y_channel.itemsize == 1 else y_channel / np.float32(257)
