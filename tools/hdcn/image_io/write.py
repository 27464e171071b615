"""What each output format can store, and writing an image file with its metadata."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

import numpy as np

from hdcn.errors import ImageEncodeError
from hdcn.image_io.calibration import describe_calibration
from hdcn.image_io.color import convert_to_srgb, make_png_profile
from hdcn.image_io.formats import DEFAULT_QUALITY, Header, Page, Pages, heif, jpeg, jpegxl, pillow, png
from hdcn.image_io.metadata import Metadata
from hdcn.image_io.pixels import (
    composite_on_white,
    get_max_value,
    has_alpha,
    has_known_range,
    is_transparent,
    rescale_to_dtype,
)
from hdcn.utils.arrays import Array


def _write_tiff(file: IO[bytes], pages: Pages, quality: int | None) -> None:
    from hdcn.image_io.formats.tiff import write_tiff  # imports tifffile

    write_tiff(file, pages, quality)


class Format(NamedTuple):
    """An output format and its limits. The first of `suffixes` is the default."""

    suffixes: tuple[str, ...]
    write: Callable[[IO[bytes], Pages, int | None], None]
    max_bit_depth: int
    takes_quality: bool = False
    max_dimension: int = 2**31 - 1
    max_bytes: float = math.inf


FORMATS = {
    "PNG": Format((".png",), png.write_png, 16),
    "JPEG": Format((".jpg", ".jpeg", ".jpe", ".jfif"), jpeg.write_jpeg, 8, takes_quality=True, max_dimension=65500),
    "TIFF": Format((".tif", ".tiff"), _write_tiff, 64, max_bytes=4e9),
    "WEBP": Format((".webp",), pillow.write_webp, 8, takes_quality=True, max_dimension=16383),
    "AVIF": Format((".avif",), heif.write_avif, 8, takes_quality=True, max_dimension=16384),  # libavif's decoder limit
    "JXL": Format((".jxl",), jpegxl.write_jpegxl, 16, takes_quality=True),
    "BMP": Format((".bmp", ".dib"), pillow.write_bmp, 8, max_bytes=4e9),
}


def get_format_by_suffix(suffix: str) -> str | None:
    """Return the key in FORMATS for `suffix`, which includes its dot, or None."""
    return next((name for name, format in FORMATS.items() if suffix.lower() in format.suffixes), None)


def choose_output_format(header: Header) -> str:
    """Return the input's format if it is writable. Otherwise return JPEG, or PNG if JPEG would lose information."""
    if header.format in FORMATS and header.writable:
        return header.format
    return "PNG" if header.lossless or header.exceeds_jpeg else "JPEG"


@dataclass(frozen=True)
class Encoding:
    """An output format, by its key in FORMATS, and a `quality` of 1 to 100, or None for lossless where possible."""

    format: str
    quality: int | None

    @classmethod
    def from_header(cls, header: Header, format: str | None, quality: int | None) -> "Encoding":
        """Fill in `format` and `quality` from the input's `header`: a lossless input stays lossless."""
        return cls(format or choose_output_format(header), quality or (None if header.lossless else DEFAULT_QUALITY))

    def check_shapes(self, shapes: Sequence[tuple[int, int]], bytes_per_pixel: int = 1) -> None:
        """Raise ImageEncodeError unless the format can store pages of these (height, width) `shapes`."""
        limits = FORMATS[self.format]
        height, width = shapes[0]
        if len(shapes) > 1 and self.format != "TIFF":
            message = f"the file has {len(shapes)} pages, and only TIFF stores more than one"
            raise ImageEncodeError(message, "format", parameter="page_count", value=len(shapes))
        if max(height, width) > limits.max_dimension:
            message = f"{width}x{height} exceeds {self.format}'s limit of {limits.max_dimension:,} pixels per dimension"
            raise ImageEncodeError(message, "format", parameter="size", value=(width, height))
        if sum(map(math.prod, shapes)) * bytes_per_pixel > limits.max_bytes:
            message = f"{width}x{height} exceeds {self.format}'s limit of 4 GB"
            raise ImageEncodeError(message, "format", parameter="size", value=(width, height))

    def list_warnings(self, pixels: Array, metadata: Metadata) -> list[str]:
        """Return one warning for each kind of information that `write` will lose.

        Raises ImageEncodeError if the output would be wrong, so call it before upscaling.
        """
        name = self.format
        if name != "TIFF" and not has_known_range(pixels):
            message = f"the samples ({pixels.dtype}) have no fixed data range, so only TIFF can store them"
            raise ImageEncodeError(message, "format", parameter="dtype", value=pixels.dtype)
        if name in ("BMP", "JXL") and metadata.cicp and metadata.cicp.hdr_transfer:
            message = f"the color space is HDR ({metadata.cicp.hdr_transfer}), which {name} output cannot store"
            raise ImageEncodeError(message, "format", parameter="color_space", value=metadata.cicp)
        output_metadata = self._convert_metadata(metadata, pixels.shape[2])
        if name == "JPEG":
            jpeg.encode_jpeg_header(output_metadata)

        warnings = []
        if name == "JPEG" and is_transparent(pixels):
            warnings.append("JPEG has no alpha channel, so the image is composited on white")
        if name == "BMP" and output_metadata.icc_profile:
            warnings.append("BMP output has no ICC profile, so the colors are converted to sRGB")
        max_bit_depth = FORMATS[name].max_bit_depth
        if 8 * pixels.itemsize > max_bit_depth:
            warnings.append(f"the samples are rounded to {max_bit_depth} bits for {name}")
        if dropped := self._list_dropped(metadata, output_metadata):
            warnings.append(f"dropped: {'; '.join(dropped)}")
        return warnings

    def write(self, file: IO[bytes], pages: Pages) -> None:
        """Encode `pages`, each of (height, width, 1 to 4) pixels and metadata, into the seekable `file`."""
        FORMATS[self.format].write(file, map(self._convert_page, pages), self.quality)

    def _list_dropped(self, metadata: Metadata, output_metadata: Metadata) -> list[str]:
        name = self.format
        conditions = {
            "the PNG text": name != "PNG" and set(metadata.text) - {"Comment"},
            "the comment": name not in ("PNG", "JPEG") and "Comment" in metadata.text,
            "the HDR light levels": name != "PNG" and {b"mDCV", b"cLLI"} & set(metadata.png_color_chunks),
            "the IPTC": name != "JPEG" and metadata.photoshop_segments,
            "the ICC profile": metadata.icc_profile and not output_metadata.icc_profile,
            "the EXIF": name == "BMP" and not metadata.tags.is_empty,
            "the XMP": name == "BMP" and metadata.xmp,
            "the pixel aspect ratio": name == "BMP" and metadata.resolution and not metadata.resolution.dpi,
        } | dict.fromkeys(describe_calibration(metadata.calibration), name != "TIFF")
        return list(dict.fromkeys([*metadata.dropped, *(item for item, applies in conditions.items() if applies)]))

    def _convert_page(self, page: Page) -> Page:
        pixels, metadata = page
        max_bit_depth = FORMATS[self.format].max_bit_depth
        if self.format == "JPEG" and has_alpha(pixels):
            pixels = composite_on_white(pixels)
        if max_bit_depth <= 16 and pixels.dtype != np.uint8:
            pixels = rescale_to_dtype(pixels, get_max_value(pixels), f"uint{max_bit_depth}")
        metadata = self._convert_metadata(metadata, pixels.shape[2])
        if self.format == "BMP" and metadata.icc_profile:
            pixels = convert_to_srgb(pixels, metadata.icc_profile)
        return pixels, metadata

    def _convert_metadata(self, metadata: Metadata, channel_count: int) -> Metadata:
        """Outside PNG, express the color space as an ICC profile. Remove a profile of the wrong color model."""
        is_gray = channel_count <= 2 and self.format != "WEBP" and (self.format, channel_count) != ("AVIF", 2)
        profile = metadata.icc_profile
        if not profile and self.format != "PNG":
            if not metadata.cicp:
                profile = make_png_profile(metadata.png_color_chunks, is_gray=is_gray)
            elif not metadata.cicp.is_srgb:
                profile = metadata.cicp.make_profile(is_gray=is_gray)
        if profile and profile[16:20] != (b"GRAY" if is_gray else b"RGB "):
            profile = None
        return replace(metadata, icc_profile=profile)
