"""The two crops of the SRCNN scoring scripts. Both return views."""

from ._types import Array


def modcrop(image: Array, modulus: int) -> Array:
    """Drop the last rows and columns, so that height and width are multiples of `modulus`.

    Raises ValueError if `modulus` is below 1.
    """
    if modulus < 1:
        raise ValueError(f"modulus must be at least 1, not {modulus}")
    height, width = image.shape[:2]
    return image[: height - height % modulus, : width - width % modulus]


def shave(image: Array, border: int) -> Array:
    """Drop `border` pixels from every edge. Raises ValueError if `border` is negative or leaves no pixel."""
    height, width = image.shape[:2]
    if not 0 <= 2 * border < min(height, width):
        raise ValueError(f"cannot shave border={border} pixels from each edge of {width}x{height}")
    return image[border : height - border, border : width - border]
