"""Degradations and content that the evaluation protocols do not cover, each scored against an interpolation."""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from hdcn.data.degradations import EverydayDegradation, apply_compression
from hdcn.inference.model import Model
from hdcn.utils.arrays import Array
from matlab_compat import imresize, modcrop, psnr, shave

type PairFactory = Callable[[Array, int], tuple[Array, Array]]  # (8-bit RGB photo, scale) -> (LR image, HR image)


def make_degraded_pair(degradation: EverydayDegradation, photo: Array, scale: int) -> tuple[Array, Array]:
    """Return (`photo` downscaled by `degradation`, `photo`)."""
    return degradation(photo, scale), photo


def _make_sharpened_pair(photo: Array, scale: int) -> tuple[Array, Array]:
    lr_image = Image.fromarray(EverydayDegradation("bicubic")(photo, scale)).filter(ImageFilter.UnsharpMask(1, 80, 0))
    return apply_compression(np.asarray(lr_image), "JPEG", quality=92), photo


def _make_one_bit_text_pair(photo: Array, scale: int) -> tuple[Array, Array]:
    """Render text in a font that the synthetic training images never use."""
    page = Image.new("RGB", (120 * scale, 66 * scale), "white")
    for row, size in enumerate((10, 12, 15, 19)):
        ImageDraw.Draw(page).text((2, 14 * row * scale), "Quartz jocks vex 1864", "black", font_size=size * scale)
    return (np.asarray(page.reduce(scale)) > 127) * np.uint8(255), np.asarray(page)


def _make_pixel_art_pair(photo: Array, scale: int) -> tuple[Array, Array]:
    sprite = np.asarray(Image.fromarray(photo).resize((48, 48)).quantize(8).convert("RGB"))
    return sprite, sprite.repeat(scale, axis=0).repeat(scale, axis=1)


def _make_12_bit_pair(photo: Array, scale: int) -> tuple[Array, Array]:
    hr_image = photo[..., 1:2] * np.uint16(16)
    return resize_with_pillow(hr_image, 1 / scale, Image.Resampling.BICUBIC), hr_image


CASES: dict[str, PairFactory] = {
    "JPEG 50": partial(make_degraded_pair, EverydayDegradation("bicubic", 50)),
    "WebP 75": partial(make_degraded_pair, EverydayDegradation("bicubic", 75, "WEBP")),
    "no anti-aliasing": partial(make_degraded_pair, EverydayDegradation("nearest")),
    "sharpened, JPEG 92": _make_sharpened_pair,
    "1-bit text": _make_one_bit_text_pair,
    "pixel art": _make_pixel_art_pair,
    "dim 16-bit": _make_12_bit_pair,
}


def resize_with_pillow(pixels: Array, scale: float, kernel: Image.Resampling = Image.Resampling.LANCZOS) -> Array:
    """Resize (H, W, 3) uint8 or (H, W, 1) uint16 `pixels` by `scale`."""
    size = round(pixels.shape[1] * scale), round(pixels.shape[0] * scale)
    return np.atleast_3d(np.asarray(Image.fromarray(pixels.squeeze()).resize(size, kernel)))


def compute_gain_over_lanczos(model: Model, make_pair: PairFactory, photos: list[Array], scale: int) -> float:
    """Return the mean over `photos` of the model's PSNR minus Lanczos's, in dB."""
    gains = []
    for photo in photos:
        lr_image, hr_image = make_pair(np.ascontiguousarray(modcrop(photo, scale)), scale)
        target = shave(hr_image, scale)
        model_psnr = psnr(shave(model.upscale(lr_image, scale), scale), target)
        lanczos_psnr = psnr(shave(resize_with_pillow(lr_image, scale), scale), target)
        gains.append(model_psnr - lanczos_psnr)
    return float(np.mean(gains))


def _downscale_and_compress(image: Array) -> Array:
    buffer = io.BytesIO()
    Image.fromarray(imresize(image, 0.5)).save(buffer, "JPEG", quality=90)
    return np.asarray(Image.open(buffer))


# Each downscales an (H, W) uint8 image by 2, for the Y-channel models.
GRAY_DEGRADATIONS: dict[str, Callable[[Array], Array]] = {
    "bicubic, not rounded": lambda image: imresize(image / 255, 0.5),
    "bicubic, rounded to 8 bits": lambda image: np.rint(imresize(image / 1, 0.5).clip(0, 255)).astype(np.uint8),
    "area averaging": lambda image: np.asarray(Image.fromarray(image).reduce(2)),
    "JPEG of quality 90": _downscale_and_compress,
}


def render_synthetic_images() -> dict[str, Array]:
    """Return anti-aliased text and line art, black on white, as (200, 320) uint8 arrays."""
    text = Image.new("L", (320, 200), 255)
    for row, size in enumerate((14, 18, 22, 28, 36)):
        ImageDraw.Draw(text).text((4, 4 + 36 * row), "Sphinx of black quartz, 0123456789", 0, font_size=size)
    line_art = Image.new("L", (1280, 800), 255)
    rng = np.random.default_rng(1)
    for _ in range(12):
        left, right = np.sort(rng.integers(1280, size=2)).tolist()
        top, bottom = np.sort(rng.integers(800, size=2)).tolist()
        ImageDraw.Draw(line_art).ellipse((left, top, right, bottom), outline=0, width=int(rng.integers(4, 14)))
        ImageDraw.Draw(line_art).line((left, bottom, right, top), 0, int(rng.integers(4, 14)))
    return {"text": np.asarray(text), "line art": np.asarray(line_art.reduce(4))}


def _compute_x2_psnr(sr_image: Array, hr_image: Array) -> float:
    if sr_image.dtype != np.uint8:
        sr_image = np.rint(sr_image.clip(0, 1) * 255)
    return psnr(shave(sr_image, 2), shave(hr_image, 2), 255)


def compute_gray_psnrs(model: Model, images: list[Array], degradation_name: str) -> tuple[float, float]:
    """Return the mean PSNR at x2 of (bicubic, `model`) on (H, W) uint8 `images`, for a key of GRAY_DEGRADATIONS."""
    bicubic_psnrs = []
    model_psnrs = []
    for image in images:
        hr_image = modcrop(image, 2)
        lr_image = GRAY_DEGRADATIONS[degradation_name](hr_image)
        bicubic_psnrs.append(_compute_x2_psnr(imresize(lr_image, 2), hr_image))
        model_psnrs.append(_compute_x2_psnr(model.upscale(lr_image), hr_image))
    return float(np.mean(bicubic_psnrs)), float(np.mean(model_psnrs))
