"""HEIC, AVIF, JPEG XL and GIF, and HDR."""

import io
import struct
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import Base

from hdcn.errors import ImageEncodeError, MissingDependencyError
from hdcn.image_io.read import read_header, read_image
from image_helpers import (
    FACE,
    PROFILE,
    XMP,
    compute_bicubic_error,
    encode_png,
    get_upscale_error,
    make_camera_exif,
    run_external_tool,
    run_upscale,
    upscale_file,
)

FACE_16_BIT = FACE * np.uint16(257)
HALF_TRANSPARENT = np.dstack([FACE, np.repeat([0, 255], 20).astype(np.uint8) * np.ones((20, 1), np.uint8)])
PQ = (9, 16)
HLG = (9, 18)
DISPLAY_P3 = (12, 13)
P3_ORANGE = (200, 100, 50)
SRGB_ORANGE = (215, 93, 31)  # the same color


def save_heic(pixels, **options):
    Image.fromarray(pixels).save("source.png", **options)
    run_external_tool("heif-enc", "-q", "95", "source.png", "-o", "a.heic")


def save_avif(pixels, codes, bits=8):
    data = imagecodecs.avif_encode(np.ascontiguousarray(pixels), level=95, bitspersample=bits, pixelformat="yuv444")
    offset = data.index(b"colrnclx") + 8
    Path("a.avif").write_bytes(data[:offset] + struct.pack(">HH", *codes) + data[offset + 4 :])


def test_directory_of_heic_jpeg_and_video_is_upscaled():
    save_heic(FACE)
    Path("phone").mkdir()
    Path("a.heic").rename("phone/IMG_1.HEIC")
    Image.fromarray(FACE).save("phone/IMG_2.JPG")
    Path("phone/IMG_1.MOV").write_bytes(b"a live photo's video")
    (warning,) = run_upscale("phone").err.splitlines()
    assert "IMG_1.HEIC" in warning
    assert "JPEG" in warning
    assert sorted(path.name for path in Path("phone_x2").iterdir()) == ["IMG_1.jpg", "IMG_2.JPG"]
    assert compute_bicubic_error(np.asarray(Image.open("phone_x2/IMG_1.jpg")), FACE) < 4


def test_heic_keeps_profile_and_exif_and_ignores_exif_orientation():
    save_heic(FACE, icc_profile=PROFILE)
    run_external_tool("exiftool", "-Make=Camera", "-Orientation#=6", "a.heic")
    result = Image.open(upscale_file("a.heic"))
    assert (result.size, result.info["icc_profile"]) == ((80, 40), PROFILE)
    assert (result.getexif()[Base.Make], result.getexif().get(Base.Orientation)) == ("Camera", None)


def test_heic_with_alpha_becomes_png():
    save_heic(HALF_TRANSPARENT)
    result = Image.open(upscale_file("a.heic"))
    assert (result.format, result.getpixel((0, 0))[3] < 3, result.getpixel((79, 0))[3] > 252) == ("PNG", True, True)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_avif_is_oriented_and_keeps_metadata_and_alpha(orientation):
    exif = make_camera_exif()
    exif[Base.Orientation] = orientation
    Image.fromarray(HALF_TRANSPARENT).save("a.avif", exif=exif, icc_profile=PROFILE, xmp=XMP, quality=95)
    result = Image.open(upscale_file("a.avif"))
    assert (result.format, result.info["icc_profile"], result.getexif()[Base.Make]) == ("AVIF", PROFILE, "Camera")
    assert Base.Orientation not in result.getexif()
    assert b"Ada" in result.info["xmp"]
    assert (
        compute_bicubic_error(
            np.asarray(result)[..., 3], np.asarray(ImageOps.exif_transpose(Image.open("a.avif")))[..., 3]
        )
        < 1
    )


@pytest.mark.parametrize("bits", [10, 12])
def test_high_bit_depth_avif_becomes_16_bit_png(bits):
    save_avif(FACE_16_BIT >> 16 - bits, (1, 13), bits)
    result = imagecodecs.png_decode(upscale_file("a.avif").read_bytes())
    assert result.dtype == np.uint16
    assert compute_bicubic_error(result, FACE) < 2


def test_lossless_avif_becomes_png():
    Path("a.avif").write_bytes(imagecodecs.avif_encode(FACE.copy(), level=100))
    assert upscale_file("a.avif").suffix == ".png"


@pytest.mark.parametrize("codes", [PQ, HLG])
@pytest.mark.parametrize("name", ["a.avif", "a.png"])
def test_hdr_keeps_transfer_function_or_is_rejected(name, codes):
    save_avif(FACE_16_BIT >> 6, codes, 10)
    Path("a.png").write_bytes(encode_png(FACE_16_BIT, chunk=(b"cICP", bytes([*codes, 0, 1]))))
    for options in [], ["--strip"]:
        assert b"cICP" + bytes([*codes, 0, 1]) in upscale_file(name, *options).read_bytes()
    for target in "jpg", "tif", "webp", "avif", "jxl", "bmp":
        error = get_upscale_error(ImageEncodeError, name, target)
        assert (error.parameter, error.value[:2]) == ("color_space", codes)


def test_wide_gamut_cicp_becomes_icc_profile():
    save_avif(np.full((16, 16, 3), P3_ORANGE, np.uint8), DISPLAY_P3)
    result = Image.open(upscale_file("a.avif", "--format=jpg"))
    displayed = ImageCms.profileToProfile(result, io.BytesIO(result.info["icc_profile"]), io.BytesIO(PROFILE))
    assert displayed.getpixel((8, 8)) == pytest.approx(SRGB_ORANGE, abs=3)


@pytest.mark.parametrize("lossless", [True, False])
@pytest.mark.parametrize("pixels", [FACE, FACE[..., 0], HALF_TRANSPARENT, FACE_16_BIT], ids=range(4))
def test_jpeg_xl_keeps_format_bit_depth_and_losslessness(pixels, lossless):
    Path("a.png").write_bytes(encode_png(pixels))
    run_external_tool("cjxl", "a.png", "a.jxl", "-d", 0 if lossless else 0.3)
    path = upscale_file("a.jxl")
    result = imagecodecs.jpegxl_decode(path.read_bytes())
    assert (result.dtype, result.shape) == (pixels.dtype, (40, 80, *pixels.shape[2:]))
    assert result[:, 44:].mean() == pytest.approx(pixels[:, 22:].mean(), rel=0.02)
    assert read_header(Path("a.jxl")).lossless == read_header(path).lossless == lossless


def test_recompressed_jpeg_in_jpeg_xl_is_oriented_and_keeps_metadata():
    exif = make_camera_exif()
    profile = imagecodecs.cms_profile("adobergb")
    exif[Base.Orientation] = 6
    Image.fromarray(FACE).save("a.jpg", exif=exif, icc_profile=profile, quality=98)
    run_external_tool("cjxl", "a.jpg", "a.jxl")
    assert not read_header(Path("a.jxl")).lossless
    result = Image.open(upscale_file("a.jxl", "--format=jpg"))
    assert (result.info["icc_profile"], result.getexif()[Base.Make]) == (profile, "Camera")
    assert Base.Orientation not in result.getexif()
    assert compute_bicubic_error(np.asarray(result), np.rot90(FACE, -1)) < 4


def test_hdr_jpeg_xl_keeps_transfer_function():
    Image.fromarray(FACE).save("a.ppm")
    run_external_tool("cjxl", "a.ppm", "a.jxl", "-x", "color_space=RGB_D65_202_Rel_PeQ")
    result = upscale_file("a.jxl").read_bytes()
    assert b"cICP" + bytes(PQ) in result
    assert compute_bicubic_error(imagecodecs.png_decode(result), FACE) < 6
    assert get_upscale_error(ImageEncodeError, "a.jxl", "jxl").parameter == "color_space"


def test_bmp_output_is_converted_to_srgb():
    save_avif(np.full((16, 16, 3), P3_ORANGE, np.uint8), DISPLAY_P3)
    assert "converted to sRGB" in run_upscale("a.avif", "--format=bmp").err
    pixels, metadata = read_image(Path("a_x2.bmp"))
    assert metadata.icc_profile is None
    assert pixels[8, 8].tolist() == pytest.approx(SRGB_ORANGE, abs=3)
    Image.new("LA", (8, 8), (128, 200)).save("a.png", icc_profile=imagecodecs.cms_profile("gray", gamma=1.0))
    pixels, _ = read_image(upscale_file("a.png", "--format=bmp"))
    assert pixels[4, 4].tolist() == pytest.approx((188, 188, 188, 200), abs=1)


def test_still_gif_becomes_png_with_alpha():
    Image.fromarray(HALF_TRANSPARENT).save("a.gif")
    assert "PNG" in run_upscale("a.gif").err
    assert [Image.open("a_x2.png").getpixel((x, 0))[3] for x in (0, 79)] == [0, 255]


def test_lossless_heic_becomes_png():
    Image.fromarray(FACE).save("source.png")
    run_external_tool("heif-enc", "-L", "-p", "chroma=444", "--matrix_coefficients=0", "source.png", "-o", "a.heic")
    assert upscale_file("a.heic").suffix == ".png"


def test_still_heic_with_hevc_brand_is_accepted():
    save_heic(FACE)
    Path("a.heic").write_bytes(Path("a.heic").read_bytes().replace(b"mif1heic", b"mif1hevc", 1))
    assert b"hevc" in Path("a.heic").read_bytes()[:32]
    assert read_header(Path("a.heic")).shape == (20, 40)


def test_avif_clean_aperture_crop_is_applied():
    Image.fromarray(FACE).save("a.avif", icc_profile=bytes(28))  # this box is as long as the crop's, which replaces it
    original = np.asarray(Image.open("a.avif"))
    crop = struct.pack(">8i", 24, 1, 10, 1, -6, 1, -1, 1)
    data = bytearray(Path("a.avif").read_bytes().replace(b"colrprof" + bytes(28), b"clap" + crop))
    data[data.index(b"ipma") + 15 + 3] |= 0x80  # marks the fourth property as essential, which a crop must be
    Path("a.avif").write_bytes(data)
    assert read_header(Path("a.avif")).shape == (10, 24)
    assert np.array_equal(read_image(Path("a.avif"))[0], original[4:14, 2:26])


def test_avif_ignores_xmp_orientation_and_reports_dropped_video():
    Image.fromarray(FACE).save("a.avif", xmp=b'<x tiff:Orientation="6" Item:Semantic="MotionPhoto"/>')
    assert "gain maps or videos (1)" in run_upscale("a.avif").err
    assert Image.open("a_x2.avif").size == (80, 40)


@pytest.mark.parametrize("name", ["a.gif", "a.jp2", "a.psd"])
def test_unread_xmp_is_reported_as_dropped(name):
    Image.fromarray(FACE).save("a.png")
    run_external_tool("convert", "a.png", name)
    assert "dropped" not in run_upscale(name).err
    run_external_tool("exiftool", "-XMP:Creator=Ada", name)
    assert "dropped: the XMP" in run_upscale(name, "--overwrite").err


def test_heic_without_pillow_heif_names_the_package(monkeypatch):
    save_heic(FACE)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert get_upscale_error(MissingDependencyError, "a.heic").value == "pillow_heif"


@pytest.mark.parametrize("pixels", [FACE, FACE[..., 0], HALF_TRANSPARENT], ids=["rgb", "gray", "rgba"])
@pytest.mark.parametrize("value_range", ["full", "limited"])
def test_avif_without_pillow_heif_matches_pillow(monkeypatch, value_range, pixels):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    Image.fromarray(pixels).save("a.avif", range=value_range, subsampling="4:2:0" if pixels.ndim == 3 else "4:0:0")
    actual, metadata = read_image(Path("a.avif"))
    np.testing.assert_allclose(actual, np.atleast_3d(Image.open("a.avif")), atol=1, strict=True)
    assert metadata.dropped == ()


@pytest.mark.parametrize("pixels", [FACE, HALF_TRANSPARENT], ids=["rgb", "rgba"])
def test_heic_reports_additional_images_but_not_thumbnails_or_alpha(pixels):
    Image.fromarray(np.tile(pixels, (8, 4, 1))).save("a.png")
    run_external_tool("heif-enc", "-t", "64", "a.png", "-o", "one.heic")
    run_external_tool("heif-enc", "a.png", "a.png", "-o", "two.heic")
    assert read_image(Path("one.heic"))[1].dropped == ()
    assert len(read_image(Path("two.heic"))[1].dropped) == 1


def test_premultiplied_jpeg_xl_gets_straight_alpha():
    alpha = np.full(FACE.shape[:2], 128, np.uint8)
    Path("a.jxl").write_bytes(imagecodecs.jpegxl_encode(np.dstack([FACE // 2, alpha]), extrasample="assocalpha"))
    np.testing.assert_allclose(read_image(Path("a.jxl"))[0], np.dstack([FACE, alpha]), atol=3)


@pytest.mark.parametrize(("bit_depth", "dtype"), [(4, np.uint8), (10, np.uint16)])
def test_jpeg_xl_samples_are_scaled_to_the_full_range(bit_depth, dtype):
    pixels = np.array([[0, 2**bit_depth - 1]], dtype)
    Path("a.jxl").write_bytes(imagecodecs.jpegxl_encode(pixels, bitspersample=bit_depth))
    assert read_image(Path("a.jxl"))[0].tolist() == [[[0], [np.iinfo(dtype).max]]]


def test_jpeg_xl_extra_channel_is_dropped_with_warning():
    Path("a.jxl").write_bytes(imagecodecs.jpegxl_encode(np.dstack([FACE, FACE[..., 0]]), extrasample="unspecified"))
    pixels, metadata = read_image(Path("a.jxl"))
    assert np.array_equal(pixels, FACE)
    assert len(metadata.dropped) == 1


def test_bmp_output_keeps_the_resolution_of_each_axis():
    Image.fromarray(FACE).save("a.png", dpi=(100, 200))
    assert Image.open(upscale_file("a.png", "--format=bmp")).info["dpi"] == pytest.approx((200, 400), abs=0.1)
