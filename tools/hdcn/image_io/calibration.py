"""A TIFF's spatial calibration: its GeoTIFF georeference, or its OME or ImageJ description."""

import re

import numpy as np
from PIL.ExifTags import Base

from hdcn.image_io.exif import ASCII, DOUBLE, Entry, Ifd, Tags

_PIXEL_SCALE = 33550
_TIE_POINTS = 33922
_TRANSFORMATION = 34264
_GEO_KEYS = 34735
GEO_TAGS = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS, 34736, 34737)
_PIXEL_IS_POINT = (1025, 0, 1, 2)  # the geokey by which coordinate (0, 0) is the first pixel's center, not its corner


def describe_calibration(calibration: Ifd) -> list[str]:
    """Return the names of the parts of `calibration`, for warnings."""
    names = ["the georeference"] if set(calibration) & set(GEO_TAGS) else []
    if description := calibration.get(Base.ImageDescription):
        names.append(f"the {'ImageJ' if description.data.startswith(b'ImageJ=') else 'OME'} description")
    return names


def scale_calibration(tags: Tags, x_scale: float, y_scale: float) -> Ifd:
    """Return the calibration in the main IFD of `tags`, updated for an image resized by these factors."""
    calibration = dict(tags.ifds[0])
    if description := calibration.get(Base.ImageDescription):
        calibration[Base.ImageDescription] = Entry(ASCII, _scale_description(description.data, x_scale, y_scale))

    keys = tags.get_numbers(_GEO_KEYS)
    is_point = _PIXEL_IS_POINT in (tuple(keys[index : index + 4]) for index in range(0, len(keys), 4))
    scales = np.array([x_scale, y_scale])
    shift = (scales - 1) / 2 * is_point  # pixel coordinate p becomes p * scales + shift
    if pixel_scale := tags.get_numbers(_PIXEL_SCALE):
        calibration[_PIXEL_SCALE] = tags.pack_entry(DOUBLE, *(pixel_scale[:2] / scales), *pixel_scale[2:])
    if tie_points := tags.get_numbers(_TIE_POINTS):
        points = np.reshape(tie_points, (-1, 6))  # column, row and height, then the map coordinates
        points[:, :2] = points[:, :2] * scales + shift
        calibration[_TIE_POINTS] = tags.pack_entry(DOUBLE, *points.flat)
    if transformation := tags.get_numbers(_TRANSFORMATION):
        matrix = np.reshape(transformation, (4, 4))  # from pixel to map coordinates
        matrix[:, :2] /= scales
        matrix[:, 3] -= matrix[:, :2] @ shift
        calibration[_TRANSFORMATION] = tags.pack_entry(DOUBLE, *matrix.flat)
    return calibration


def _scale_description(text: bytes, x_scale: float, y_scale: float) -> bytes:
    """ImageJ takes the pixel size from the resolution tags, so its description holds only the origin."""
    factors = {
        b' SizeX="': x_scale,
        b' SizeY="': y_scale,
        b' PhysicalSizeX="': 1 / x_scale,
        b' PhysicalSizeY="': 1 / y_scale,
        b"\nxorigin=": x_scale,
        b"\nyorigin=": y_scale,
    }
    pattern = b"(" + b"|".join(factors) + rb")([-+.\deE]+)"
    return re.sub(pattern, lambda match: match[1] + b"%.12g" % (float(match[2]) * factors[match[1]]), text)
