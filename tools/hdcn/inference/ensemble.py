"""The geometric self-ensemble, which papers mark with "+"."""

import numpy as np

from hdcn.image_io.dihedral import apply_dihedral_transform, invert_dihedral_transform
from hdcn.image_io.pixels import get_max_value
from hdcn.inference.tiling import Network
from hdcn.utils.arrays import Array


def run_self_ensemble(network: Network, tile: Array) -> Array:
    """Return the mean output of `network` over the 8 dihedral transforms of `tile`, each transformed back."""
    outputs = []
    for transform_index in range(8):
        transformed = np.ascontiguousarray(apply_dihedral_transform(tile, transform_index))
        outputs.append(invert_dihedral_transform(network(transformed), transform_index))
    return average_images(outputs)


def average_images(images: list[Array]) -> Array:
    """Return the mean of `images`, which have one shape and dtype, in that dtype. Integers are rounded."""
    mean = sum(images, np.zeros(images[0].shape, np.float32)) / len(images)
    return (np.rint(mean) if get_max_value(images[0]) > 1 else mean).astype(images[0].dtype)
