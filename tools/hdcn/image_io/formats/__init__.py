"""One module for each format. A library decodes and encodes the pixels, and the module handles the metadata."""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hdcn.image_io.metadata import Metadata
from hdcn.utils.arrays import Array

DEFAULT_QUALITY = 95
ANIMATION_MESSAGE = "the file is an animation; save one frame as a still image"
RAW_FILE_MESSAGE = "the file is a camera raw file; convert it to TIFF first"

Page = tuple[Array, Metadata]
Pages = Iterable[Page]


class Header(NamedTuple):
    """What is known of a file before its pixels are decoded."""

    format: str
    shapes: list[tuple[int, int]]  # (height, width) of each page, oriented as far as the header states
    lossless: bool = True
    animated: bool = False
    writable: bool = True  # False for a variant of AVIF or JPEG XL that the writer would degrade
    exceeds_jpeg: bool = False  # by alpha, bit depth or HDR; set only where the output format may have to differ

    @property
    def shape(self) -> tuple[int, int]:
        """The (height, width) of the first page."""
        return self.shapes[0]


class Decoder(NamedTuple):
    """An open image file. `decode_page` takes a page index, and returns that page with its orientation applied."""

    header: Header
    decode_page: Callable[[int], Page]


def iterate_boxes(data: bytes | memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and payload of each ISO base media box in `data`, as HEIF and JPEG XL use them."""
    remaining = memoryview(data)
    while len(remaining) >= 8:
        size, box_type = struct.unpack_from(">I4s", remaining)
        header_size = 8
        if size == 1:  # a 64-bit size follows
            size = int.from_bytes(remaining[8:16])
            header_size = 16
        size = max(header_size, size or len(remaining))
        yield box_type, remaining[header_size:size]
        remaining = remaining[size:]
