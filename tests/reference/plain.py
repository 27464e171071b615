"""Direct NumPy implementations with no optimization: the oracles of the tests and the baselines of the benchmarks."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hdcn.utils.arrays import Array

_PATCHES_PER_SHARD = 20_000


def _evaluate_cubic_kernel(distance: Array) -> Array:
    inner = 1.5 * distance**3 - 2.5 * distance**2 + 1
    outer = -0.5 * distance**3 + 2.5 * distance**2 - 4 * distance + 2
    return inner * (distance <= 1) + outer * ((distance > 1) & (distance <= 2))


def _resize_axis(image: Array, axis: int, output_length: int, scale: float) -> Array:
    input_length = image.shape[axis]
    kernel_width = 4 / min(scale, 1)
    centers = np.arange(1, output_length + 1) / scale + 0.5 * (1 - 1 / scale)
    taps = np.floor(centers - kernel_width / 2)[:, None] + np.arange(math.ceil(kernel_width) + 2)
    weights = _evaluate_cubic_kernel(abs(centers[:, None] - taps) * min(scale, 1))
    weights /= weights.sum(axis=1, keepdims=True)
    mirrored_indices = np.r_[:input_length, input_length - 1 : -1 : -1][(taps.astype(int) - 1) % (2 * input_length)]
    nonzero_taps = weights.any(axis=0)
    gathered = np.moveaxis(image, axis, 0)[mirrored_indices[:, nonzero_taps]]
    output = np.moveaxis(np.einsum("ot,ot...->o...", weights[:, nonzero_taps], gathered), 0, axis)
    if image.dtype == np.uint8:
        return np.floor(output + 0.5 + 1e-9).clip(0, 255).astype(np.uint8)
    return output


def imresize(image: Array, scale: float | tuple[int, int]) -> Array:
    """Resize an (H, W) or (H, W, C) image as MATLAB's bicubic `imresize` does, by a factor or to (height, width)."""
    if isinstance(scale, tuple):
        output_shape = list(scale)
        scales = [scale[0] / image.shape[0], scale[1] / image.shape[1]]
    else:
        output_shape = [math.ceil(length * scale) for length in image.shape[:2]]
        scales = [scale, scale]
    for axis in np.argsort(scales, kind="stable").tolist():
        image = _resize_axis(image, axis, output_shape[axis], scales[axis])
    return image


def rgb2ycbcr(image: Array) -> Array:
    """Convert (H, W, 3) uint8 RGB to uint8 studio-range YCbCr (BT.601)."""
    matrix = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]])
    return np.floor(image @ matrix.T / 255 + [16.5, 128.5, 128.5] + 1e-9).astype(np.uint8)


def psnr(image: Array, reference: Array) -> float:
    """Return the PSNR in dB of two arrays in [0, 255]."""
    return float(10 * np.log10(255**2 / np.mean((image.astype(float) - reference.astype(float)) ** 2)))


def ssim(image: Array, reference: Array) -> float:
    """Return the SSIM of two (H, W) arrays in [0, 255], with an 11x11 Gaussian window of sigma 1.5."""
    window = np.exp(-(np.arange(-5, 6) ** 2) / 4.5)
    window /= window.sum()

    def compute_local_mean(channel: Array) -> Array:
        return sliding_window_view(sliding_window_view(channel, 11, 0) @ window, 11, 1) @ window

    c1 = 2.55**2
    c2 = 7.65**2
    x = image.astype(float)
    y = reference.astype(float)
    mean_x = compute_local_mean(x)
    mean_y = compute_local_mean(y)
    variance_x = compute_local_mean(x * x) - mean_x**2
    variance_y = compute_local_mean(y * y) - mean_y**2
    covariance = compute_local_mean(x * y) - mean_x * mean_y
    numerator = (2 * mean_x * mean_y + c1) * (2 * covariance + c2)
    denominator = (mean_x**2 + mean_y**2 + c1) * (variance_x + variance_y + c2)
    return float(np.mean(numerator / denominator))


def _extract_patches(recipe: Any, directories: list[Path]) -> list[tuple[Array, Array]]:
    # Imported here so that the start-up time of the scoring baseline does not include the data pipeline.
    from hdcn.data.augmentation import plan_variants
    from hdcn.data.training_set import select_training_images
    from hdcn.image_io.dihedral import apply_dihedral_transform
    from hdcn.image_io.y_channel import read_y_channel

    images = select_training_images(recipe, directories)
    patches = []
    for image, variants in zip(images, plan_variants(recipe, images), strict=True):
        y_channel = read_y_channel(image.path)
        for transform_index, scale in variants:
            hr_image = apply_dihedral_transform(imresize(y_channel, scale), transform_index)
            hr_image = hr_image[: hr_image.shape[0] // 2 * 2, : hr_image.shape[1] // 2 * 2]
            bicubic_input = imresize(imresize(hr_image.astype(float), 0.5), 2)
            for top in range(0, hr_image.shape[0] - recipe.patch_size + 1, recipe.stride):
                for left in range(0, hr_image.shape[1] - recipe.patch_size + 1, recipe.stride):
                    region = np.s_[top : top + recipe.patch_size, left : left + recipe.patch_size]
                    patches.append((bicubic_input[region], hr_image[region]))
    return patches


def partition_patches(recipe: Any, directories: list[Path]) -> list[list[tuple[Array, Array]]]:
    """Return a staged recipe's (bicubic input, label) patches, in [0, 255], for Part 1, Part 2 and the remainder."""
    patches = _extract_patches(recipe, directories)
    algd_values = [
        [np.abs(patch - patch.mean()).sum() for patch in (label, label - bicubic_input)]
        for bicubic_input, label in patches
    ]
    parts: list[list[tuple[Array, Array]]] = [[], [], []]
    for patch, (delta_o, delta_r) in zip(patches, algd_values / np.mean(algd_values, axis=0), strict=True):
        if delta_r < recipe.drop_delta_r:
            continue
        if delta_o >= recipe.part1_delta_o and delta_r >= recipe.part1_delta_r:
            parts[0].append(patch)
        elif delta_o >= recipe.part2_delta_o:
            parts[1].append(patch)
        else:
            parts[2].append(patch)
    return parts


def write_shards(recipe: Any, directories: list[Path], output_directory: Path) -> None:
    """Write the same bytes for each patch as `hdcn data` does, without shuffling or checksums."""
    import h5py

    for part_index, patches in enumerate(partition_patches(recipe, directories)):
        for offset in range(0, len(patches), _PATCHES_PER_SHARD):
            shard = patches[offset : offset + _PATCHES_PER_SHARD]
            with h5py.File(output_directory / f"{part_index}_{offset}.h5", "w") as file:
                file["data"] = np.array([np.rint(bicubic_input * 64).astype(np.int16) for bicubic_input, _ in shard])
                file["label"] = np.array([label for _, label in shard])
