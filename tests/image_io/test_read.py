"""The one reader, for every format."""

import io
import os
import struct
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import Base

from hdcn.errors import ImageDecodeError
from hdcn.image_io.read import read_header, read_image
from helpers import run_cli
from image_helpers import (
    FACE,
    WEIGHTS_OPTIONS,
    XMP,
    encode_png,
    get_upscale_error,
    make_camera_exif,
    run_external_tool,
    upscale_file,
)

SUFFIXES = ["png", "jpg", "bmp", "gif", "webp", "avif", "tif", "ppm", "jp2", "tga", "pcx", "qoi", "dds", "ico", "dib"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_8_bit_pixels_match_pillow_regardless_of_suffix(suffix):
    Image.fromarray(FACE).save(f"a.{suffix}")
    expected = np.asarray(Image.open(f"a.{suffix}").convert("RGB"))
    path = Path(f"a.{suffix}").rename("misnamed.jpeg")
    assert np.array_equal(read_image(path)[0], expected)
    assert read_header(path).shape == expected.shape[:2]


@pytest.mark.parametrize(
    "options", ["a.ppm", "-depth 12 a.ppm", "-compress none a.ppm", "-separate -delete 1,2 a.pgm", "a.jp2"]
)
def test_ppm_and_jpeg2000_keep_16_bits(options):
    pixels_16_bit = FACE * np.uint16(200)
    Path("a.png").write_bytes(encode_png(pixels_16_bit))
    run_external_tool("convert", "a.png", *options.split())
    pixels = read_image(Path(options.split()[-1]))[0]
    np.testing.assert_allclose(pixels, pixels_16_bit[..., : pixels.shape[2]], atol=32 * ("12" in options), strict=True)


def make_flat_jpeg(width, height):
    """Return a valid JPEG of constant gray, by repeating the restart interval of one row of blocks."""
    file = io.BytesIO()
    Image.new("L", (width, 8), 90).save(file, "JPEG", restart_marker_rows=1)
    data = file.getvalue().replace(struct.pack(">BHH", 8, 8, width), struct.pack(">BHH", 8, height, width))
    scan_offset = data.index(b"\xff\xda") + 10
    interval = data[scan_offset:-2]
    intervals = (bytes([0xFF, 0xD0 + index % 8]) + interval for index in range(height // 8 - 1))
    return data[:-2] + b"".join(intervals) + data[-2:]


@pytest.mark.filterwarnings("error")
def test_200_megapixel_jpeg_is_decoded():
    Path("a.jpg").write_bytes(make_flat_jpeg(16384, 12288))
    pixels, _ = read_image(Path("a.jpg"))
    assert pixels.shape == (12288, 16384, 1)
    assert (pixels.min(), pixels.max()) == (90, 90)


@pytest.mark.filterwarnings("error")
def test_48_megapixel_avif_is_decoded():
    Image.new("L", (8000, 6000), 90).save("a.avif", speed=10, subsampling="4:0:0")
    pixels, _ = read_image(Path("a.avif"))
    assert pixels.shape == (6000, 8000, 1)
    assert (pixels.min(), pixels.max()) == pytest.approx((90, 90), abs=1)


def test_pixel_limit_is_checked_on_header():
    Path("a.jpg").write_bytes(make_flat_jpeg(17000, 17000))
    with pytest.raises(ImageDecodeError) as raised:
        read_header(Path("a.jpg"))
    assert (raised.value.parameter, raised.value.value) == ("size", (17000, 17000))


def test_jpeg_with_stray_bytes_between_segments_is_decoded():
    Image.fromarray(FACE).save("a.jpg")
    expected = np.asarray(Image.open("a.jpg"))
    Path("a.jpg").write_bytes(Path("a.jpg").read_bytes().replace(b"\xff\xc0", b"\0\1\xff\xff\xc0", 1))
    assert np.array_equal(read_image(Path("a.jpg"))[0], expected)


def test_12_bit_jpeg_is_rejected_as_unsupported():
    Path("a.jpg").write_bytes(imagecodecs.jpeg8_encode(FACE * np.uint16(16)))
    error = get_upscale_error(ImageDecodeError, "a.jpg")
    assert (error.parameter, error.value) == ("bit_depth", 12)


def test_reading_changes_no_pillow_global_and_imports_lazily():
    for suffix in "png", "jpg", "bmp", "tif", "avif":
        Image.fromarray(FACE).save(f"a.{suffix}", exif=make_camera_exif().tobytes())
    code = """
import copy, sys, warnings
from pathlib import Path
import numpy
from PIL import Image, TiffImagePlugin, TiffTags
Image.init()
def get_state():
    return copy.deepcopy([Image.MAX_IMAGE_PIXELS, Image.OPEN, TiffImagePlugin.OPEN_INFO, TiffTags.TAGS_V2_GROUPS])
before = get_state()
import hdcn.image_io.write
from hdcn.image_io.read import read_image
for name in "a.png", "a.jpg", "a.bmp":
    read_image(Path(name))
assert not {"imagecodecs", "tifffile", "pillow_heif", "isal"} & set(sys.modules)
for name in "a.tif", "a.avif":
    read_image(Path(name))
assert get_state() == before
assert "pillow_heif" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("error")
def test_truncated_exif_raises_no_warning():
    Image.fromarray(FACE).save("a.jpg", exif=make_camera_exif().tobytes()[:-30])
    assert read_image(Path("a.jpg"))[1].tags.get_entry(Base.Make).data == b"Camera\0"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
def test_non_image_is_rejected_with_its_cause():
    os.mkfifo("pipe.png")
    for name, content in ("empty.png", b""), ("text.png", b"Some words. " * 9), ("a.nef", b"II*\0"):
        Path(name).write_bytes(content)
    parameters = {"pipe.png": "path", "empty.png": "file_size", "text.png": "format", "a.nef": "format"}
    for name, parameter in parameters.items():
        assert get_upscale_error(ImageDecodeError, name).parameter == parameter


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "avif", "jxl", "bmp"])
def test_corrupt_file_never_crashes_and_truncated_file_is_rejected(suffix):
    Image.fromarray(FACE).save("source.jpg", exif=make_camera_exif(), dpi=(72, 72), xmp=XMP)
    original = upscale_file("source.jpg", "--format", suffix).read_bytes()
    rng = np.random.default_rng(0)
    Path("in").mkdir()
    for n in range(40):
        offset = int(rng.integers(400)) if n % 2 else len(original) - 4 - int(rng.integers(400))
        Path(f"in/{n}.{suffix}").write_bytes(original[:offset] + rng.bytes(1) + original[offset + 1 :])
    Path(f"in/truncated.{suffix}").write_bytes(original[: len(original) // 2])
    result = run_cli("upscale", *WEIGHTS_OPTIONS, "in", "--width=100")
    failures = [line for line in result.err.splitlines() if line.startswith("hdcn: ")]
    assert len(failures) + len(result.out.splitlines()) == 41
    assert get_upscale_error(ImageDecodeError, f"in/truncated.{suffix}").parameter == "content"


def test_16_bit_psd_is_rejected_as_unsupported():
    run_external_tool("convert", "-size", "4x4", "gradient:red-blue", "-depth", "16", "a.psd")
    error = get_upscale_error(ImageDecodeError, "a.psd")
    assert (error.parameter, error.value) == ("bit_depth", 16)


def test_2_bit_bmp_is_rejected_as_unsupported(tmp_path):
    path = tmp_path / "two-bit.bmp"
    Image.new("P", (4, 4)).save(path)
    content = path.read_bytes()
    path.write_bytes(content[:28] + b"\2" + content[29:])
    assert get_upscale_error(ImageDecodeError, path).parameter == "encoding"
