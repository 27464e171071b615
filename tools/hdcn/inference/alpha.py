"""Transparency, as both upscalers handle it. Images are height x width x channels, with straight alpha."""

import numpy as np

from hdcn.image_io.pixels import get_max_value, has_alpha, is_transparent
from hdcn.utils.arrays import Array

_SUBGRIDS = [np.s_[row::2, column::2] for row in (0, 1) for column in (0, 1)]


def extract_color(pixels: Array) -> Array:
    """Return the color channels, with fully transparent pixels inpainted so that their color cannot bleed out."""
    color = pixels[..., :-1] if has_alpha(pixels) else pixels
    return _inpaint_color(color, pixels[..., -1] > 0) if is_transparent(pixels) else color


def remove_alpha_noise(network_alpha: Array, bicubic_alpha: Array) -> Array:
    """Return `network_alpha`, but `bicubic_alpha` where that is fully transparent or fully opaque."""
    is_saturated = (bicubic_alpha < 1e-6) | (bicubic_alpha >= get_max_value(bicubic_alpha) - 1e-6)
    return np.where(is_saturated, bicubic_alpha, network_alpha)


def _inpaint_color(color: Array, is_visible: Array) -> Array:
    """Fill the pixels outside the mask `is_visible` from a pyramid of the means of visible pixels (push-pull)."""
    if is_visible.all() or not is_visible.any():
        return color
    height, width = is_visible.shape
    means = np.zeros(((height + 1) // 2, (width + 1) // 2, color.shape[2]), np.float32)
    counts = np.zeros(means.shape[:2], np.uint8)
    for subgrid in _SUBGRIDS:
        mask = is_visible[subgrid]
        means[: len(mask), : mask.shape[1]] += color[subgrid] * mask[..., None]
        counts[: len(mask), : mask.shape[1]] += mask
    means /= np.maximum(counts, 1)[..., None]

    coarse_color = _inpaint_color(means, counts > 0)
    inpainted = color.copy()
    for subgrid in _SUBGRIDS:
        mask = ~is_visible[subgrid][..., None]
        np.copyto(inpainted[subgrid], coarse_color[: len(mask), : mask.shape[1]], casting="unsafe", where=mask)
    return inpainted
