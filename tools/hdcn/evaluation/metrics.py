"""PSNR and SSIM, and the channels that they are computed on."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

import matlab_compat
from hdcn.errors import ArgumentError
from hdcn.image_io.pixels import get_max_value, has_known_range
from hdcn.image_io.y_channel import convert_to_y_channel
from hdcn.utils.arguments import check_choice, check_integer, check_positive_number
from hdcn.utils.arrays import Array
from hdcn.utils.dependencies import is_importable
from hdcn.utils.paths import StrPath
from matlab_compat import shave

SSIM_WINDOW = 11
CHANNELS = {
    "rounded": "the Y channel, rounded to the bit depth as in MATLAB",
    "luminance": "the unrounded Y channel, as in BasicSR",
    "rgb": "RGB",
}


class Score(NamedTuple):
    """PSNR in dB, and SSIM."""

    psnr: float
    ssim: float


def psnr(
    image: Array, reference: Array, *, channels: str = "rounded", border: int = 0, peak: float | None = None
) -> float:
    """Return the PSNR of `image` in dB, as `hdcn score` computes it. It is infinite for equal images.

    Args:
        image: Height x width, or height x width x 1 or 3 (RGB), of uint8, uint16, or floats in [0, 1].
        reference: The ground truth, with the same shape and range.
        channels: For RGB images, "rounded" (MATLAB's Y; floats are never rounded), "luminance" (unrounded Y) or "rgb".
        border: Pixels to shave from each side. Benchmarks use the scale.
        peak: The peak signal value. The default, and the maximum, is 255, 65,535 or 1, by type.

    Raises:
        ArgumentError: An argument has another type, shape or range.
    """
    image, reference, peak = _prepare_arguments(image, reference, channels, border, peak, min_size=1)
    return compute_psnr(image, reference, border, peak)


def ssim(
    image: Array, reference: Array, *, channels: str = "rounded", border: int = 0, peak: float | None = None
) -> float:
    """Return the SSIM of `image` under an 11x11 Gaussian of sigma 1.5, averaged over channels. See `psnr`."""
    image, reference, peak = _prepare_arguments(image, reference, channels, border, peak, min_size=SSIM_WINDOW)
    return _compute_ssim(image, reference, border, peak)


def compute_score(sr_image: Array, hr_image: Array, border: int, peak: float | None = None) -> Score:
    """Score two arrays of one shape on all their channels, without `border`. `peak` defaults to the type's maximum."""
    return Score(compute_psnr(sr_image, hr_image, border, peak), _compute_ssim(sr_image, hr_image, border, peak))


def compute_psnr(sr_image: Array, hr_image: Array, border: int, peak: float | None = None) -> float:
    """Return only the PSNR of `compute_score`, which spends nearly all its time on SSIM."""
    return matlab_compat.psnr(shave(sr_image, border), shave(hr_image, border), peak)


def average_scores(scores: Sequence[Score]) -> Score:
    """Return the mean PSNR and the mean SSIM."""
    return Score(*map(fmean, zip(*scores, strict=True)))


def select_channels(pixels: Array, channels: str) -> Array:
    """Convert RGB to a key of CHANNELS, in the range of its type. An image of one channel is returned as it is."""
    if channels == "rgb" or pixels.shape[2:] != (3,):
        return pixels
    if channels == "rounded":
        return convert_to_y_channel(pixels)
    max_value = get_max_value(pixels)
    return convert_to_y_channel(pixels / max_value) * max_value


def is_constant(hr_image: Array, border: int) -> bool:
    """Return whether the scored area has one color, so that any method has infinite PSNR on it."""
    scored = shave(hr_image, border)
    return bool((scored[:, 0] == scored[0, 0]).all() and (scored == scored[0, 0]).all())


def check_peak(peak: object) -> float | None:
    """Return `peak` as a float, since a NumPy integer overflows when squared. Raises ArgumentError unless positive."""
    return None if peak is None else check_positive_number("peak", peak)


def resolve_peak(peak: float | None, hr_image: Array, name: StrPath) -> float:
    """Return `peak`, by default the maximum of the type of `hr_image`.

    Raises:
        ArgumentError: `peak` belongs to another bit depth than the image `name`, and would shift PSNR by tens of dB.
    """
    if peak and not hr_image.max() / 2 <= peak <= get_max_value(hr_image):
        message = f"peak={peak:g} does not suit {name}, which is {hr_image.dtype} with values up to {hr_image.max():g}"
        raise ArgumentError(message, "peak", parameter="peak", value=peak)
    return peak or get_max_value(hr_image)


def _prepare_arguments(
    image: Array, reference: Array, channels: str, border: int, peak: float | None, min_size: int
) -> tuple[Array, Array, float]:
    check_choice("channels", channels, list(CHANNELS))
    check_integer("border", border, 0)
    for parameter, pixels in ("image", image), ("reference", reference):
        _check_image(parameter, pixels)
    if image.shape != reference.shape or get_max_value(image) != get_max_value(reference):
        message = f"image is {image.dtype} of shape {image.shape}, but reference is {reference.dtype} {reference.shape}"
        raise ArgumentError(message, parameter="image", value=image.shape)
    if min(image.shape[:2]) < 2 * border + min_size:
        message = f"shape {image.shape} leaves fewer than {min_size}x{min_size} pixels inside border={border}"
        raise ArgumentError(message, parameter="border", value=border)
    peak = resolve_peak(check_peak(peak), reference, "reference")
    return select_channels(image, channels), select_channels(reference, channels), peak


def _check_image(parameter: str, pixels: object) -> None:
    if not isinstance(pixels, np.ndarray):
        message = f"{parameter} must be a NumPy array, not {type(pixels).__name__}"
        raise ArgumentError(message, parameter=parameter, value=type(pixels))
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)) or not pixels.size:
        message = f"{parameter} must have shape (height, width) or (height, width, 1 or 3), not {pixels.shape}"
        raise ArgumentError(message, parameter=parameter, value=pixels.shape)
    if not has_known_range(pixels):
        message = f"{parameter} must be uint8, uint16 or floats in [0, 1], and this {pixels.dtype} array is not"
        raise ArgumentError(message, parameter=parameter, value=pixels.dtype)


def _compute_ssim(sr_image: Array, hr_image: Array, border: int, peak: float | None) -> float:
    sr_channels, hr_channels = (np.moveaxis(np.atleast_3d(shave(a, border)), 2, 0) for a in (sr_image, hr_image))
    blur = _blur_with_opencv if is_importable("cv2") else None  # NumPy's filter gives the same score, more slowly
    return fmean(matlab_compat.ssim(*pair, peak, blur=blur) for pair in zip(sr_channels, hr_channels, strict=True))


def _blur_with_opencv(channels: Sequence[Array]) -> list[Array]:
    import cv2

    kernel = cv2.getGaussianKernel(SSIM_WINDOW, 1.5)
    return [shave(cv2.sepFilter2D(channel, -1, kernel, kernel), SSIM_WINDOW // 2) for channel in channels]
