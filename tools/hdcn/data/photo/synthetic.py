"""Synthetic images of what photographs lack: pages of text, charts, interfaces and pixel art."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from hdcn.utils.arrays import Array

IMAGE_SIZE = 384

type Color = tuple[int, ...]

# Those that come with Matplotlib, so that every machine draws the same. The plain sans-serif is the most likely.
_FONTS = (
    *["DejaVuSans"] * 3,
    *["cmss10"] * 2,
    "DejaVuSans-Bold",
    "DejaVuSans-Oblique",
    "DejaVuSansMono",
    "DejaVuSerif",
    "STIXGeneral",
    "STIXGeneralBol",
    "STIXGeneralItalic",
    "cmtt10",
)
_LETTERS = list(
    "eeeetttaaaooiiinnsssrrhhlldcumfpgwybvkxjqz" * 3 + "ABCDEFGHIJKLMNOPQRSTUVWXYZ01234567890123456789.,:-()/%"
)
_SUPERSAMPLING = 3  # shapes are drawn at this multiple and downscaled, since Pillow does not anti-alias them


def draw_page(rng: Generator) -> Array:
    """Return panels, shapes and lines of text, as IMAGE_SIZE x IMAGE_SIZE x 3 of uint8."""
    background = _sample_neutral_color(rng, light=rng.random() < 0.7) if rng.random() < 0.75 else _sample_color(rng)
    image = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), background)
    if rng.random() < 0.2:
        corners = np.array([_sample_color(rng) for _ in range(4)], np.uint8).reshape(2, 2, 3)
        image = Image.fromarray(corners).resize(image.size, Image.Resampling.BILINEAR)
    _draw_panels(rng, image)
    supersampled = image.resize((IMAGE_SIZE * _SUPERSAMPLING,) * 2, Image.Resampling.NEAREST)
    _draw_shapes(rng, supersampled)
    image = supersampled.reduce(_SUPERSAMPLING)
    _draw_text(rng, image)
    return np.asarray(image)


def draw_print_page(rng: Generator) -> Array:
    """Return black text and a few lines on white, in the shape of `draw_page`."""
    supersampled = Image.new("RGB", (IMAGE_SIZE * _SUPERSAMPLING,) * 2, "white")
    for line in rng.uniform(0, supersampled.width, (rng.integers(6), 4)):
        ImageDraw.Draw(supersampled).line(line.tolist(), "black", int(rng.integers(6, 15)))
    image = supersampled.reduce(_SUPERSAMPLING)
    _draw_text(rng, image, min_font_size=18, ink=(0, 0, 0))
    return np.asarray(image)


def draw_pixel_art(rng: Generator, photo: Array) -> Array:
    """Return the RGB `photo` in a few colors and in square blocks of even size, in the shape of `draw_page`."""
    block_size = int(rng.choice([2, 2, 2, 2, 4, 4, 6, 8]))
    lr_image = Image.fromarray(photo).resize((IMAGE_SIZE // block_size,) * 2, Image.Resampling.BOX)
    dither = Image.Dither.FLOYDSTEINBERG if rng.random() < 0.2 else Image.Dither.NONE
    lr_image = lr_image.quantize(palette=lr_image.quantize(int(rng.integers(3, 17))), dither=dither)
    if rng.random() < 0.6:  # artists use bolder colors than photographs have
        lr_image.putpalette([value for _ in range(16) for value in _sample_color(rng)])
    return np.asarray(lr_image.convert("RGB")).repeat(block_size, axis=0).repeat(block_size, axis=1)


def _draw_panels(rng: Generator, image: Image.Image) -> None:
    """Boxes and rules that lie on whole pixels, as on a screen."""
    draw = ImageDraw.Draw(image)
    for _ in range(rng.integers(10)):
        left, top, width, height = rng.integers(
            [0, 0, 4, 4], [IMAGE_SIZE, IMAGE_SIZE, IMAGE_SIZE // 2, IMAGE_SIZE // 4]
        ).tolist()
        fill = _sample_color(rng) if rng.random() < 0.6 else None
        outline = _sample_neutral_color(rng, light=rng.random() < 0.5) if rng.random() < 0.7 else None
        draw.rectangle((left, top, left + width, top + height), fill, outline, int(rng.integers(1, 4)))


def _draw_shapes(rng: Generator, image: Image.Image) -> None:
    draw = ImageDraw.Draw(image)
    for _ in range(rng.integers(40 if rng.random() < 0.4 else 10)):
        radius = image.width * np.exp(rng.uniform(-3.5, -0.7))
        points = rng.uniform(0, image.width, 2) + rng.uniform(-radius, radius, (rng.integers(3, 7), 2))
        box = [*points.min(axis=0), *points.max(axis=0)]
        path = points.ravel().tolist()
        fill = _sample_color(rng) if rng.random() < 0.5 else None
        ink = _sample_color(rng)
        width = rng.integers(3, 15)
        match rng.integers(4):
            case 0:
                draw.ellipse(box, fill, ink, int(width))
            case 1:
                draw.rounded_rectangle([round(value) for value in box], int(rng.integers(6, 36)), fill, ink, 3)
            case 2:
                draw.polygon(path, fill or ink)
            case _:
                draw.line(path, ink, int(width), "curve")


def _draw_text(rng: Generator, image: Image.Image, min_font_size: int = 11, ink: Color | None = None) -> None:
    draw = ImageDraw.Draw(image)
    top = int(rng.integers(8))
    draw.fontmode = "1" if rng.random() < 0.1 else "L"
    while top < IMAGE_SIZE:
        size = round(np.exp(rng.uniform(np.log(min_font_size), np.log(48))))
        font = _load_font(str(rng.choice(_FONTS)), size)
        left = int(rng.integers(IMAGE_SIZE // 4))
        is_dark_background = np.asarray(image.crop((left, top, IMAGE_SIZE, top + 1))).mean() < 128
        color = ink or (
            _sample_neutral_color(rng, light=bool(is_dark_background)) if rng.random() < 0.75 else _sample_color(rng)
        )
        for _ in range(rng.integers(1, 4)):
            words = ["".join(rng.choice(_LETTERS, rng.integers(1, 10))) for _ in range(rng.integers(2, 12))]
            draw.text((left, top), " ".join(words), color, font)
            top += round(size * rng.uniform(1.15, 1.7))
        top += int(rng.integers(30))


def _sample_neutral_color(rng: Generator, *, light: bool) -> Color:
    shade = 0 if rng.random() < 0.45 else int(rng.integers(90))
    tint = rng.integers(8, size=3) * (shade > 0) * (rng.random() < 0.5)
    return tuple((255 - shade // 2 - tint if light else shade + tint).tolist())


def _sample_color(rng: Generator) -> Color:
    if rng.random() < 0.3:
        return _sample_neutral_color(rng, light=rng.random() < 0.5)
    return tuple(rng.integers(-30, 286, 3).clip(0, 255).tolist())


@cache
def _load_font(name: str, size: int) -> ImageFont.FreeTypeFont:
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), size)
