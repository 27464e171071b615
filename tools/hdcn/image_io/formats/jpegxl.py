"""JPEG XL, through imagecodecs. This module adds the metadata boxes, which imagecodecs neither reads nor writes."""

import struct
from dataclasses import replace
from typing import IO, Any

import numpy as np

from hdcn.errors import ImageDecodeError
from hdcn.image_io.exif import EXIF_PREFIX, parse_exif
from hdcn.image_io.formats import ANIMATION_MESSAGE, Decoder, Header, Page, Pages, iterate_boxes
from hdcn.image_io.metadata import C2PA_NAME, Metadata, build_metadata
from hdcn.image_io.pixels import make_contiguous, rescale_to_dtype, unpremultiply_alpha
from hdcn.utils.machine import get_thread_count

CODESTREAM_SIGNATURE = b"\xff\x0a"
CONTAINER_SIGNATURE = b"\0\0\0\x0cJXL \r\n\x87\n"

_MAX_METADATA_BYTES = 2**24  # of a Brotli-compressed box, once decompressed
# Types of extra channel.
_ALPHA = 0
_SPOT_COLOR = 2
_BLACK = 4
_COLOR_FILTER_ARRAY = 5
# Code points of the color encoding.
_SRGB_PRIMARIES = 1
_BT2020_PRIMARIES = 9
_SRGB_TRANSFER = 13
_D65 = 1


def open_jpegxl(file: IO[bytes]) -> Decoder:
    """Open a JPEG XL container or bare codestream."""
    import imagecodecs

    data = file.read()
    info = imagecodecs.jpegxl_info(data)
    extra_channels = info["extrachannels"]
    if info["animation"]:
        raise ImageDecodeError(ANIMATION_MESSAGE, parameter="animated", value=True)
    if _BLACK in extra_channels:
        raise ImageDecodeError("CMYK JPEG XL is unsupported; save it as RGB", parameter="color_model", value="CMYK")
    boxes = _read_boxes(data)
    is_premultiplied, has_profile = _read_header_flags(boxes.get(b"jxlc") or boxes[b"jxlp"][4:])
    color_count = info["shape"][2] - len(extra_channels) if len(info["shape"]) == 3 else 1

    # By default libjxl decodes a lossy image with an ICC profile to linear sRGB, which clips its gamut and bands it.
    color_options: dict[str, Any] = {}
    if info["xyb"] and has_profile:
        color_options = {"transfer": _SRGB_TRANSFER, "primaries": _BT2020_PRIMARIES if color_count == 3 else None}
        info = imagecodecs.jpegxl_info(data, **color_options)
    metadata = _build_metadata(info, boxes)
    channels = list(range(color_count))
    if _ALPHA in extra_channels:
        channels.append(color_count + extra_channels.index(_ALPHA))
    dropped_count = color_count + len(extra_channels) - len(channels)
    if dropped_count:
        metadata = metadata.mark_dropped(f"the extra channels ({dropped_count})")

    def decode_page(_: int) -> Page:
        pixels = np.atleast_3d(imagecodecs.jpegxl_decode(data, numthreads=get_thread_count(), **color_options))
        if dropped_count:
            pixels = pixels[..., channels]
        if pixels.dtype.kind == "u":
            pixels = rescale_to_dtype(pixels, 2 ** info["bitspersample"] - 1, pixels.dtype)
        if is_premultiplied:
            pixels = unpremultiply_alpha(pixels)
        return pixels, metadata.apply_orientation(int(info["orientation"]))  # libjxl has oriented the pixels

    is_hdr = bool(metadata.cicp and metadata.cicp.hdr_transfer)
    lossless = not info["xyb"] and b"jbrd" not in boxes  # that box marks a recompressed JPEG
    return Decoder(Header("JXL", [info["shape"][:2]], lossless, writable=not is_hdr, exceeds_jpeg=is_hdr), decode_page)


def _read_boxes(data: bytes) -> dict[bytes, bytes]:
    """Return the first box of each type: EXIF and XMP complete and decompressed, and the start of the others."""
    import imagecodecs

    if data.startswith(CODESTREAM_SIGNATURE):
        return {b"jxlc": data[:4096]}
    boxes: dict[bytes, bytes] = {}
    for box_type, payload in iterate_boxes(data):
        is_compressed = box_type == b"brob"
        name = bytes(payload[:4]) if is_compressed else box_type
        if name in boxes:
            continue
        if name not in (b"Exif", b"xml "):
            boxes[name] = bytes(payload[:4096])
        else:
            boxes[name] = bytes(
                imagecodecs.brotli_decode(payload[4:], out=_MAX_METADATA_BYTES) if is_compressed else payload
            )
    return boxes


def _build_metadata(info: dict[str, Any], boxes: dict[bytes, bytes]) -> Metadata:
    exif = boxes.get(b"Exif", b"")
    tags = parse_exif(exif[4 + int.from_bytes(exif[:4]) :])
    metadata = build_metadata(tags, boxes.get(b"xml "), info["iccprofile"])
    # libjxl generates a profile even for sRGB.
    if (info["transfer"], info["whitepoint"]) == (_SRGB_TRANSFER, _D65) and info["primaries"] in (
        _SRGB_PRIMARIES,
        None,
    ):
        metadata = replace(metadata, icc_profile=None, cicp=None)
    dropped_boxes = {b"jumb": C2PA_NAME, b"jhgm": "the gain map"}
    return metadata.mark_dropped(*(name for box_type, name in dropped_boxes.items() if box_type in boxes))


def write_jpegxl(file: IO[bytes], pages: Pages, quality: int | None) -> None:
    """Write one uint8 or uint16 page, losslessly if `quality` is None."""
    import imagecodecs

    ((pixels, metadata),) = pages
    distance = 0.1 + (100 - quality) * 0.09 if quality else None  # cjxl's mapping for a quality of 30 or more
    file.write(
        imagecodecs.jpegxl_encode(
            make_contiguous(pixels),
            distance=distance,
            effort=3 if quality else 2,
            iccprofile=metadata.icc_profile,
            usecontainer=True,
            numthreads=get_thread_count(),
        )
    )
    exif = metadata.encode_exif().removeprefix(EXIF_PREFIX)
    for box_type, payload in (b"Exif", exif and bytes(4) + exif), (b"xml ", metadata.xmp):
        if payload:
            file.writelines((struct.pack(">I4s", 8 + len(payload), box_type), payload))


class _BitReader:
    """Reads the fields of a codestream, least significant bit first."""

    def __init__(self, data: bytes) -> None:
        self._remaining = int.from_bytes(data, "little")

    def read_bits(self, count: int = 1) -> int:
        self._remaining, value = divmod(self._remaining, 1 << count)
        return value

    def read_u32(self, bit_counts: tuple[int, ...], offsets: tuple[int, ...] = (0, 0, 0, 0)) -> int:
        selector = self.read_bits(2)
        return offsets[selector] + self.read_bits(bit_counts[selector])

    def skip_size(self, *, is_preview: bool = False) -> None:
        is_multiple_of_8 = self.read_bits()
        for dimension in "height", "width":
            if dimension == "width" and self.read_bits(3):  # an aspect ratio replaces the width
                break
            if is_preview:
                self.read_u32((0, 0, 5, 9) if is_multiple_of_8 else (6, 8, 10, 12))
            elif is_multiple_of_8:
                self.read_bits(5)
            else:
                self.read_u32((9, 13, 18, 30))

    def skip_bit_depth(self) -> None:
        is_float = self.read_bits()
        self.read_u32((0, 0, 0, 6))
        self.read_bits(4 * is_float)


def _read_header_flags(codestream: bytes) -> tuple[bool, bool]:
    """Return whether a still image has premultiplied alpha, and whether it embeds an ICC profile.

    imagecodecs reports neither, and both change the meaning of the decoded samples. See ISO/IEC 18181-1, ImageMetadata.
    """
    reader = _BitReader(codestream[2:])
    reader.skip_size()
    if reader.read_bits():  # all_default
        return False, False
    if reader.read_bits():  # extra_fields
        reader.read_bits(3)  # orientation
        if reader.read_bits():  # have_intr_size
            reader.skip_size()
        if reader.read_bits():  # have_preview
            reader.skip_size(is_preview=True)
        reader.read_bits()  # have_animation
    reader.skip_bit_depth()
    reader.read_bits()  # modular_16bit_buffers
    alpha_flags = []
    for _ in range(reader.read_u32((0, 0, 4, 12), (0, 1, 2, 1))):
        if reader.read_bits():  # the default channel: straight alpha
            alpha_flags.append(0)
            continue
        channel_type = reader.read_u32((0, 0, 4, 6), (0, 1, 2, 18))
        reader.skip_bit_depth()
        reader.read_u32((0, 0, 0, 3))  # dim_shift
        reader.read_bits(8 * reader.read_u32((0, 4, 5, 10), (0, 0, 16, 48)))  # name
        if channel_type == _ALPHA:
            alpha_flags.append(reader.read_bits())
        elif channel_type == _SPOT_COLOR:
            reader.read_bits(64)
        elif channel_type == _COLOR_FILTER_ARRAY:
            reader.read_u32((0, 2, 4, 8))
    reader.read_bits()  # xyb_encoded
    is_default_color_encoding = reader.read_bits()
    return any(alpha_flags[:1]), not is_default_color_encoding and bool(reader.read_bits())
