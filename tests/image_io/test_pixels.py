"""Orientation, depth, color and transparency."""

import io
import struct
import subprocess
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps, PngImagePlugin
from PIL.ExifTags import Base

from hdcn.image_io.metadata import Metadata
from hdcn.image_io.read import read_image
from hdcn.image_io.write import Encoding
from helpers import HDCN_COMMAND, read_astronaut_image
from image_helpers import (
    FACE,
    WEIGHTS_OPTIONS,
    compute_bicubic_error,
    encode_png,
    get_upscale_error_line,
    make_camera_exif,
    run_upscale,
    upscale_file,
)
from matlab_compat import imresize, psnr


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "16_bit.png", "16_bit.tif"])
def test_exif_orientation_is_applied_once(name, orientation):
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    Image.fromarray(FACE).save("displayed.png", exif=exif)
    if name == "16_bit.png":
        Path(name).write_bytes(encode_png(FACE * np.uint16(257), exif.tobytes()))
    elif name == "16_bit.tif":
        tifffile.imwrite(name, FACE * np.uint16(257), extratags=[(274, "H", 1, orientation)])
    else:
        Image.fromarray(FACE).save(name, exif=exif, **{"quality": 98} if name == "a.jpg" else {})
    result = Image.open(upscale_file(name))
    assert result.getexif().get(Base.Orientation, 1) == 1
    expected = imresize(np.asarray(ImageOps.exif_transpose(Image.open("displayed.png"))), 2)
    assert np.corrcoef(np.ravel(result), expected.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "avif", "jxl", "bmp"])
def test_output_file_holds_the_upscaled_pixels(suffix):
    Image.fromarray(read_astronaut_image()[260:340, 120:200]).save("a.png")
    result = read_image(upscale_file("a.png", "--format", suffix))[0]
    exact = np.asarray(Image.open(upscale_file("a.png")))
    assert psnr(result, exact) > 42 if suffix in ("jpg", "avif") else np.array_equal(result, exact)


def test_output_compression_follows_input():
    Image.fromarray(FACE).save("a.jpg")
    Image.fromarray(FACE).save("q95.jpg", quality=95)
    result = Image.open(upscale_file("a.jpg"))
    assert result.quantization == Image.open("q95.jpg").quantization
    assert {layer[1:3] for layer in result.layer} == {(1, 1)}  # no subsampling
    assert Image.open(upscale_file("a.jpg", "--quality=50")).quantization != result.quantization
    for lossless in True, False:
        Image.fromarray(FACE).save("a.webp", lossless=lossless, exif=make_camera_exif())
        assert (b"VP8L" in upscale_file("a.webp").read_bytes()[:64]) == lossless


def draw_disc():
    image = Image.new("RGBA", (40, 40), (0, 255, 0, 0))
    ImageDraw.Draw(image).ellipse((10, 10, 30, 30), (255, 0, 0, 255))
    return image


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "bmp"])
def test_transparent_pixels_leave_no_color_fringe(suffix):
    draw_disc().save("a.png")
    result = np.asarray(Image.open(upscale_file("a.png", "--format", suffix)))
    assert np.abs(result[result[..., 3] > 0][:, :3] - [255, 0, 0]).max() <= 1
    assert result[:14, :, 3].max() == 0
    assert result[30:50, 30:50, 3].min() == 255


@pytest.mark.parametrize(("mode", "expected_mode"), [("LA", "LA"), ("P", "RGBA"), ("keyed", "RGBA")])
def test_gray_palette_and_color_key_transparency_is_preserved(mode, expected_mode):
    if mode == "keyed":
        draw_disc().convert("RGB").save("a.png", transparency=(0, 255, 0))
    else:
        draw_disc().convert(mode).save("a.png")
    result = Image.open(upscale_file("a.png"))
    assert (result.mode, result.getpixel((0, 0))[-1], result.getpixel((40, 40))[-1]) == (expected_mode, 0, 255)


def test_loss_of_alpha_or_bit_depth_is_reported():
    draw_disc().save("a.png")
    assert "composited on white" in run_upscale("a.png", "-o", "a.jpg").err
    assert Image.open("a.jpg").getpixel((0, 0)) == (255, 255, 255)
    Path("16_bit.png").write_bytes(encode_png(np.full((8, 8, 3), 65535, np.uint16)))
    assert "rounded to 8" in run_upscale("16_bit.png", "-o", "16_bit.bmp").err
    assert np.min(Image.open("16_bit.bmp")) >= 254


@pytest.mark.parametrize("target", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("gain", [1, 257])
def test_16_bit_input_keeps_bit_depth_and_brightness(channels, gain, target):
    pixels = np.dstack([FACE, FACE[..., :1] | 128])[..., 4 - channels :] * np.uint16(gain)
    Path("a.png").write_bytes(encode_png(pixels, make_camera_exif().tobytes()))
    path = upscale_file("a.png", "--format", target)
    result = np.atleast_3d(tifffile.imread(path) if target == "tif" else imagecodecs.png_decode(path.read_bytes()))
    assert (result.dtype, result.shape) == (np.uint16, (40, 80, channels))
    assert result.mean(axis=(0, 1)) == pytest.approx(pixels.mean(axis=(0, 1)), rel=0.02)
    reread, metadata = read_image(path)
    assert np.array_equal(reread, result)
    assert metadata.tags.get_entry(Base.Make).data == b"Camera\0"


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("LAB", "a.tif"), ("P", "a.bmp")])
def test_cmyk_lab_and_palette_are_converted_to_rgb(mode, name):
    Image.fromarray(FACE).convert(mode, palette=Image.Palette.ADAPTIVE).save(name)
    assert compute_bicubic_error(np.asarray(Image.open(upscale_file(name))), FACE) < 6


def test_gray_stays_gray_and_matches_rgb_result():
    Image.fromarray(FACE[..., 0]).save("gray.png")
    Image.fromarray(FACE[..., 0]).convert("RGB").save("rgb.png")
    gray, rgb = (Image.open(upscale_file(name, "--precision=fp32")) for name in ("gray.png", "rgb.png"))
    assert gray.mode == "L"
    np.testing.assert_allclose(np.asarray(rgb), np.dstack([gray] * 3), atol=1)
    Image.fromarray(FACE[..., 0] > 128).save("fax.tif", compression="group4")
    assert Image.open(upscale_file("fax.tif")).mode == "L"


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.avif", "a.jxl"])
def test_animation_is_rejected(name):
    if name == "a.jxl":
        Path(name).write_bytes(imagecodecs.jpegxl_encode(np.stack([FACE, ~FACE])))
    else:
        Image.fromarray(FACE).save(name, save_all=True, append_images=[Image.fromarray(~FACE)])
    assert "animation" in get_upscale_error_line(name)
    assert list(Path().glob("a_x2.*")) == []


def save_gray_png(bits, rows, *chunks, interlaced=False):
    """Two pixels wide and one high."""
    with Path("a.png").open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        header = b"IHDR", struct.pack(">IIBxxx?", 2, 1, bits, interlaced)
        for chunk in header, *chunks, (b"IDAT", zlib.compress(rows)), (b"IEND", b""):
            PngImagePlugin.putchunk(file, *chunk)
    return Path("a.png")


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_transparent_gray_level_is_scaled_at_low_bit_depths(bits):
    max_value = 2**bits - 1
    path = save_gray_png(bits, bytes([0, max_value << 8 - bits]), (b"tRNS", bytes([0, max_value])))
    assert read_image(path)[0].tolist() == [[[255, 0], [0, 255]]]


def test_interlaced_16_bit_png_is_read_without_warnings():
    assert read_image(save_gray_png(16, b"\0\1\2\0\3\4", interlaced=True))[0].tolist() == [[[0x0102], [0x0304]]]
    assert (
        subprocess.run([*HDCN_COMMAND, "upscale", "a.png", *WEIGHTS_OPTIONS], capture_output=True, check=True).stderr
        == b""
    )


@given(st.integers(1, 400), st.integers(1, 400), st.integers(1, 4), st.sampled_from(["u1", "u2"]), st.booleans())
def test_png_and_tiff_round_trip_through_independent_decoders(height, width, channels, dtype, is_rotated):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (height, width, channels), dtype, True)
    pixels = np.rot90(pixels) if is_rotated else pixels
    for name, decode in ("PNG", imagecodecs.png_decode), ("TIFF", imagecodecs.tiff_decode):
        file = io.BytesIO()
        Encoding(name, None).write(file, [(pixels, Metadata())])
        np.testing.assert_array_equal(np.atleast_3d(decode(file.getvalue())), pixels, strict=True)
