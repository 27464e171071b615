"""TIFF in its many layouts, with pages and calibration."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from PIL.ExifTags import Base

from hdcn.errors import ImageDecodeError, ImageEncodeError
from hdcn.image_io.pixels import get_max_value
from hdcn.image_io.read import read_header, read_image, read_pages
from hdcn.image_io.y_channel import read_y_channel
from image_helpers import (
    FACE,
    compute_bicubic_error,
    get_upscale_error,
    run_external_tool,
    run_upscale,
    upscale_file,
)


@pytest.mark.parametrize("kind", ["planar", "big-endian", "white is zero", "premultiplied", "infrared", "cmyk"])
def test_16_bit_tiff_is_read_in_every_layout(kind):
    pixels_16_bit = expected = FACE * np.uint16(257)
    if kind == "planar":
        tifffile.imwrite("a.tif", np.moveaxis(pixels_16_bit, 2, 0), photometric="rgb", planarconfig="separate")
    elif kind == "big-endian":
        tifffile.imwrite("a.tif", pixels_16_bit, byteorder=">", compression="lzw")
    elif kind == "white is zero":
        tifffile.imwrite("a.tif", ~pixels_16_bit[..., 0], photometric="miniswhite")
        expected = pixels_16_bit[..., :1]
    elif kind == "infrared":
        tifffile.imwrite("a.tif", pixels_16_bit[..., :2], photometric="minisblack", extrasamples=["unspecified"])
        expected = pixels_16_bit[..., :1]
    elif kind == "premultiplied":
        expected = np.dstack([pixels_16_bit, np.full((20, 40), 32768, np.uint16)])
        tifffile.imwrite("a.tif", np.dstack([pixels_16_bit // 2, expected[..., 3]]), extrasamples=["assocalpha"])
    else:
        tifffile.imwrite("a.tif", np.dstack([~pixels_16_bit, np.zeros((20, 40), np.uint16)]), photometric="separated")
    np.testing.assert_allclose(read_image(Path("a.tif"))[0], expected, atol=2, strict=True)


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize(("photometric", "alpha"), [("minisblack", "unassalpha"), ("rgb", "assocalpha")])
def test_planar_8_bit_tiff_keeps_alpha(photometric, alpha, compression):
    expected = np.dstack([FACE if photometric == "rgb" else FACE[..., 0], np.full((20, 40), 128, np.uint8)])
    planes = np.moveaxis(expected, 2, 0).copy()
    planes[:-1] //= 2 if alpha == "assocalpha" else 1
    layout = {"photometric": photometric, "planarconfig": "separate", "extrasamples": [alpha]}
    tifffile.imwrite("a.tif", planes, compression=compression, **layout)
    np.testing.assert_allclose(read_image(Path("a.tif"))[0], expected, atol=2, strict=True)


def test_16_bit_lab_becomes_rgb():
    lab = np.array([[[100, 0, 0], [53.585, 0, 0], [41.521, -4.576, -33.494]]])  # under D50
    stored = np.rint(lab * [655.35, 256, 256]).astype(int).astype(np.uint16)
    tifffile.imwrite("a.tif", stored, photometric="cielab")
    expected = [[[255, 255, 255], [128, 128, 128], [51, 102, 153]]]
    np.testing.assert_allclose(read_image(Path("a.tif"))[0] / 257, expected, atol=0.5)


def test_y_channel_of_rotated_gray_tiff_is_oriented():
    tifffile.imwrite("a.tif", FACE[..., 0], extratags=[(Base.Orientation, "H", 1, 6)])
    assert np.array_equal(read_y_channel(Path("a.tif")), np.rot90(FACE[..., 0], -1))


def save_pages(*pages):
    with tifffile.TiffWriter("a.tif") as file:
        for pixels, options in pages:
            file.write(pixels, metadata=None, **options)


def test_all_pages_except_thumbnails_are_upscaled():
    save_pages(
        (FACE[:4, :8], {"subfiletype": 1}),
        (FACE, {"resolution": (100, 100), "extratags": [(Base.PageName, "s", 0, "one")]}),
        (FACE[:10, :, 0] * np.uint16(257), {"extratags": [(Base.Orientation, "H", 1, 6)]}),
    )
    path = upscale_file("a.tif")
    actual = run_external_tool("identify", "-format", "%wx%h %z %[colorspace],", path)
    assert actual == b"80x40 8 sRGB,20x80 16 Gray,"
    with tifffile.TiffFile(path) as file:
        first, second = file.pages
        assert (first.resolution, first.tags.valueof("PageName")) == ((200, 200), "one")
        assert compute_bicubic_error(first.asarray(), FACE) < 1
        assert compute_bicubic_error(second.asarray(), np.rot90(FACE[:10, :, 0], -1)) < 1
    error = get_upscale_error(ImageEncodeError, "a.tif", "png")
    assert (error.parameter, error.value) == ("page_count", 2)


def test_cyclic_ifd_list_is_read_once():
    save_pages((FACE, {}), (~FACE, {}))
    with tifffile.TiffFile("a.tif") as file:
        first = file.pages.first.offset
        link = file.pages.next_page_offset
    original = Path("a.tif").read_bytes()
    Path("a.tif").write_bytes(original[:link] + struct.pack("=I", first) + original[link + 4 :])
    assert read_header(Path("a.tif")).shapes == [(20, 40)] * 2


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("mode", "compression"), [("1", "group4"), ("YCbCr", "tiff_lzw")])
def test_ccitt_and_ycbcr_tiffs_are_oriented_once(mode, compression, orientation):
    image = Image.fromarray(FACE).convert(mode)
    image.save("a.tif", compression=compression, tiffinfo={Base.Orientation: orientation})
    image.getexif()[Base.Orientation] = orientation
    expected = np.atleast_3d(ImageOps.exif_transpose(image).convert("L" if mode == "1" else "RGB"))
    np.testing.assert_allclose(read_image(Path("a.tif"))[0], expected, atol=2)


def test_tiff_with_missing_last_page_is_rejected():
    save_pages((FACE, {}), (FACE, {}))
    with tifffile.TiffFile("a.tif") as file:
        second = file.pages[1].offset
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:second])
    assert get_upscale_error(ImageDecodeError, "a.tif").parameter == "content"


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *(("1", compression) for compression in ("raw", "group3", "group4", "tiff_ccitt")),
        *((mode, "tiff_lzw") for mode in ("L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "LAB", "YCbCr")),
        *((mode, "jpeg") for mode in ("L", "RGB", "CMYK", "YCbCr")),
    ],
)
def test_8_bit_tiff_pixels_match_pillow(mode, compression):
    image = Image.fromarray(np.dstack([FACE, FACE[::-1, :, 0]])).convert(mode) if "A" in mode[-1] else None
    (image or Image.fromarray(FACE).convert(mode)).save("a.tif", compression=compression)
    expected = Image.open("a.tif").convert({"1": "L", "L": "L", "LA": "LA"}.get(mode, "RGBA" if image else "RGB"))
    assert np.array_equal(read_image(Path("a.tif"))[0], np.atleast_3d(expected))


@pytest.mark.parametrize(
    "options",
    [
        "-depth 12",
        "-depth 4 -colorspace Gray",
        "-colors 16 -type Palette -depth 4",
        "-depth 32 -define quantum:format=floating-point -compress zip -define tiff:predictor=1",
        "-depth 16 -define quantum:format=floating-point -compress zip -define tiff:predictor=1",
        "-define tiff:tile-geometry=16x16 -interlace plane -compress lzw",
        "-colorspace YCbCr -sampling-factor 2x2 -compress jpeg",
        "-monochrome -compress group4 -define tiff:fill-order=lsb",
        "-colorspace CMYK -alpha on",
    ],
)
@pytest.mark.parametrize("kind", ["-define tiff:endian=lsb TIFF:a.tif", "-define tiff:endian=msb TIFF64:a.tif"])
def test_tiff_pixels_match_imagemagick(options, kind):
    Image.fromarray(FACE).save("a.png")
    run_external_tool("convert", "a.png", *options.split(), *kind.split())
    decoded = [
        np.asarray(
            Image.open(io.BytesIO(run_external_tool("convert", path, "-colorspace", "sRGB", "-depth", "8", "ppm:-")))
        )
        for path in ("a.tif", upscale_file("a.tif"))
    ]
    assert compute_bicubic_error(decoded[1], decoded[0]) < 1.5


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("f4", -3.5, 900), ("f8", 0, 50), ("i2", -900, 900), ("u4", 0, 1e9)]
)
def test_float_signed_and_32_bit_samples_keep_dtype_and_range(dtype, low, high):
    tifffile.imwrite("a.tif", (FACE[..., 0] / 255 * (high - low) + low).astype(dtype))
    result = tifffile.imread(upscale_file("a.tif"))
    assert result.dtype == dtype
    assert compute_bicubic_error(np.rint((result - low) / (high - low) * 65535).astype("u2"), FACE[..., 0]) < 1
    assert get_upscale_error(ImageEncodeError, "a.tif", "png").parameter == "dtype"
    with pytest.raises(ImageDecodeError) as raised:
        read_image(Path("a.tif"))
    assert (raised.value.parameter, raised.value.value) == ("dtype", dtype)


@pytest.mark.parametrize(
    ("pixels", "options", "parameter"),
    [
        (np.zeros((4, 4), "c8"), {}, "dtype"),
        (np.full((4, 4), np.nan, "f4"), {}, "samples"),
        (np.eye(4, dtype="f4") * -9999, {"extratags": [(42113, "s", 0, "-9999")]}, "no_data"),
        (np.zeros((16, 16, 16), "u1"), {"volumetric": True, "photometric": "minisblack"}, "depth"),
        (np.zeros((4, 4), "u2"), {"photometric": "cfa"}, "color_model"),
        (FACE, {"extratags": [(Base.DNGVersion, "B", 4, (1, 4, 0, 0))]}, "format"),
    ],
    ids=range(6),
)
def test_unsupported_tiff_is_rejected_with_its_cause(pixels, options, parameter):
    tifffile.imwrite("a.tif", pixels, **options)
    assert get_upscale_error(ImageDecodeError, "a.tif").parameter == parameter


def test_extra_bands_and_private_tags_are_reported_as_dropped():
    tags = [(42113, "s", 0, "-9999")]
    tifffile.imwrite("a.tif", np.dstack([FACE, FACE]), photometric="rgb", extrasamples=[0, 0, 0], extratags=tags)
    assert run_upscale("a.tif").err == "a.tif: dropped: the tags GDAL_NODATA; the extra bands (3)\n"
    with tifffile.TiffFile("a_x2.tif") as file:
        assert (file.pages.first.shape, file.pages.first.description) == ((40, 80, 3), "")


@pytest.mark.parametrize("is_point", [False, True])
@pytest.mark.parametrize("has_matrix", [False, True])
def test_geotiff_keeps_corner_coordinates(has_matrix, is_point):
    tags = [(33550, "d", 3, (30, 10, 0)), (33922, "d", 6, (4, 2, 0, 5e5, 4e6, 0))]
    if has_matrix:
        tags = [(34264, "d", 16, (30, 2, 0, 5e5, 3, -10, 0, 4e6, 0, 0, 0, 0, 0, 0, 0, 1))]
    tifffile.imwrite("a.tif", FACE, extratags=[*tags, (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, 1 + is_point))])

    def get_corners(path):
        with tifffile.TiffFile(path) as file:
            geo, (height, width, _) = file.geotiff_metadata, file.pages.first.shape
        points = np.array([[0, 0], [width, height]]) - 0.5 * (geo["GTRasterTypeGeoKey"] == 2)
        if has_matrix:
            matrix = np.array(geo["ModelTransformation"])
            return points @ matrix[:2, :2].T + matrix[:2, 3]
        return (points - geo["ModelTiepoint"][:2]) * geo["ModelPixelScale"][:2] * [1, -1] + geo["ModelTiepoint"][3:5]

    np.testing.assert_allclose(get_corners(upscale_file("a.tif", "--scale=1.33")), get_corners("a.tif"), rtol=1e-12)
    assert "dropped: the georeference" in run_upscale("a.tif", "--format=png").err
    assert not tifffile.TiffFile(upscale_file("a.tif", "--strip")).is_geotiff


def test_ome_stack_keeps_physical_size():
    stack = np.moveaxis(FACE, 2, 0)[:2] * np.uint16(200)
    tifffile.imwrite("a.ome.tif", stack, metadata={"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25})
    with tifffile.TiffFile(upscale_file("a.ome.tif")) as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert (file.series[0].axes, file.series[0].shape) == ("CYX", (2, 40, 80))
    assert [pixels[name] for name in ("SizeX", "SizeY", "PhysicalSizeX", "PhysicalSizeY")] == [80, 40, 0.25, 0.125]


@pytest.mark.parametrize("per_micron", [1, 2.5])
def test_imagej_stack_keeps_pixel_size(per_micron):
    stack = np.moveaxis(FACE, 2, 0)
    metadata = {"axes": "ZYX", "unit": "um", "xorigin": 3}
    tifffile.imwrite("a.tif", stack, imagej=True, resolution=(per_micron, per_micron), metadata=metadata)
    with tifffile.TiffFile(upscale_file("a.tif")) as file:
        assert (file.series[0].axes, file.series[0].shape) == ("ZYX", (3, 40, 80))
        assert (file.imagej_metadata["unit"], file.imagej_metadata["xorigin"]) == ("um", 6)
        assert (file.pages.first.resolution, file.pages.first.resolutionunit) == ((2 * per_micron,) * 2, 1)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("dscf0013", (480, 640, 3)),
        ("house", (512, 512, 2)),
        ("cramps-tile", (607, 800, 1)),
        ("BigTIFFMotorola", (64, 64, 3)),
        ("shapes_lzw_12bps", (72, 128, 3)),
    ],
)
def test_unusual_public_tiffs_are_upscaled_as_one_page(shared, name, shape):
    path = shared / "cases" / f"{name}.tif"
    ((pixels, _),) = read_pages(path)
    assert pixels.shape == shape
    assert (
        compute_bicubic_error(
            tifffile.imread(upscale_file(path, "-o", "a.tif")), np.squeeze(pixels * (255 / get_max_value(pixels)))
        )
        < 1.5
    )


@pytest.mark.parametrize("target", ["png", "bmp"])
def test_float16_tiff_keeps_values_in_other_formats(target):
    tifffile.imwrite("a.tif", (FACE / 255).astype(np.float16), photometric="rgb")
    assert compute_bicubic_error(read_image(upscale_file("a.tif", "--format", target))[0], FACE) < 1


@pytest.mark.parametrize(
    ("dtype", "bit_depth", "no_data"),
    [("u1", 8, 255), ("u2", 12, 4095), ("u2", 16, 0), ("i2", 16, -9999), ("f4", 32, 0)],
)
def test_no_data_samples_are_rejected_in_every_dtype(dtype, bit_depth, no_data):
    pixels = np.ones((8, 8), dtype)
    options = {"bitspersample": bit_depth, "extratags": [(42113, "s", 0, str(no_data))]}
    tifffile.imwrite("valid.tif", pixels, **options)
    assert upscale_file("valid.tif").exists()
    pixels[2, 3] = no_data
    tifffile.imwrite("a.tif", pixels, **options)
    error = get_upscale_error(ImageDecodeError, "a.tif")
    assert (error.parameter, error.value) == ("no_data", no_data)


def test_no_data_under_transparent_pixels_is_accepted():
    pixels = np.full((8, 8, 4), 255, np.uint8)
    pixels[:, :4] = 0
    tifffile.imwrite("a.tif", pixels, extratags=[(42113, "s", 0, "0")])
    assert np.array_equal(read_image(Path("a.tif"))[0], pixels)


def test_64_bit_tag_of_a_bigtiff_is_preserved():
    tifffile.imwrite("a.tif", FACE, bigtiff=True, extratags=[(Base.Rating, "Q", 1, 4)])
    assert Image.open(upscale_file("a.tif")).getexif()[Base.Rating] == 4
