"""PNG. Pillow decodes up to 8 bits, and imagecodecs 16. The writer streams through ISA-L, which is faster than both."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import IO

import numpy as np
from PIL import ImageFile, PngImagePlugin

from hdcn.image_io.color import Cicp
from hdcn.image_io.dihedral import get_oriented_shape
from hdcn.image_io.exif import EXIF_PREFIX
from hdcn.image_io.formats import Decoder, Header, Page, Pages
from hdcn.image_io.metadata import C2PA_NAME, Metadata, apply_exif_orientation
from hdcn.image_io.pil import convert_from_pillow, extract_metadata
from hdcn.image_io.pixels import split_into_strips

DEFLATE_LEVEL = 2  # of ISA-L's 0 to 3: a tenth larger than zlib's level 3, in a tenth of the time

_COLOR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"mDCV", b"cLLI")
_KEPT_CHUNKS = (*_COLOR_CHUNKS, b"cICP", b"iCCP", b"pHYs", b"eXIf", b"tEXt", b"zTXt", b"iTXt", b"tRNS")
# These describe only the input's encoding, so dropping them needs no warning.
_ENCODING_CHUNKS = (b"tIME", b"bKGD", b"sBIT", b"hIST", b"sPLT", b"iDOT", b"vpAg", b"caNv", b"orNT")
_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channel count
_FILTER_UP = 2  # each byte is stored as its difference from the one above


def open_png(file: IO[bytes], image: ImageFile.ImageFile) -> Decoder:
    """Return the decoder of a PNG `file`, which Pillow has opened as `image`."""

    def decode_page(_: int) -> Page:
        raw_mode = str(image.tile[0].args)
        max_value = {"1": 1, "L;2": 3, "L;4": 15}.get(raw_mode)
        if max_value and "transparency" in image.info:
            # Pillow scales these gray levels to 8 bits, but not the transparent one.
            image.info["transparency"] = (image.info["transparency"] & max_value) * (255 // max_value)
        metadata = _read_metadata(file, image)
        if ";16" not in raw_mode or (raw_mode == "I;16B" and "transparency" not in image.info):
            return apply_exif_orientation(convert_from_pillow(image), metadata)
        import imagecodecs

        file.seek(0)
        return apply_exif_orientation(np.atleast_3d(imagecodecs.png_decode(file.read())), metadata)

    shape = get_oriented_shape(*image.size, extract_metadata(image).orientation)
    return Decoder(Header("PNG", [shape], animated=getattr(image, "is_animated", False)), decode_page)


def _read_metadata(file: IO[bytes], image: ImageFile.ImageFile) -> Metadata:
    chunks = dict(_read_ancillary_chunks(file))
    # `text` loads the pixels to reach the chunks after them. In an animation it would load every frame.
    text = {} if getattr(image, "is_animated", False) else dict(getattr(image, "text", {}))
    for key in "exif", "xmp":
        if raw_profile := text.get(f"Raw profile type {key}"):  # ImageMagick's format: a name, a length, then hex
            image.info.setdefault(key, bytes.fromhex("".join(raw_profile.split()[2:])))
    image.info.setdefault("xmp", text.get("XML:com.adobe.xmp"))
    metadata = extract_metadata(image)
    if b"caBX" in chunks:
        metadata = metadata.mark_dropped(C2PA_NAME)
    if unhandled := sorted(chunks.keys() - {b"caBX", *_KEPT_CHUNKS, *_ENCODING_CHUNKS}):
        metadata = metadata.mark_dropped(f"the chunks {b', '.join(unhandled).decode()}")
    return replace(
        metadata,
        cicp=Cicp(*chunks[b"cICP"]) if len(chunks.get(b"cICP", b"")) == 4 else metadata.cicp,
        # ImageMagick repeats the EXIF and XMP as text, including the stale sizes.
        text={key: value for key, value in text.items() if not re.match("XML:|exif:|Raw profile type (?!iptc)", key)},
        png_color_chunks={name: chunks[name] for name in _COLOR_CHUNKS if name in chunks},
    )


def _read_ancillary_chunks(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and at most 64 bytes of each, which is all of a color chunk."""
    file.seek(8)
    while len(header := file.read(8)) == 8 and header[4:] != b"IEND":
        size, chunk_type = struct.unpack(">I4s", header)
        data = file.read(min(size, 64))
        file.seek(size - len(data) + 4, io.SEEK_CUR)
        if chunk_type.isalpha() and chunk_type[:1].islower():
            yield chunk_type, data


def write_png(file: IO[bytes], pages: Pages, quality: int | None) -> None:
    """Write one uint8 or uint16 page, a strip at a time, without copying the image."""
    from isal import isal_zlib

    ((pixels, metadata),) = pages
    height, width, channel_count = pixels.shape

    def write_chunk(chunk_type: bytes, data: bytes) -> None:
        checksum = isal_zlib.crc32(data, isal_zlib.crc32(chunk_type))
        file.writelines((struct.pack(">I4s", len(data), chunk_type), data, struct.pack(">I", checksum)))

    file.write(b"\x89PNG\r\n\x1a\n")
    write_chunk(b"IHDR", struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, _COLOR_TYPES[channel_count]))
    for chunk in _make_metadata_chunks(metadata):
        write_chunk(*chunk)
    compressor = isal_zlib.compressobj(DEFLATE_LEVEL)
    previous_row = np.zeros(pixels[0].nbytes, np.uint8)
    for strip in split_into_strips(pixels):
        rows = np.ascontiguousarray(strip, strip.dtype.newbyteorder(">")).reshape(len(strip), -1).view(np.uint8)
        filtered = np.empty((len(rows), 1 + len(previous_row)), np.uint8)
        filtered[:, 0] = _FILTER_UP
        np.subtract(rows[0], previous_row, out=filtered[0, 1:])
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
        previous_row = rows[-1]
        if data := compressor.compress(filtered.data):
            write_chunk(b"IDAT", data)
    write_chunk(b"IDAT", compressor.flush())
    write_chunk(b"IEND", b"")


def _make_metadata_chunks(metadata: Metadata) -> Iterator[tuple[bytes, bytes]]:
    if metadata.cicp:
        yield b"cICP", bytes(metadata.cicp)
    if metadata.icc_profile:
        yield b"iCCP", b"ICC Profile\0\0" + zlib.compress(metadata.icc_profile)
    for chunk_type, data in metadata.png_color_chunks.items():
        if not (chunk_type == b"sRGB" and metadata.icc_profile):
            yield chunk_type, data
    resolution = metadata.resolution
    if resolution and resolution.dpi:
        yield b"pHYs", struct.pack(">II?", *(min(round(dpi / 0.0254), 2**31 - 1) for dpi in resolution.dpi), True)
    elif resolution:
        aspect_ratio = Fraction(resolution.x / resolution.y).limit_denominator(1000)
        yield b"pHYs", struct.pack(">II?", *aspect_ratio.as_integer_ratio(), False)
    if not metadata.tags.is_empty:
        yield b"eXIf", metadata.encode_exif().removeprefix(EXIF_PREFIX)
    text_chunks = PngImagePlugin.PngInfo()
    for key, text in metadata.text.items():
        text_chunks.add_text(key, text)
    if metadata.xmp:
        text_chunks.add_itxt("XML:com.adobe.xmp", metadata.xmp)
    yield from (chunk[:2] for chunk in text_chunks.chunks)
