"""The paper's data augmentation: rotations by 90 degrees, flips and random downscaling."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hdcn.data.algd import make_bicubic_input
from hdcn.data.training_set import TrainingImage
from hdcn.image_io.dihedral import apply_dihedral_transform
from hdcn.image_io.y_channel import read_y_channel
from hdcn.models.architecture import SCALE
from hdcn.recipes.schema import StagedRecipe
from hdcn.utils.arrays import Array
from matlab_compat import imresize, modcrop


class Variant(NamedTuple):
    """One augmented copy of an image."""

    transform: int  # the index of a dihedral transform, 0 to 7
    size: tuple[int, int]  # height and width after downscaling, before the transform


def plan_variants(recipe: StagedRecipe, images: Sequence[TrainingImage]) -> list[list[Variant]]:
    """Return each image's variants: the image itself, then each other transform before any repeats, at random sizes."""
    rng = np.random.default_rng([recipe.seed, 1])
    bsd_indices = [index for index, image in enumerate(images) if image.in_bsd200]
    augmented_bsd_indices = set(rng.permutation(bsd_indices)[: recipe.bsd_augmented].tolist())
    plans = []
    for index, image in enumerate(images):
        variant_count = recipe.variants
        if image.in_bsd200:
            variant_count = recipe.bsd_variants if index in augmented_bsd_indices else 1
        transforms = np.resize([0, *rng.permutation(7) + 1], variant_count)
        min_scale = min(1, max(recipe.min_reduction, (recipe.patch_size + 1) / min(image.shape)))  # a patch must fit
        scales = [1, *rng.uniform(min_scale, 1, variant_count - 1)]
        sizes = [(round(image.shape[0] * scale), round(image.shape[1] * scale)) for scale in scales]
        plans.append([Variant(int(transform), size) for transform, size in zip(transforms, sizes, strict=True)])
    return plans


def count_patches(recipe: StagedRecipe, variant: Variant) -> int:
    """Return the number of patches in `variant`, including those that Table 1 drops."""
    rows, columns = ((length // SCALE * SCALE - recipe.patch_size) // recipe.stride + 1 for length in variant.size)
    return rows * columns


def generate_training_pairs(image: TrainingImage, variants: Sequence[Variant]) -> Iterator[tuple[Array, Array]]:
    """Yield each variant's bicubic input (float32 gray levels) and its ground truth (uint8), both H x W."""
    y_channel = read_y_channel(image.path)
    for transform, size in variants:
        resized = y_channel if size == y_channel.shape else imresize(y_channel, size)
        hr_image = np.ascontiguousarray(modcrop(apply_dihedral_transform(resized, transform), SCALE))
        yield make_bicubic_input(hr_image), hr_image
