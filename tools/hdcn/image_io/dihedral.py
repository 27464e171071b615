"""The eight rotations and reflections of an image, by index and by EXIF orientation."""

import numpy as np

from hdcn.utils.arrays import Array

# The index of the transform that displays an image stored with each EXIF orientation.
TRANSFORM_BY_ORIENTATION = {1: 0, 2: 4, 3: 2, 4: 6, 5: 5, 6: 3, 7: 7, 8: 1}


def apply_dihedral_transform(image: Array, transform_index: int) -> Array:
    """Return a view of `image` (height, width, ...) under transform 0 (identity) to 7.

    Indices 4 to 7 first flip it horizontally. All then rotate it counterclockwise by 90 degrees times the index.
    """
    return np.rot90(image[:, ::-1] if transform_index >= 4 else image, transform_index % 4)


def invert_dihedral_transform(image: Array, transform_index: int) -> Array:
    """Undo `apply_dihedral_transform` with the same `transform_index`."""
    return apply_dihedral_transform(image, transform_index if transform_index >= 4 else -transform_index % 4)


def is_transposed(orientation: int) -> bool:
    """Return whether the EXIF `orientation` swaps rows and columns."""
    return orientation in (5, 6, 7, 8)


def get_oriented_shape(width: int, height: int, orientation: int) -> tuple[int, int]:
    """Return the displayed (height, width) of an image stored with this size and EXIF `orientation`."""
    return (width, height) if is_transposed(orientation) else (height, width)
