"""Editing an XMP packet in place, so that its other bytes stay. A property may be an attribute or an element."""

import re
from collections.abc import Callable

from hdcn.image_io.dihedral import is_transposed

# Properties that would be wrong in an upscaled image.
STALE_PROPERTIES = (
    r"tiff:(?:Image(?:Width|Length)|[XY]Resolution)|exif:(?:Pixel[XY]Dimension|FocalPlane[XY]Resolution)"
    r"|exif:Subject(?:Area|Location)|dcterms:provenance"  # the last refers to a C2PA manifest
    r"|\w+:Thumbnails|\w+GImg:image|GImage:\w+|GDepth:\w+|xmpNote:HasExtendedXMP"  # embedded images
    r"|hdrgm:\w+|G?Camera:(?:MotionPhoto|MicroVideo)\w*|G?Container:Directory"  # an appended gain map or video
)
_MWG_REGIONS = r"(?:mwg|acdsee)-rs:Regions"
_IPTC_REGIONS = r"Iptc4xmpExt:ImageRegion"
_BEFORE_VALUE = rb"""(?:\s*=\s*["']|>)\s*"""
_NUMBER = rb"[-+]?(?:\d{1,20}(?:\.\d*)?|\.\d+)(?:[eE]-?\d\d?)?"
_SWAPPED_AXES = bytes.maketrans(b"xywh", b"yxhw")


def remove_properties(xmp: bytes, names: str) -> bytes:
    """Return `xmp` without the properties whose qualified names match the regular expression `names`."""
    return _replace_properties(xmp, names, lambda _: b"")


def get_orientation(xmp: bytes) -> list[float]:
    """Return the values of tiff:Orientation."""
    return [float(value) for value in re.findall(rb"tiff:Orientation" + _BEFORE_VALUE + rb"(\d)", xmp)]


def remove_unsupported_regions(xmp: bytes, orientation: int) -> bytes:
    """Remove the regions that would be misplaced: those in pixel units, and IPTC's unless `orientation` is 1."""
    pixel_unit = rb"(?:stArea:unit|:rbUnit)" + _BEFORE_VALUE + b"pixel"
    names = f"{_MWG_REGIONS}|{_IPTC_REGIONS}"
    xmp = _replace_properties(xmp, names, lambda regions: b"" if re.search(pixel_unit, regions) else regions)
    return xmp if orientation == 1 else remove_properties(xmp, _IPTC_REGIONS)


def orient_regions(xmp: bytes, orientation: int) -> bytes:
    """Transform normalized MWG, ACDSee and Microsoft regions as the EXIF `orientation` transforms the pixels."""
    flips_x = orientation in (2, 3, 7, 8)  # the stored axes, before any transposition
    flips_y = orientation in (3, 4, 6, 7)

    def orient_areas(regions: bytes) -> bytes:
        if flips_x:
            regions = _map_numbers(regions, rb"stArea:x", lambda x: 1 - x)  # x and y are the area's center
        if flips_y:
            regions = _map_numbers(regions, rb"stArea:y", lambda y: 1 - y)
        if is_transposed(orientation):
            pattern = rb"(st(?:Area|Dim):)([xywh])\b"
            regions = re.sub(pattern, lambda match: match[1] + match[2].translate(_SWAPPED_AXES), regions)
        return regions

    def orient_rectangle(match: re.Match[bytes]) -> bytes:
        left, top, width, height = map(float, match[2].split(b","))
        left = 1 - left - width if flips_x else left
        top = 1 - top - height if flips_y else top
        rectangle = (top, left, height, width) if is_transposed(orientation) else (left, top, width, height)
        return match[1] + b"%.6f, %.6f, %.6f, %.6f" % rectangle

    if orientation == 1:
        return xmp
    pattern = rb"(MPReg:Rectangle%s)(%s(?:\s*,\s*%s){3})" % (_BEFORE_VALUE, _NUMBER, _NUMBER)
    return re.sub(pattern, orient_rectangle, _replace_properties(xmp, _MWG_REGIONS, orient_areas))


def scale_dimensions(xmp: bytes, x_scale: float, y_scale: float) -> bytes:
    """Scale the pixel dimensions that regions and panoramas refer to."""

    def scale_reference_size(regions: bytes) -> bytes:
        regions = _map_numbers(regions, rb"stDim:w", lambda width: round(width * x_scale))
        return _map_numbers(regions, rb"stDim:h", lambda height: round(height * y_scale))

    xmp = _map_numbers(xmp, rb"GPano:\w+(?:Width|Left)Pixels", lambda x: round(x * x_scale))
    xmp = _map_numbers(xmp, rb"GPano:\w+(?:Height|Top)Pixels", lambda y: round(y * y_scale))
    return _replace_properties(xmp, _MWG_REGIONS, scale_reference_size)


def _replace_properties(xmp: bytes, names: str, function: Callable[[bytes], bytes]) -> bytes:
    pattern = rf"""(?s)\s(?:{names})\s*=\s*(?:"[^"]*"|'[^']*')|<({names})(?=[\s/>])(?:[^>]*/>|.*?</\1\s*>)"""
    return re.sub(pattern.encode(), lambda match: function(match[0]), xmp)


def _map_numbers(xmp: bytes, name: bytes, function: Callable[[float], float]) -> bytes:
    pattern = b"(%s%s)(%s)" % (name, _BEFORE_VALUE, _NUMBER)
    return re.sub(pattern, lambda match: match[1] + b"%.10g" % function(float(match[2])), xmp)
