"""The one image reader, for upscaling, training and scoring. It is thread-safe.

All functions raise ImageDecodeError, whose message gives the cause but not the path, or MissingDependencyError.
"""

import logging
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from hdcn.errors import ImageDecodeError
from hdcn.image_io.discovery import RAW_SUFFIXES
from hdcn.image_io.formats import RAW_FILE_MESSAGE, Decoder, Header, Page, heif, jpeg, jpegxl, pillow
from hdcn.image_io.pil import translate_decoder_errors
from hdcn.image_io.pixels import has_known_range

MAX_PIXELS = 2**28  # per page; enough for a 200-megapixel photo

for _library in "imagecodecs", "tifffile":  # without a handler, Python prints their warnings about harmless flaws
    logging.getLogger(_library).addHandler(logging.NullHandler())


def read_header(path: Path) -> Header:
    """Return the format and page shapes of the file, without decoding its pixels."""
    with _open_image(path) as decoder:
        return decoder.header


def read_image(path: Path) -> Page:
    """Return the first page, oriented: (height, width, 1 to 4) of uint8, uint16 or floats in [0, 1], and metadata."""
    with _open_image(path) as decoder:
        pixels, metadata = decoder.decode_page(0)
    if not has_known_range(pixels):
        message = f"the samples ({pixels.dtype}, {pixels.min():g} to {pixels.max():g}) have no fixed data range"
        raise ImageDecodeError(message, parameter="dtype", value=pixels.dtype)
    return pixels, metadata


def read_pages(path: Path) -> Iterator[Page]:
    """Yield every page, oriented. The samples of a TIFF may have any dtype and range."""
    with _open_image(path) as decoder:
        if len(decoder.header.shapes) > 1:
            yield from map(decoder.decode_page, range(len(decoder.header.shapes)))
            return
        page = decoder.decode_page(0)
    del decoder  # it may hold a copy of the pixels
    yield page


@contextmanager
def _open_image(path: Path) -> Iterator[Decoder]:
    with translate_decoder_errors():
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe could block forever
            raise ImageDecodeError("not a regular file", parameter="path", value=path)
        if path.suffix.lower() in RAW_SUFFIXES:
            raise ImageDecodeError(RAW_FILE_MESSAGE, parameter="format", value="raw")
        with path.open("rb") as file:
            decoder = _create_decoder(file)
            for height, width in decoder.header.shapes:
                if not 0 < height * width <= MAX_PIXELS:
                    message = f"{width}x{height} is empty or exceeds the limit of {MAX_PIXELS / 1e6:.0f} megapixels"
                    raise ImageDecodeError(message, parameter="size", value=(width, height))
            yield decoder


def _create_decoder(file: IO[bytes]) -> Decoder:
    """Choose by the file's signature, whatever its suffix."""
    signature = file.read(16)
    file.seek(0)
    if not signature:
        raise ImageDecodeError("the file is empty", parameter="file_size", value=0)
    if signature.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        from hdcn.image_io.formats.tiff import open_tiff

        return open_tiff(file)
    if signature.startswith(b"\xff\xd8\xff"):
        return jpeg.open_jpeg(file)
    if signature[4:8] == b"ftyp":
        return heif.open_heif(file)
    if signature.startswith((jpegxl.CODESTREAM_SIGNATURE, jpegxl.CONTAINER_SIGNATURE)):
        return jpegxl.open_jpegxl(file)
    return pillow.open_with_pillow(file, signature)
