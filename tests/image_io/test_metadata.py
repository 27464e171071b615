"""Metadata is preserved and updated, or reported as dropped."""

import re
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from hdcn.errors import ImageEncodeError
from hdcn.image_io.exif import ASCII, UNDEFINED, UTF8, Entry, Tags, encode_exif, parse_exif
from hdcn.image_io.read import read_image
from image_helpers import (
    FACE,
    PROFILE,
    XMP,
    compute_bicubic_error,
    encode_png,
    get_upscale_error,
    make_camera_exif,
    read_with_exiftool,
    run_external_tool,
    run_upscale,
    upscale_file,
)


@pytest.mark.parametrize("target", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("source", ["jpg", "png", "tif", "webp"])
def test_metadata_is_preserved_and_dpi_is_scaled(source, target):
    exif = make_camera_exif()
    exif.update({Base.XResolution: 300, Base.YResolution: 300, Base.ResolutionUnit: 2, Base.XMLPacket: XMP})
    Image.fromarray(FACE).save(f"a.{source}", exif=exif.tobytes(), icc_profile=PROFILE, dpi=(300, 300), xmp=XMP)
    result = Image.open(upscale_file(f"a.{source}", "--format", target))
    tags = result.getexif()
    assert (tags[Base.Make], tags[Base.DateTime]) == ("Camera", "2020:01:02 03:04:05")
    assert tags.get_ifd(IFD.Exif) == make_camera_exif()[IFD.Exif] | {Base.ExifImageWidth: 80, Base.ExifImageHeight: 40}
    assert tags.get_ifd(IFD.GPSInfo) == {GPS.GPSLatitudeRef: "N"}
    assert result.info["icc_profile"] == PROFILE
    assert result.info.get("dpi", [tags[Base.XResolution]] * 2) == pytest.approx((600, 600), abs=0.1)
    if source != "png":  # Pillow wrote that one without XMP
        assert result.info["xmp"] == XMP.replace(b' tiff:Orientation="1"', b"")
    assert np.asarray(result).shape == (40, 80, 3)


@pytest.mark.parametrize("target", ["jpg", "png", "tif", "webp"])
def test_strip_removes_personal_metadata_and_keeps_icc_profile(target):
    iptc = b"\xff\xed" + struct.pack(">H", 19) + b"Photoshop 3.0\0Ada"
    Image.fromarray(FACE).save(
        "a.jpg", exif=make_camera_exif(), icc_profile=PROFILE, xmp=XMP, comment="Ada", extra=iptc
    )
    assert upscale_file("a.jpg").read_bytes().count(b"Ada") == 3
    path = upscale_file("a.jpg", "--strip", "--format", target)
    assert not any(word in path.read_bytes() for word in (b"Ada", b"Camera", b"2019:", b"2020:"))
    assert not Image.open(path).getexif().get_ifd(IFD.GPSInfo)
    assert Image.open(path).info["icc_profile"] == PROFILE


def test_png_gamma_and_text_are_preserved_without_default_dpi():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 55556))
    chunks.add_text("Title", "写真")
    Image.fromarray(FACE).save("a.png", pnginfo=chunks)
    assert Image.open(upscale_file("a.png")).info == {"gamma": 0.55556, "Title": "写真"}


def test_mpo_preview_is_dropped_with_warning():
    Image.fromarray(FACE).save("a.jpg", "MPO", save_all=True, append_images=[Image.fromarray(FACE[:8, :8])])
    assert "gain maps or videos (1)" in run_upscale("a.jpg").err
    assert Image.open("a_x2.jpg").size == (80, 40)


@pytest.mark.parametrize(
    "storage",
    [
        {Base.BitsPerSample: (8, 8, 8), Base.Compression: 1, Base.PhotometricInterpretation: 2},  # Photoshop
        {Base.TileWidth: 512, Base.TileLength: 512},  # an iPhone
    ],
)
def test_storage_tags_in_jpeg_exif_are_not_copied_to_tiff(storage):
    exif = make_camera_exif()
    exif.update(storage)
    Image.fromarray(FACE).save("a.jpg", exif=exif, quality=98)
    assert compute_bicubic_error(np.asarray(Image.open(upscale_file("a.jpg", "--format=tif"))), FACE) < 6


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("target", ["jpg", "tif"])
def test_exif_keeps_text_encoding_field_types_and_byte_order(target, order):
    name = "© José 写真".encode()
    comment = b"UNICODE\0" + "Ada".encode("utf-16le" if order == "<" else "utf-16be")
    exif_ifd = {Base.UserComment: Entry(UNDEFINED, comment), Base.CameraOwnerName: Entry(ASCII, name + b"\0")}
    exif = encode_exif(Tags({0: {Base.Copyright: Entry(ASCII, name + b"\0")}, IFD.Exif: exif_ifd}, order))
    Image.fromarray(FACE).save("a.jpg", exif=exif)
    path = upscale_file("a.jpg", "--format", target)
    content = path.read_bytes()
    assert content.count(name) == 2
    assert comment in content
    assert Image.open(path).getexif().endian == order
    for entry in (Base.UserComment, 7, len(comment)), (Base.CameraOwnerName, 2, 16):
        assert struct.pack(order + "HHI", *entry) in content


def test_jpeg_comment_keeps_its_encoding():
    Image.fromarray(FACE).save("a.jpg", comment=b"Jos\xe9")
    assert Image.open(upscale_file("a.jpg")).info["comment"] == b"Jos\xe9"


def test_photoshop_resources_keep_iptc_without_stale_resolution_or_thumbnail():
    def make_resource(code, data):
        return struct.pack(">4sH4sI", b"8BIM", code, b"\2ab", len(data)) + data + bytes(len(data) % 2)

    iptc = b"\x1c\2\x74\0\4Ada."
    resources = make_resource(0x03ED, struct.pack(">IHH", 300 << 16, 1, 1) * 2) + make_resource(0x040C, bytes(70001))
    resources += make_resource(0x0404, iptc)
    parts = [b"Photoshop 3.0\0" + part for part in (resources[:60000], resources[60000:])]
    extra = b"".join(struct.pack(">HH", 0xFFED, len(part) + 2) + part for part in parts)
    Image.fromarray(FACE).save("a.jpg", dpi=(300, 300), extra=extra)
    assert Image.open(upscale_file("a.jpg")).info["photoshop"] == {0x0404: iptc}


def test_tiff_iptc_of_long_type_is_preserved():
    iptc = b"\x1c\2\x74\0\7Ada Lov"
    tifffile.imwrite("a.tif", FACE, extratags=[(Base.IPTCNAA, "I", 3, struct.unpack("=3I", iptc))])
    assert iptc in upscale_file("a.tif").read_bytes()


def test_tiff_xmp_of_undefined_type_is_read():
    tifffile.imwrite("a.tif", FACE, extratags=[(Base.XMLPacket, 7, len(XMP), XMP)])
    assert b"Ada" in read_image(Path("a.tif"))[1].xmp


def make_raw_profile(name, content):
    return f"\n{name}\n{len(content):8}\n{content.hex()}\n"


@pytest.mark.parametrize("key", ["Raw profile type xmp", "XML:com.adobe.xmp"])
def test_xmp_and_iptc_in_png_text_chunks_are_preserved(key):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text(key, make_raw_profile("xmp", XMP) if key.startswith("Raw") else XMP, zip=True)
    iptc = make_raw_profile("iptc", b"\x1c\2\x74\0\3Ada")
    chunks.add_text("Raw profile type iptc", iptc, zip=True)
    Image.fromarray(FACE).save("a.png", pnginfo=chunks)
    info = Image.open(upscale_file("a.png")).info
    assert b"Ada" in info["xmp"]
    assert info["Raw profile type iptc"] == iptc


def test_gain_map_and_video_are_dropped_with_warning_and_removed_from_xmp():
    items = "".join(f'\n<Container:Item Item:Semantic="{item}"/>' for item in ("Primary", "GainMap", "MotionPhoto"))
    xmp = f'<a hdrgm:Version="1.0" GCamera:MotionPhoto="1"><Container:Directory>{items}</Container:Directory></a>'
    Image.fromarray(FACE).save("a.jpg", "MPO", save_all=True, append_images=[Image.fromarray(FACE)], xmp=xmp.encode())
    assert "gain maps or videos (2)" in run_upscale("a.jpg").err
    assert Image.open("a_x2.jpg").info["xmp"] == b"<a></a>"


@pytest.mark.parametrize("target", ["jpg", "png", "tif", "webp", "avif", "jxl"])
def test_exiftool_reads_output_metadata_without_errors(target):
    Image.fromarray(FACE).save("a.jpg", dpi=(300, 300), icc_profile=PROFILE)
    settings = ["-Make=Camera", "-GPSLatitude=12.5", "-Orientation#=6", "-ExifImageWidth=40", "-ExifImageHeight=20"]
    run_external_tool(
        "exiftool", *settings, "-FocalPlaneXResolution=1000", "-SubjectArea=1 2", "-XMP:Creator=Ada", "a.jpg"
    )
    actual = read_with_exiftool(upscale_file("a.jpg", "--format", target), "-all", "-validate")
    expected = {"Make": "Camera", "GPSLatitude": 12.5, "Creator": "Ada", "FocalPlaneXResolution": 2000}
    expected |= {"ExifImageWidth": 40, "ExifImageHeight": 80, "XResolution": 600, "SubjectArea": None}
    assert {name: actual.get(name) for name in [*expected, "Orientation"]} == expected | {"Orientation": None}
    assert actual["Validate"].split()[0] == "0"  # errors


def save_with_canon_maker_note(*, offset=600, model=b"A camera of ours\0", model_offset=None):
    """A note as Canon's: a directory whose offsets count from the start of the EXIF."""
    note = struct.pack("<HHHIII", 1, 6, ASCII, len(model), model_offset or offset + 18, 0) + model
    tags = {0: {Base.Make: Entry(ASCII, b"Canon\0")}, IFD.Exif: {Base.MakerNote: Entry(UNDEFINED, note, offset)}}
    Image.fromarray(FACE).save("a.jpg", exif=encode_exif(Tags(tags)), dpi=(72, 72))


@pytest.mark.parametrize("offset", [56, 600])
@pytest.mark.parametrize("target", ["jpg", "png", "tif", "webp", "avif"])
def test_maker_note_offsets_stay_valid(target, offset):
    save_with_canon_maker_note(offset=offset)
    actual = read_with_exiftool(upscale_file("a.jpg", "--format", target))
    assert (actual["CanonImageType"], actual.get("Warning")) == ("A camera of ours", None)


def test_iphone_maker_note_is_preserved():
    rows = b"".join(struct.pack(">HHIi", tag, 9, 1, 9) for tag in (1, 4, 5))
    note = Entry(UNDEFINED, b"Apple iOS\0\0\1MM\0\3" + rows + bytes(4), 300)
    Image.fromarray(FACE).save("a.jpg", exif=encode_exif(Tags({IFD.Exif: {Base.MakerNote: note}}, ">")))
    assert note.data in upscale_file("a.jpg").read_bytes()


@pytest.mark.parametrize(
    "flaw", [{"model_offset": 300}, {"model": b"\xff\xd8\xff\xdb a preview"}, {"offset": 64000}], ids=range(3)
)
def test_unsafe_maker_note_is_dropped_with_warning(flaw):
    save_with_canon_maker_note(**flaw)
    assert "dropped: the maker note" in run_upscale("a.jpg").err
    assert Base.MakerNote not in Image.open("a_x2.jpg").getexif().get_ifd(IFD.Exif)


@pytest.mark.parametrize(
    "thumbnail",
    [
        "><xmp:Thumbnails><rdf:Alt><xmpGImg:image>SECRET</xmpGImg:image></rdf:Alt></xmp:Thumbnails",
        '><xap:Thumbnails\n rdf:parseType="Resource"><rdf:li xapGImg:image="SECRET"/></xap:Thumbnails',
        '><xmp:Thumbnails xmpGImg:image="SECRET"/',
        ' GImage:Data="SECRET"',
    ],
)
def test_xmp_thumbnail_is_removed(thumbnail):
    Image.fromarray(FACE).save("a.jpg", xmp=f"<a{thumbnail}><dc:creator>Ada</dc:creator></a>".encode())
    assert Image.open(upscale_file("a.jpg")).info["xmp"] == b"<a><dc:creator>Ada</dc:creator></a>"


@pytest.mark.parametrize(("target", "prefix"), [("png", "PixelsPerUnit"), ("jpg", ""), ("tif", ""), ("webp", "")])
def test_pixel_aspect_ratio_is_preserved(target, prefix):
    Path("a.png").write_bytes(encode_png(FACE, chunk=(b"pHYs", struct.pack(">IIB", 1, 4, 0))))
    actual = read_with_exiftool(upscale_file("a.png", "--format", target, "--scale=1.5"))
    x, y = (actual[prefix + axis if prefix else axis + "Resolution"] for axis in "XY")
    assert y == 4 * x
    assert "dropped: the pixel aspect" in run_upscale("a.png", "--format=bmp").err


def test_png_only_metadata_is_reported_as_dropped_in_jpeg():
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("Title", "Ada")
    Image.fromarray(FACE).save("a.png", pnginfo=chunks)
    assert run_upscale("a.png", "--format=jpg").err == "a.png: dropped: the PNG text\n"
    assert run_upscale("a.png").err == ""


def test_oversized_jpeg_metadata_is_rejected_unless_stripped():
    Image.fromarray(FACE).save("a.webp", xmp=b"<a>%s</a>" % (b" " * 70000))
    error = get_upscale_error(ImageEncodeError, "a.webp", "jpg")
    assert (error.parameter, error.value, error.see) == ("metadata", "XMP", ("strip", "format"))
    assert upscale_file("a.webp", "--format=jpg", "--strip").exists()


def test_bmp_icc_profile_is_read():
    Image.fromarray(FACE).save("a.png", icc_profile=PROFILE)
    run_external_tool("convert", "a.png", "a.bmp")
    assert read_image(Path("a.bmp"))[1].icc_profile == PROFILE


@given(st.integers(6, 170), st.binary(min_size=1, max_size=4))
def test_corrupt_exif_round_trips_its_readable_entries(offset, patch):
    original = make_camera_exif().tobytes()
    tags = parse_exif(original[:offset] + patch + original[offset + len(patch) :])

    def get_values(tags):
        entries = ((name, tag, entry) for name, actual in tags.ifds.items() for tag, entry in actual.items())
        return {(name, tag): entry[:2] for name, tag, entry in entries if entry.field_type not in (16, 17, 18)}

    assert get_values(parse_exif(encode_exif(tags))) == get_values(tags)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "jxl"])
def test_exif_3_utf8_tags_are_preserved(suffix):
    text = "José 写真\0".encode()
    tags = Tags({0: {Base.Artist: Entry(UTF8, text)}, IFD.Exif: {Base.CameraOwnerName: Entry(UTF8, text)}})
    Image.fromarray(FACE).save("a.jpg", exif=encode_exif(tags))
    actual = read_image(upscale_file("a.jpg", "--format", suffix))[1].tags
    assert actual.get_entry(Base.Artist)[:2] == (ASCII if suffix == "tif" else UTF8, text)
    assert actual.get_entry(Base.CameraOwnerName, IFD.Exif)[:2] == (UTF8, text)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "layout"), [("a.png", "attribute"), ("a.png", "element"), ("a.avif", "attribute")])
def test_xmp_regions_follow_the_pixels(name, layout, orientation):
    def format_struct(name, prefix, **fields):
        if layout == "attribute":
            return f"<{name} " + " ".join(f'{prefix}:{key}="{value}"' for key, value in fields.items()) + "/>"
        elements = "".join(f"<{prefix}:{key}>{value}</{prefix}:{key}>" for key, value in fields.items())
        return f"<{name}>{elements}</{name}>"

    pixels = np.zeros((20, 40), np.uint8)
    pixels[2:10, 4:12] = 255
    dimensions = format_struct("mwg-rs:AppliedToDimensions", "stDim", w=40, h=20, unit="pixel")
    area = format_struct("mwg-rs:Area", "stArea", x=0.2, y=0.3, w=0.2, h=0.4, unit="normalized")
    xmp = f'<a MPReg:Rectangle="0.1, 0.1, 0.2, 0.4"><mwg-rs:Regions>{dimensions}{area}</mwg-rs:Regions></a>'
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", xmp)
    Image.fromarray(pixels).save(name, exif=exif, xmp=xmp.encode(), pnginfo=chunks)

    result = Image.open(upscale_file(name, "--format=png"))
    box = result.convert("L").point(lambda value: value > 127).getbbox()
    left, top, right, bottom = np.divide(box, result.size * 2)
    output_xmp = result.info["xmp"].decode()
    fields = {key: float(value) for key, value in re.findall(r'(st\w+:\w)(?:="|>)([\d.]+)', output_xmp)}
    assert (fields["stDim:w"], fields["stDim:h"]) == result.size
    expected_area = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    assert [fields[f"stArea:{key}"] for key in "xywh"] == pytest.approx(expected_area)
    rectangle = re.search(r'Rectangle="(.*?)"', output_xmp)[1].split(",")
    assert list(map(float, rectangle)) == pytest.approx([left, top, right - left, bottom - top])


@pytest.mark.parametrize(
    ("unit", "orientation", "is_kept"), [("relative", 1, True), ("relative", 6, False), ("pixel", 1, False)]
)
def test_iptc_regions_are_dropped_with_warning_if_they_would_be_misplaced(unit, orientation, is_kept):
    regions = f'<Iptc4xmpExt:ImageRegion><b Iptc4xmpExt:rbUnit="{unit}"/></Iptc4xmpExt:ImageRegion>'
    Image.fromarray(FACE).save("a.jpg", xmp=f"<a tiff:Orientation='{orientation}'>{regions}</a>".encode())
    assert ("XMP regions" not in run_upscale("a.jpg").err) == is_kept
    assert Image.open("a_x2.jpg").info["xmp"].decode() == f"<a>{regions if is_kept else ''}</a>"


def test_panorama_dimensions_are_scaled():
    Image.fromarray(FACE).save("a.jpg", xmp=b'<a GPano:FullPanoWidthPixels="40" GPano:CroppedAreaTopPixels="3"/>')
    expected = b'<a GPano:FullPanoWidthPixels="80" GPano:CroppedAreaTopPixels="6"/>'
    assert Image.open(upscale_file("a.jpg")).info["xmp"] == expected


def test_focal_plane_resolution_is_transposed_with_the_pixels():
    exif = Image.Exif()
    exif[Base.Orientation] = 6
    exif[IFD.Exif] = {Base.FocalPlaneXResolution: 100, Base.FocalPlaneYResolution: 300}
    Image.fromarray(FACE).save("a.jpg", exif=exif)
    actual = Image.open(upscale_file("a.jpg")).getexif().get_ifd(IFD.Exif)
    assert actual == {Base.FocalPlaneXResolution: 600, Base.FocalPlaneYResolution: 200}


def encode_box(box_type, payload):
    return struct.pack(">I4s", 8 + len(payload), box_type) + payload


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "jxl"])
def test_c2pa_manifest_is_dropped_with_warning(suffix):
    description = b"c2pa" + bytes.fromhex("00110010800000aa00389b71") + b"\3c2pa\0"
    manifest = encode_box(b"jumb", encode_box(b"jumd", description))
    path = Path(f"a.{suffix}")
    if suffix == "jpg":
        payload = b"JP\0\1\0\0\0\1" + manifest
        Image.fromarray(FACE).save(path, extra=struct.pack(">HH", 0xFFEB, len(payload) + 2) + payload)
    elif suffix == "png":
        path.write_bytes(encode_png(FACE, chunk=(b"caBX", manifest)))
    elif suffix == "tif":
        tifffile.imwrite(path, FACE, extratags=[(52545, UNDEFINED, len(manifest), manifest)])
    elif suffix == "webp":
        body = imagecodecs.webp_encode(FACE.copy())[8:] + struct.pack("<4sI", b"C2PA", len(manifest)) + manifest
        path.write_bytes(struct.pack("<4sI", b"RIFF", len(body)) + body)
    elif suffix == "avif":
        payload = bytes.fromhex("d8fec3d61b0e483c92975828877ec481") + bytes(4) + b"manifest\0" + bytes(8) + manifest
        path.write_bytes(imagecodecs.avif_encode(FACE.copy(), level=90) + encode_box(b"uuid", payload))
    else:
        path.write_bytes(imagecodecs.jpegxl_encode(FACE.copy(), usecontainer=True) + manifest)
    assert run_upscale(path).err.count("C2PA") == 1
    assert b"c2pa" not in Path(f"a_x2.{suffix}").read_bytes()


def test_unknown_jpeg_segments_and_png_chunks_are_reported_as_dropped():
    Image.fromarray(FACE).save("a.jpg", extra=b"\xff\xe5\0\6data")
    assert "APP5" in run_upscale("a.jpg").err
    Path("a.png").write_bytes(encode_png(FACE, chunk=(b"sCAL", b"\1" + b"1\0" + b"1")))
    assert "sCAL" in run_upscale("a.png").err
