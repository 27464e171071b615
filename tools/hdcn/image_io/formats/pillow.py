"""WebP, BMP and the other formats that Pillow opens and that need no module of their own."""

import importlib
import struct
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile

from hdcn.errors import ImageDecodeError
from hdcn.image_io.dihedral import get_oriented_shape
from hdcn.image_io.formats import Decoder, Header, Page, Pages, png
from hdcn.image_io.metadata import C2PA_NAME, C2PA_SIGNATURE, NO_UNIT, Metadata, Resolution, apply_exif_orientation
from hdcn.image_io.pil import convert_from_pillow, convert_to_pillow, extract_metadata
from hdcn.image_io.pixels import make_contiguous, rescale_to_dtype
from hdcn.utils.arrays import Array

# Pillow's plugin for each format.
_PLUGINS = {"PNG": "Png", "BMP": "Bmp", "GIF": "Gif", "PPM": "Ppm", "WEBP": "WebP", "JPEG2000": "Jpeg2K"}
_PLUGINS |= {"PSD": "Psd", "QOI": "Qoi", "DDS": "Dds"}
# These signatures are short enough to match by chance. TGA has none, so it is tried last.
_WEAK_SIGNATURE_PLUGINS = {"ICO": "Ico", "PCX": "Pcx", "DIB": "Bmp", "TGA": "Tga"}
# The metadata that Pillow does not read, by format and signature.
_UNREAD_METADATA = {
    "WEBP": {C2PA_SIGNATURE: C2PA_NAME},
    "PSD": {b"8BIM\x04\x22": "the EXIF", b"<x:xmpmeta": "the XMP", C2PA_SIGNATURE: C2PA_NAME},
    "GIF": {b"ICCRGBG1": "the ICC profile", b"<x:xmpmeta": "the XMP", b"C2PA_GIF": C2PA_NAME},
    "JPEG2000": {
        b"colr\x02": "the ICC profile",
        b"JpgTiffExif": "the EXIF",
        b"<x:xmpmeta": "the XMP",
        C2PA_SIGNATURE: C2PA_NAME,
    },
}


def open_with_pillow(file: IO[bytes], signature: bytes) -> Decoder:
    """Open a file whose first 16 bytes are `signature`. Raises ImageDecodeError if no supported format matches."""
    if signature.startswith(b"8BPS"):
        file.seek(22)
        bit_depth = int.from_bytes(file.read(2))
        if bit_depth > 8:
            message = f"PSD with {bit_depth} bits per sample is unsupported; save it as TIFF"
            raise ImageDecodeError(message, parameter="bit_depth", value=bit_depth)
    image = _identify_image(file, signature)
    if image.format == "PNG":
        return png.open_png(file, image)
    name = "BMP" if image.format == "DIB" else str(image.format)
    lossless = name != "WEBP" or _is_lossless_webp(file)
    animated = name != "PSD" and getattr(image, "is_animated", False)  # Pillow counts Photoshop's layers as frames
    metadata = _extract_bmp_metadata(file, image) if name == "BMP" else extract_metadata(image)
    if name == "GIF" and signature[12]:  # this byte is 64 * pixel width / pixel height - 15
        metadata = replace(metadata, resolution=Resolution(64, signature[12] + 15, NO_UNIT))

    def decode_page(_: int) -> Page:
        dropped = []
        if name in _UNREAD_METADATA:
            file.seek(0)
            data = file.read()
            dropped = [item for marker, item in _UNREAD_METADATA[name].items() if marker in data]
        decode_pixels = {"PPM": _decode_ppm, "JPEG2000": _decode_jpeg2000}.get(name)
        pixels = decode_pixels(file, image) if decode_pixels else convert_from_pillow(image)
        return apply_exif_orientation(pixels, metadata.mark_dropped(*dropped))

    shape = get_oriented_shape(*image.size, metadata.orientation)
    return Decoder(Header(name, [shape], lossless, animated), decode_page)


def _identify_image(file: IO[bytes], signature: bytes) -> ImageFile.ImageFile:
    """Like `Image.open`, without its size limit. The reader checks its own."""
    for name, plugin in (_PLUGINS | _WEAK_SIGNATURE_PLUGINS).items():
        importlib.import_module(f"PIL.{plugin}ImagePlugin")
        factory, accepts = Image.OPEN[name]
        ignored_errors = () if name in _PLUGINS else (SyntaxError, IndexError, TypeError, struct.error)
        file.seek(0)
        with suppress(*ignored_errors):
            if not accepts or accepts(signature):
                return factory(file, "")
    raise ImageDecodeError("the file is not an image in a supported format", parameter="format")


def _decode_ppm(file: IO[bytes], image: ImageFile.ImageFile) -> Array:
    """Pillow would reduce RGB samples of more than 8 bits to 8."""
    if image.mode == "I":
        return np.atleast_3d(np.asarray(image).astype(np.uint16))
    tile: Any = image.tile[0]
    if image.mode != "RGB" or tile.codec_name == "raw" or tile.args[-1] <= 255:
        return convert_from_pillow(image)
    file.seek(tile.offset)
    count = 3 * image.width * image.height
    data = file.read()
    samples = np.frombuffer(data, ">u2", count) if tile.codec_name == "ppm" else np.array(data.split()[:count], "u2")
    return rescale_to_dtype(samples.reshape(image.height, image.width, 3), tile.args[-1], np.uint16)


def _decode_jpeg2000(file: IO[bytes], image: ImageFile.ImageFile) -> Array:
    """Pillow would reduce RGB samples of more than 8 bits to 8."""
    file.seek(0)
    data = file.read()
    bit_depth = data[data.index(b"\xff\x4f\xff\x51") + 42] + 1  # from the SIZ segment
    if not 8 < bit_depth <= 16:
        return convert_from_pillow(image)
    import imagecodecs

    return rescale_to_dtype(np.atleast_3d(imagecodecs.jpeg2k_decode(data)), 2**bit_depth - 1, np.uint16)


def _is_lossless_webp(file: IO[bytes]) -> bool:
    file.seek(12)
    while True:
        chunk_type, size = struct.unpack("<4sI", file.read(8))
        if chunk_type in (b"VP8 ", b"VP8L", b"ANMF"):
            return chunk_type == b"VP8L"
        file.seek(size + size % 2, 1)


def _extract_bmp_metadata(file: IO[bytes], image: ImageFile.ImageFile) -> Metadata:
    """Versions 4 and 5 of the header state a color space, which Pillow ignores."""
    file.seek(14)
    header = file.read(124)
    header_size = int.from_bytes(header[:4], "little")
    color_space = header[56:60][::-1] if header_size in (108, 124) else None
    if color_space == b"MBED" and header_size == 124:
        offset, size = struct.unpack_from("<II", header, 112)
        file.seek(14 + offset)
        image.info["icc_profile"] = file.read(min(size, 2**24))
    is_calibrated = color_space == bytes(4) and any(header[60:108])
    return extract_metadata(image).mark_dropped(*["the color space"] if is_calibrated or color_space == b"LINK" else [])


def save_with_pillow(file: IO[bytes], page: Page, format: str, **options: Any) -> None:
    """Save a uint8 `page` with its ICC profile, EXIF and XMP. `options` go to Pillow's encoder."""
    pixels, metadata = page
    items = {"icc_profile": metadata.icc_profile, "exif": metadata.encode_exif(), "xmp": metadata.xmp}
    options |= {key: value for key, value in items.items() if value}
    convert_to_pillow(pixels).save(file, format, **options)


def write_webp(file: IO[bytes], pages: Pages, quality: int | None) -> None:
    """Write one uint8 page, losslessly if `quality` is None."""
    (page,) = pages
    if quality:
        save_with_pillow(file, page, "WEBP", quality=quality, method=2)
    else:
        save_with_pillow(file, page, "WEBP", lossless=True, quality=25, method=1)


def write_bmp(file: IO[bytes], pages: Pages, quality: int | None) -> None:
    """Write one uint8 page. Pillow's header would lack the alpha mask, so imagecodecs encodes it."""
    import imagecodecs

    ((pixels, metadata),) = pages
    if pixels.shape[2] == 2:
        pixels = pixels[..., [0, 0, 0, 1]]
    encoded = memoryview(imagecodecs.bmp_encode(make_contiguous(pixels)))
    dpi = (metadata.resolution and metadata.resolution.dpi) or (0, 0)
    # imagecodecs takes one resolution for both axes, and has a nonzero default.
    pixels_per_meter = struct.pack("<ii", *(min(round(value / 0.0254), 2**31 - 1) for value in dpi))
    file.writelines((encoded[:38], pixels_per_meter, encoded[46:]))
