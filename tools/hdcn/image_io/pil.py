"""Conversion between Pillow images, with their many modes, and pixel arrays."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from hdcn.errors import HdcnError, ImageDecodeError, MissingDependencyError
from hdcn.image_io.exif import parse_exif
from hdcn.image_io.metadata import NO_UNIT, Metadata, Resolution, build_metadata
from hdcn.image_io.xmp import remove_unsupported_regions
from hdcn.utils.arrays import Array


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Re-raise the many exception types of the decoders as ImageDecodeError or MissingDependencyError.

    `parameter` is "encoding" for a valid file that is unsupported, "path" for a system error, otherwise "content".
    """
    try:
        yield
    except (HdcnError, MemoryError):
        raise
    except ImportError as error:
        raise MissingDependencyError(f"the format needs a missing package ({error})", value=error.name) from error
    except Exception as error:
        if isinstance(error, NotImplementedError | Image.DecompressionBombError) or "Unsupported" in str(error):
            raise ImageDecodeError(f"the encoding is unsupported ({error})", parameter="encoding") from error
        if isinstance(error, OSError) and error.strerror:
            raise ImageDecodeError(error.strerror, parameter="path") from error
        raise ImageDecodeError(f"the file is corrupt or truncated ({error})", parameter="content") from error


def convert_from_pillow(image: Image.Image) -> Array:
    """Return uint8 or uint16 pixels of shape (height, width, 1 to 4). Raises ImageDecodeError for modes I and F."""
    if image.mode.startswith("I;16"):
        return np.asarray(image).astype(np.uint16)[..., None]
    if image.mode in ("I", "F"):
        message = f"mode {image.mode} has no fixed data range; convert the image to 16 bits"
        raise ImageDecodeError(message, parameter="mode", value=image.mode)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        profile = io.BytesIO(image.info["icc_profile"])
        try:
            image = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
        except ImageCms.PyCMSError as error:
            raise ImageDecodeError(f"the CMYK profile is corrupt ({error})", parameter="icc_profile") from error
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + ("A" if image.has_transparency_data else "")
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def convert_to_pillow(pixels: Array) -> Image.Image:
    """Return (height, width, channels) `pixels` as a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def extract_metadata(image: Image.Image) -> Metadata:
    """Return the metadata that Pillow has put in `image.info`."""
    info = image.info
    resolution = None
    if "jfif_unit" in info and (info["jfif_unit"] or len(set(info["jfif_density"])) > 1):
        resolution = Resolution(info["jfif_density"][0], info["jfif_density"][1], info["jfif_unit"] + 1)
    elif "aspect" in info:
        resolution = Resolution(info["aspect"][0], info["aspect"][1], NO_UNIT)
    elif "dpi" in info and image.format not in ("JPEG", "MPO"):  # for those, Pillow substitutes a default
        resolution = Resolution(float(info["dpi"][0]), float(info["dpi"][1]))
    metadata = build_metadata(parse_exif(info.get("exif") or b""), info.get("xmp"), info.get("icc_profile"), resolution)
    comment = info.get("comment")
    if isinstance(comment, bytes):
        with suppress(UnicodeDecodeError):  # JPEG and GIF specify no encoding
            comment = comment.decode()
        return replace(metadata, text={"Comment": comment})
    return metadata


def resize_pil_image(image: Image.Image, resize: Callable[[Array], Array]) -> Image.Image:
    """Return a new image of `resize(pixels)`, with updated metadata in `info`. No orientation is applied.

    Raises ImageDecodeError if `image` is empty or cannot be loaded.
    """
    if not image.width * image.height:
        raise ImageDecodeError(f"the image is empty: size={image.size}", parameter="size", value=image.size)
    with translate_decoder_errors():
        pixels = convert_from_pillow(image)
        metadata = extract_metadata(image)
    result = convert_to_pillow(resize(pixels))
    metadata = metadata.update_size((image.height, image.width), (result.height, result.width))
    info = {
        "exif": "exif" in image.info and metadata.encode_exif(),
        "xmp": remove_unsupported_regions(metadata.xmp, orientation=1),
        "icc_profile": metadata.icc_profile,
        "dpi": metadata.resolution and metadata.resolution.dpi,
    }
    result.info = {key: value for key, value in info.items() if value}
    return result
