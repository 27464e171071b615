"""JPEG. Pillow decodes. imagecodecs encodes straight from the array, where Pillow would make a larger copy."""

import io
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

from PIL import Image, JpegImagePlugin

from hdcn.errors import ImageDecodeError, ImageEncodeError
from hdcn.image_io.dihedral import get_oriented_shape
from hdcn.image_io.exif import parse_exif
from hdcn.image_io.formats import DEFAULT_QUALITY, Decoder, Header, Page, Pages
from hdcn.image_io.metadata import C2PA_NAME, C2PA_SIGNATURE, NO_UNIT, Metadata, apply_exif_orientation
from hdcn.image_io.pil import convert_from_pillow, extract_metadata
from hdcn.image_io.pixels import make_contiguous

_APP0 = 0xE0
_START_OF_SCAN = 0xDA
_COMMENT = 0xFE
_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MAX_SEGMENT_SIZE = 65533
_NUMBER_OF_IMAGES = 0xB001  # a tag of the multi-picture (MPF) segment
_HANDLED_SEGMENTS = ("APP0", "APP1", "APP2", "APP13", "APP14", "COM")
_PHOTOSHOP_PREFIX = b"Photoshop 3.0\0"
_STALE_RESOURCES = (0x03ED, 0x0409, 0x040C)  # Photoshop's resolution, which readers prefer to JFIF's, and thumbnails


class _JpegFile(JpegImagePlugin.JpegImageFile):
    """Pillow's JPEG reader without its size limit, which only a process-wide setting would lift."""

    def _open(self) -> None:
        """Let Pillow parse a copy of the header that states 1x1 pixels, then restore the size and the file."""
        file = self.fp
        assert file is not None
        header = [b"\xff\xd8"]
        height = width = 0
        for marker, payload in _read_segments(file):
            if marker in _FRAME_MARKERS:
                bit_depth, height, width = struct.unpack_from(">BHH", payload)
                if bit_depth != 8:
                    message = f"JPEG with {bit_depth} bits per sample is unsupported"
                    raise ImageDecodeError(message, parameter="bit_depth", value=bit_depth)
                payload = struct.pack(">BHH", bit_depth, 1, 1) + payload[5:]
            header.append(_encode_segment(marker, payload))
        self.fp = io.BytesIO(b"".join(header))
        super()._open()
        self.fp = file
        self._size = (width, height)
        # Pillow 12 stores the header's size in the tile too, and its decoder would overflow a buffer of that width.
        self.tile = [tile._replace(extents=(0, 0, width, height)) for tile in self.tile]

    def getexif(self) -> Image.Exif:
        """Return no tags, because Pillow would parse the EXIF on opening and warn about every flaw in it."""
        return Image.Exif()


def _read_segments(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield each marker and payload up to the first scan, skipping stray bytes as libjpeg does."""
    previous = b""
    while byte := file.read(1):
        marker = byte[0]
        if previous == b"\xff" and 0xC0 <= marker < 0xFF and not 0xD0 <= marker <= 0xD9:
            yield marker, file.read(max(0, int.from_bytes(file.read(2)) - 2))
            if marker == _START_OF_SCAN:
                return
        previous = byte
    raise EOFError("no scan data")


def _encode_segment(marker: int, payload: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def open_jpeg(file: IO[bytes]) -> Decoder:
    """Open a JPEG file. Only its primary image is decoded."""
    image = _JpegFile(file)
    metadata = extract_metadata(image)

    def decode_page(_: int) -> Page:
        segments = _filter_photoshop_segments([payload for name, payload in image.applist if name == "APP13"])
        page_metadata = replace(metadata, photoshop_segments=segments).mark_dropped(*_list_dropped(image))
        return apply_exif_orientation(convert_from_pillow(image), page_metadata)

    return Decoder(Header("JPEG", [get_oriented_shape(*image.size, metadata.orientation)], lossless=False), decode_page)


def _list_dropped(image: _JpegFile) -> Iterator[str]:
    xmp = image.info.get("xmp", b"")  # only the XMP declares an Ultra HDR gain map or a motion photo's video
    item_count = max(
        *parse_exif(image.info.get("mp", b"")).get_numbers(_NUMBER_OF_IMAGES),
        xmp.count(b"Item:Semantic="),
        1 + (b"hdrgm:Version" in xmp or b"MicroVideo=" in xmp),
    )
    if item_count > 1:
        yield f"the appended previews, gain maps or videos ({item_count - 1})"
    # Photoshop's "Ducky" segment holds only the quality setting.
    names = {name for name, payload in image.applist if not payload.startswith(b"Ducky")}
    if any(name == "APP11" and C2PA_SIGNATURE in payload for name, payload in image.applist):
        names.remove("APP11")
        yield C2PA_NAME
    if unhandled := sorted(names.difference(_HANDLED_SEGMENTS)):
        yield f"the segments {', '.join(unhandled)}"


def _filter_photoshop_segments(segments: list[bytes]) -> tuple[bytes, ...]:
    """Remove the stale resources. A resource may span several segments."""
    resources = b"".join(
        part.removeprefix(_PHOTOSHOP_PREFIX) for part in segments if part.startswith(_PHOTOSHOP_PREFIX)
    )
    kept = []
    offset = 0
    while resources.startswith(b"8BIM", offset) and offset + 12 <= len(resources):
        data_offset = offset + 12 + resources[offset + 6] // 2 * 2  # after the ID, the padded name and the size
        end = data_offset + (int.from_bytes(resources[data_offset - 4 : data_offset]) + 1) // 2 * 2
        if int.from_bytes(resources[offset + 4 : offset + 6]) not in _STALE_RESOURCES:
            kept.append(resources[offset:end])
        offset = end
    parts = _split_bytes(b"".join(kept) + resources[offset:], _MAX_SEGMENT_SIZE - len(_PHOTOSHOP_PREFIX))
    other_segments = [segment for segment in segments if not segment.startswith(_PHOTOSHOP_PREFIX)]
    return (*(_PHOTOSHOP_PREFIX + part for part in parts), *other_segments)


def _split_bytes(data: bytes, size: int) -> list[bytes]:
    return [data[offset : offset + size] for offset in range(0, len(data), size)]


def write_jpeg(file: IO[bytes], pages: Pages, quality: int | None) -> None:
    """Write one uint8 gray or RGB page, without chroma subsampling."""
    import imagecodecs

    ((pixels, metadata),) = pages
    encoded = imagecodecs.jpeg8_encode(
        make_contiguous(pixels), level=quality or DEFAULT_QUALITY, subsampling="444", iccprofile=metadata.icc_profile
    )
    jfif_end = 4 + int.from_bytes(encoded[4:6])
    file.write(encode_jpeg_header(metadata))
    file.write(memoryview(encoded)[jfif_end:])


def encode_jpeg_header(metadata: Metadata) -> bytes:
    """Return the start of a file, with all metadata but the profile. Raises ImageEncodeError if it does not fit."""
    header = b"\xff\xd8"
    for name, marker, payload in _make_segments(metadata):
        if len(payload) > _MAX_SEGMENT_SIZE:
            message = f"the {name} exceeds JPEG's limit of 64 kB"
            raise ImageEncodeError(message, "strip", "format", parameter="metadata", value=name)
        header += _encode_segment(marker, payload)
    return header


def _make_segments(metadata: Metadata) -> Iterator[tuple[str, int, bytes]]:
    x, y, unit = metadata.resolution or (1, 1, NO_UNIT)
    if unit == NO_UNIT and x != y:  # only the ratio matters, so scale up before rounding to integers
        x, y = (10000 * value / max(x, y) for value in (x, y))
    fits_jfif = min(x, y) >= 1 and max(x, y) <= 65535
    density = (unit - 1, round(x), round(y)) if fits_jfif else (0, 1, 1)
    yield "JFIF", _APP0, b"JFIF\0\1\1" + struct.pack(">BHH2x", *density)
    if not (metadata.tags.is_empty and fits_jfif):
        yield "EXIF", _APP0 + 1, metadata.encode_exif()
    if metadata.xmp:
        yield "XMP", _APP0 + 1, b"http://ns.adobe.com/xap/1.0/\0" + metadata.xmp
    for segment in metadata.photoshop_segments:
        yield "IPTC", _APP0 + 13, segment
    if comment := metadata.text.get("Comment"):
        yield "comment", _COMMENT, comment.encode() if isinstance(comment, str) else comment
