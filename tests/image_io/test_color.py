"""Color spaces and palettes keep their appearance in every output format."""

import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from PIL.ExifTags import Base

from hdcn.errors import ImageEncodeError
from hdcn.image_io.read import read_image
from image_helpers import FACE, encode_png, get_upscale_error, run_external_tool, run_upscale, upscale_file

SRGB_CHRM = struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
BT2020_CHRM = struct.pack(">8I", 31270, 32900, 70800, 29200, 17000, 79700, 13100, 4600)
NON_PNG_SUFFIXES = ["jpg", "tif", "webp", "avif", "jxl", "bmp"]


def read_color(path, target_profile="srgb"):
    """Return the color of the first pixel, converted from the file's color space to `target_profile`."""
    pixels, metadata = read_image(Path(path))
    profile = metadata.icc_profile or imagecodecs.cms_profile("srgb")
    color = pixels[:1, :1].copy() if pixels.shape[2] == 3 else pixels[:1, :1, 0].copy()
    spaces = {"colorspace": "rgb" if color.ndim == 3 else "gray", "outcolorspace": "rgb"}
    converted = imagecodecs.cms_transform(color, profile, imagecodecs.cms_profile(target_profile), **spaces)
    return tuple(converted[0, 0].tolist())


@pytest.mark.parametrize("multiplier", [1, 256, 257])
def test_tiff_palette_of_8_bit_colors_is_read_at_any_scaling(multiplier):
    palette = np.zeros((3, 256), np.uint16)
    palette[:, 1] = np.multiply([200, 40, 40], multiplier)
    tifffile.imwrite("a.tif", np.ones((8, 8), np.uint8), colormap=palette)
    assert Image.open(upscale_file("a.tif", "--format=png")).getpixel((4, 4)) == (200, 40, 40)


def test_tiff_palette_of_16_bit_colors_keeps_16_bits():
    palette = np.random.default_rng(0).integers(0, 65536, (3, 256), np.uint16)
    tifffile.imwrite("a.tif", FACE[..., 0], colormap=palette)
    np.testing.assert_array_equal(read_image(Path("a.tif"))[0], palette.T[FACE[..., 0]], strict=True)


@pytest.mark.parametrize("suffix", NON_PNG_SUFFIXES)
def test_png_primaries_keep_their_appearance_in_other_formats(suffix):
    color = np.array([170, 120, 90])
    bt2020_to_srgb = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
    linear = bt2020_to_srgb @ ((color / 255 + 0.055) / 1.055) ** 2.4
    expected = 255 * (1.055 * linear ** (1 / 2.4) - 0.055)
    Path("a.png").write_bytes(encode_png(np.full((8, 8, 3), color, np.uint8), chunk=(b"cHRM", BT2020_CHRM)))
    assert read_color(upscale_file("a.png", "--format", suffix)) == pytest.approx(tuple(expected), abs=3)


@pytest.mark.parametrize("suffix", NON_PNG_SUFFIXES)
@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3)])
@pytest.mark.parametrize("chunk", [(b"gAMA", struct.pack(">I", 100000)), (b"cICP", bytes([1, 8, 0, 1]))])
def test_linear_png_keeps_its_appearance_in_other_formats(chunk, shape, suffix):
    Path("a.png").write_bytes(encode_png(np.full(shape, 128, np.uint8), chunk=chunk))
    assert read_color(upscale_file("a.png", "--format", suffix)) == pytest.approx((188, 188, 188), abs=2)


@pytest.mark.parametrize("chunk", [(b"cHRM", SRGB_CHRM), (b"gAMA", struct.pack(">I", 45455))])
def test_png_chunks_that_describe_srgb_add_no_profile(chunk):
    Path("a.png").write_bytes(encode_png(FACE, chunk=chunk))
    assert "icc_profile" not in Image.open(upscale_file("a.png", "--format=jpg")).info


def test_degenerate_png_primaries_are_rejected_outside_png():
    Path("a.png").write_bytes(encode_png(FACE, chunk=(b"cHRM", bytes(32))))
    assert get_upscale_error(ImageEncodeError, "a.png", "jpg").parameter == "color_space"


def test_png_light_levels_are_reported_as_dropped_outside_png():
    Path("a.png").write_bytes(encode_png(FACE, chunk=(b"cLLI", struct.pack(">II", 10**7, 10**6))))
    assert "HDR light levels" in run_upscale("a.png", "--format=jpg").err
    assert run_upscale("a.png").err == ""


def test_strip_keeps_tiff_primaries():
    primaries = (708, 1000, 292, 1000, 170, 1000, 797, 1000, 131, 1000, 46, 1000)
    tifffile.imwrite("a.tif", FACE, extratags=[(Base.PrimaryChromaticities, "2I", 6, primaries)])
    with tifffile.TiffFile(upscale_file("a.tif", "--strip")) as file:
        assert file.pages.first.tags.valueof(Base.PrimaryChromaticities) == primaries


@pytest.mark.parametrize("distance", [0, 0.5])
@pytest.mark.parametrize("suffix", ["jxl", "png"])
def test_wide_gamut_jpeg_xl_is_not_clipped_to_srgb(suffix, distance):
    color = (40, 220, 60)  # outside sRGB
    Image.new("RGB", (16, 16), color).save("a.png", icc_profile=imagecodecs.cms_profile("adobergb"))
    run_external_tool("cjxl", "a.png", "b.jxl", "-d", distance)
    path = upscale_file("b.jxl", *["--format=png"] if suffix == "png" else [])
    assert path.suffix == f".{suffix}"
    assert read_color(path, "adobergb") == pytest.approx(color, abs=6)


def test_jpeg_xl_output_keeps_its_profile_for_an_independent_decoder():
    profile = imagecodecs.cms_profile("adobergb")
    Image.fromarray(FACE).save("a.png", icc_profile=profile)
    run_external_tool("djxl", upscale_file("a.png", "--format=jxl"), "decoded.png")
    assert Image.open("decoded.png").info["icc_profile"] == profile
