"""Decoding a TIFF page to gray or RGB, with or without straight alpha."""

from typing import IO

import numpy as np
import tifffile
from PIL import Image
from PIL.ExifTags import Base
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from hdcn.errors import ImageDecodeError
from hdcn.image_io.pil import convert_from_pillow
from hdcn.image_io.pixels import get_max_value, rescale_to_dtype, unpremultiply_alpha
from hdcn.utils.arrays import Array

_COLOR_COUNTS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_CCITT_COMPRESSIONS = (2, 3, 4)
_GDAL_NODATA = 42113
_MAX_SAMPLES = 2**30  # for a page of many bands, which the pixel limit does not bound


def check_decodable(page: tifffile.TiffPage, file_size: int) -> None:
    """Raise ImageDecodeError if `page` is unsupported, or EOFError if its pixels lie beyond `file_size`."""
    color_model, compression = (getattr(value, "name", value) for value in (page.photometric, page.compression))
    if page.photometric not in _COLOR_COUNTS or page.samplesperpixel < _COLOR_COUNTS[page.photometric]:
        message = (
            f"TIFF with {page.samplesperpixel} samples in color model {color_model} is unsupported; save it as RGB"
        )
        raise ImageDecodeError(message, parameter="color_model", value=color_model)
    if page.compression not in tifffile.TIFF.DECOMPRESSORS and page.compression not in _CCITT_COMPRESSIONS:
        message = f"TIFF compression {compression} is unsupported"
        raise ImageDecodeError(message, parameter="compression", value=compression)
    if page.dtype is None or page.dtype.kind == "c":
        message = f"TIFF with complex or nonstandard samples of {page.bitspersample} bits is unsupported"
        raise ImageDecodeError(message, parameter="dtype", value=page.dtype)
    if page.imagedepth > 1:
        message = f"a TIFF volume of depth {page.imagedepth} is unsupported; save its slices as pages"
        raise ImageDecodeError(message, parameter="depth", value=page.imagedepth)
    if page.samplesperpixel > 5 and page.size > _MAX_SAMPLES:
        message = f"with {page.samplesperpixel} bands, the page exceeds the limit of {_MAX_SAMPLES:,} samples"
        raise ImageDecodeError(message, parameter="sample_count", value=page.size)
    if not page.dataoffsets or max(page.dataoffsets) >= file_size:
        raise EOFError("pixel data is missing")


def decode_pixels(file: IO[bytes], page: tifffile.TiffPage) -> tuple[Array, int]:
    """Return (height, width, 1 to 4) pixels and the number of dropped bands. Raises ImageDecodeError for no-data."""
    samples = _read_samples(file, page)
    color_count = _COLOR_COUNTS[page.photometric]
    extra_count = samples.shape[2] - color_count
    extra_types = page.extrasamples[:extra_count] or ((EXTRASAMPLE.UNASSALPHA,) if extra_count == 1 else ())
    # An unspecified band is infrared or a spot color. Corel marks alpha with a nonstandard type.
    alpha_indices = [index for index, value in enumerate(extra_types) if value != EXTRASAMPLE.UNSPECIFIED][:1]
    dropped_count = extra_count - len(alpha_indices)
    if dropped_count:
        samples = samples[..., [*range(color_count), *(color_count + index for index in alpha_indices)]]
    _check_no_data(samples, color_count, page)

    if page.photometric == PHOTOMETRIC.PALETTE:
        color = _read_palette(page)[samples[..., 0].astype(np.uint16)]
        if alpha_indices:
            color = np.dstack([color, rescale_to_dtype(samples[..., 1:], 2**page.bitspersample - 1, color.dtype)])
        return color, dropped_count
    bit_depth = page.bitspersample  # a tuple for mixed depths, which tifffile rescales itself
    if samples.dtype.kind in "bu" and isinstance(bit_depth, int) and bit_depth < 16:
        samples = rescale_to_dtype(samples, 2**bit_depth - 1, np.uint8 if bit_depth <= 8 else np.uint16)
    if alpha_indices and extra_types[alpha_indices[0]] == EXTRASAMPLE.ASSOCALPHA:
        samples = unpremultiply_alpha(samples)
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
        return samples, dropped_count
    color = _convert_color_model(samples[..., :color_count], page)
    return np.dstack([color, samples[..., -1]]) if alpha_indices else color, dropped_count


def _read_samples(file: IO[bytes], page: tifffile.TiffPage) -> Array:
    """Return (height, width, samples). YCbCr is converted to RGB."""
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and (
        page.compression != COMPRESSION.JPEG or page.planarconfig == 2
    )
    if is_ycbcr or page.compression in (*_CCITT_COMPRESSIONS, COMPRESSION.OJPEG):
        return _read_with_libtiff(file, page)
    planes = page.asarray(squeeze=False)[:, 0]  # (planes, height, width, samples)
    return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2)


def _read_with_libtiff(file: IO[bytes], page: tifffile.TiffPage) -> Array:
    """libtiff returns RGBA as displayed, except for any transposition. Convert that back to the stored samples."""
    import imagecodecs

    file.seek(0)
    displayed = imagecodecs.tiff_decode(file.read(), index=page.index, asrgb=True)[..., : page.samplesperpixel]
    orientation = page.tags.valueof(Base.Orientation, 1)
    samples = displayed[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    return (~samples if page.photometric == PHOTOMETRIC.MINISWHITE else samples) >> max(0, 8 - page.bitspersample)


def _check_no_data(samples: Array, color_count: int, page: tifffile.TiffPage) -> None:
    """Reject visible no-data samples, which upscaling would blend into their valid neighbors."""
    if _GDAL_NODATA not in page.tags:
        return
    try:  # `page.nodata` would be 0 for a value that is outside the range of the dtype
        no_data = float(str(page.tags.valueof(_GDAL_NODATA)).replace(",", "."))
    except ValueError:
        return
    with np.errstate(over="ignore"):
        is_no_data = samples[..., :color_count] == no_data
    if samples.shape[2] > color_count and samples.dtype.kind == "u":
        is_no_data &= samples[..., -1:] > 0
    if is_no_data.any():
        message = f"the image has no-data samples (GDAL_NODATA={no_data:g}); fill them, or unset that value"
        raise ImageDecodeError(message, parameter="no_data", value=no_data)


def _read_palette(page: tifffile.TiffPage) -> Array:
    """Return the (entries, 3) color map, as uint8 unless it has more than 8 significant bits."""
    palette = np.asarray(page.colormap).T
    if palette.max() < 256:  # some writers store 8-bit values; libtiff makes the same test
        return palette.astype(np.uint8)
    high_bytes, low_bytes = np.divmod(palette, 256)
    is_8_bit = ((low_bytes == 0) | (low_bytes == high_bytes)).all()
    return high_bytes.astype(np.uint8) if is_8_bit else palette.astype(np.uint16)


def _convert_color_model(color: Array, page: tifffile.TiffPage) -> Array:
    """Convert white-is-zero to gray, and CMYK or Lab to sRGB, keeping the dtype."""
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return 1 - color if color.dtype.kind == "f" else ~color
    is_cmyk = page.photometric == PHOTOMETRIC.SEPARATED
    profile = page.iccprofile
    if color.dtype == np.uint8:
        image = Image.frombytes("CMYK" if is_cmyk else "LAB", color.shape[1::-1], color.tobytes())
        image.info["icc_profile"] = profile
        return convert_from_pillow(image)
    if color.dtype != np.uint16:
        message = f"CMYK or Lab TIFF with {color.dtype} samples is unsupported; save it as RGB"
        raise ImageDecodeError(message, parameter="dtype", value=color.dtype)
    if is_cmyk and not profile:
        return (~color[..., :3] * (~color[..., 3:] / np.float32(get_max_value(color))) + 0.5).astype(np.uint16)
    import imagecodecs
    from PIL import ImageCms

    if not (is_cmyk and profile):
        profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
        # TIFF's a and b are signed, at 256 steps per unit. Little CMS takes them offset by 128, at 257.
        color[..., 1:] = ((color[..., 1:] ^ 0x8000) * np.float32(257 / 256) + 0.5).clip(0, 65535)
    return imagecodecs.cms_transform(
        np.ascontiguousarray(color),
        profile,
        imagecodecs.cms_profile("srgb"),
        colorspace="cmyk" if is_cmyk else "lab",
        outcolorspace="rgb",
        flags=None if is_cmyk else imagecodecs.CMS.FLAGS.NOOPTIMIZE,  # the optimizer tints white in some releases
    )
