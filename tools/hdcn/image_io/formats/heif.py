"""HEIC and AVIF, which share the HEIF container. The optional libheif decodes HEIC, and libavif decodes AVIF."""

import struct
from dataclasses import replace
from typing import IO, Any

import numpy as np

from hdcn.errors import ImageDecodeError
from hdcn.image_io.color import Cicp
from hdcn.image_io.dihedral import get_oriented_shape
from hdcn.image_io.exif import parse_exif
from hdcn.image_io.formats import ANIMATION_MESSAGE, DEFAULT_QUALITY, Decoder, Header, Page, Pages, iterate_boxes
from hdcn.image_io.formats.pillow import save_with_pillow
from hdcn.image_io.metadata import (
    C2PA_NAME,
    C2PA_SIGNATURE,
    NO_UNIT,
    Metadata,
    Resolution,
    apply_exif_orientation,
    build_metadata,
)
from hdcn.image_io.pixels import rescale_to_dtype, unpremultiply_alpha
from hdcn.utils.dependencies import require_module
from hdcn.utils.machine import get_thread_count

_SEQUENCE_BRANDS = {b"avis", b"msf1"}  # not `hevc`, which some still images list too
_STILL_BRANDS = {b"avif", b"heic", b"heix", b"heim", b"heis", b"mif1", b"mif2"}
# The EXIF orientation by the axis in `imir`, if there is one, and then by the angle in `irot`.
_ORIENTATIONS = {None: (1, 8, 3, 6), 0: (4, 5, 2, 7), 1: (2, 7, 4, 5)}


class _Container:
    """What the container states about its primary image, which the decoders do not report."""

    def __init__(self, data: bytes) -> None:
        top_boxes = list(iterate_boxes(data))
        self._has_c2pa = any(name == b"uuid" and C2PA_SIGNATURE in bytes(box[:4096]) for name, box in top_boxes)
        self._boxes = dict(iterate_boxes(dict(top_boxes)[b"meta"][4:]))
        self._item_types = self._read_item_types()
        self.properties = self._read_primary_properties()

    @property
    def orientation(self) -> int:
        """The EXIF orientation equivalent to the container's rotation and mirroring, which override the EXIF's."""
        axis = self.properties[b"imir"][0] & 1 if b"imir" in self.properties else None
        return _ORIENTATIONS[axis][self.properties.get(b"irot", b"\0")[0] & 3]

    def count_images(self) -> int:
        """Return the number of images, including alpha channels but not thumbnails or the tiles of a grid."""
        images = {item for item, item_type in self._item_types.items() if item_type in (b"av01", b"hvc1", b"grid")}
        references = self._boxes.get(b"iref", bytes(4))
        id_size = 4 if references[0] else 2
        targets = {}
        for name, box in iterate_boxes(references[4:]):
            offsets = range(id_size + 2, len(box), id_size)
            targets[name, int.from_bytes(box[:id_size])] = {int.from_bytes(box[i : i + id_size]) for i in offsets}
        thumbnails = {source for name, source in targets if name == b"thmb"}
        for (name, source), items in targets.items():
            if name == b"dimg" and self._item_types.get(source) == b"grid":
                images -= items
            elif name == b"auxl" and items <= thumbnails:
                images.discard(source)
        return len(images - thumbnails)

    def build_metadata(self, exif: bytes | None, xmp: bytes | None, profile: bytes | None, has_alpha: bool) -> Metadata:
        """Combine the decoder's metadata with the container's."""
        metadata = build_metadata(parse_exif(exif or b""), xmp, profile)
        x_spacing, y_spacing = struct.unpack(">II", self.properties.get(b"pasp", bytes(8)))
        if x_spacing and y_spacing and x_spacing != y_spacing:
            metadata = replace(metadata, resolution=Resolution(y_spacing, x_spacing, NO_UNIT))
        extra_count = self.count_images() - 1 - has_alpha + (xmp or b"").count(b'Semantic="MotionPhoto"')
        if extra_count > 0:
            metadata = metadata.mark_dropped(f"the additional images, depth maps, gain maps or videos ({extra_count})")
        return metadata.mark_dropped(C2PA_NAME) if self._has_c2pa else metadata

    def _read_item_types(self) -> dict[int, bytes]:
        table = self._boxes[b"iinf"]
        item_types = {}
        for _, entry in iterate_boxes(table[8 if table[0] else 6 :]):
            entry_struct = struct.Struct(">4xI2x4s" if entry[0] == 3 else ">4xH2x4s")
            item, item_type = entry_struct.unpack_from(entry)
            item_types[item] = item_type
            bytes(entry[entry_struct.size :]).decode()  # pillow-heif crashes on item names that are not UTF-8
        return item_types

    def _read_primary_properties(self) -> dict[bytes, bytes]:
        boxes = dict(iterate_boxes(self._boxes[b"iprp"]))
        properties = list(iterate_boxes(boxes[b"ipco"]))
        table = boxes[b"ipma"]
        id_size = 4 if table[0] else 2
        index_code, index_mask = ("H", 0x7FFF) if table[3] & 1 else ("B", 0x7F)
        offset = 8
        while offset < len(table):
            item = int.from_bytes(table[offset : offset + id_size])
            indices_struct = struct.Struct(f">{table[offset + id_size]}{index_code}")
            if item == int.from_bytes(self._boxes[b"pitm"][4:]):
                indices = [index & index_mask for index in indices_struct.unpack_from(table, offset + id_size + 1)]
                return {properties[index - 1][0]: bytes(properties[index - 1][1]) for index in indices if index}
            offset += id_size + 1 + indices_struct.size
        return {}


def open_heif(file: IO[bytes]) -> Decoder:
    """Open a HEIC or AVIF file. Raises MissingDependencyError for HEIC without pillow-heif."""
    data = file.read()
    brands = {data[offset : offset + 4] for offset in range(8, min(int.from_bytes(data[:4]), 256), 4)}
    if brands & _SEQUENCE_BRANDS:
        raise ImageDecodeError(ANIMATION_MESSAGE, parameter="animated", value=True)
    if not brands & _STILL_BRANDS:
        raise ImageDecodeError("the file is a video or a camera raw file, not HEIC or AVIF", parameter="format")
    return _open_avif(data) if b"avif" in brands else _open_heic(data)


def _open_heic(data: bytes) -> Decoder:
    require_module("pillow_heif", "reading HEIC", "pillow-heif")
    import pillow_heif

    container = _Container(data)
    heif_file = pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    image = heif_file[heif_file.primary_index]
    info: dict[str, Any] = dict(image.info)
    metadata = container.build_metadata(info["exif"], info.get("xmp"), info.get("icc_profile"), image.has_alpha)
    if nclx := info.get("nclx_profile"):
        metadata = _set_cicp(metadata, Cicp(nclx["color_primaries"], nclx["transfer_characteristics"]))

    def decode_page(_: int) -> Page:
        pixels = np.atleast_3d(np.array(image))  # a copy, because pillow-heif frees its buffer even under a view
        pixels = rescale_to_dtype(pixels, 2 ** info["bit_depth"] - 1, pixels.dtype)
        if image.premultiplied_alpha:
            pixels = unpremultiply_alpha(pixels)
        return pixels, metadata.apply_orientation(container.orientation)  # libheif has oriented the pixels

    # Only lossless files use the identity matrix. libheif hides the nclx box if there is a profile too.
    # Without that box, unsubsampled chroma is the only sign.
    nclx_box = data[: 2**16].partition(b"colrnclx")[2]
    lossless = nclx_box[4:6] == b"\0\0" if nclx_box else info.get("chroma") == 444
    exceeds_jpeg = image.has_alpha or _exceeds_8_bits(info["bit_depth"], metadata)
    return Decoder(Header("HEIC", [(image.size[1], image.size[0])], lossless, exceeds_jpeg=exceeds_jpeg), decode_page)


def _open_avif(data: bytes) -> Decoder:
    import imagecodecs  # Pillow decodes only 8 bits, and at most 44 megapixels
    from PIL import _avif  # AvifImageFile would rewrite the EXIF, which corrupts non-ASCII text

    container = _Container(data)
    info = imagecodecs.avif_info(data)
    *_, exif, _, xmp = _avif.AvifDecoder(data, "auto", 1).get_info()
    metadata = container.build_metadata(exif, xmp, info["iccprofile"], info["hasalpha"])
    if not info["iccprofile"]:
        metadata = _set_cicp(metadata, Cicp(int(info["primaries"]), int(info["transfer"])))
    rows, columns = _get_crop(container.properties.get(b"clap"), *info["shape"][:2])

    def decode_page(_: int) -> Page:
        pixels = np.atleast_3d(imagecodecs.avif_decode(data, numthreads=get_thread_count()))[rows, columns]
        pixels = rescale_to_dtype(pixels, 2 ** info["bitspersample"] - 1, pixels.dtype)
        return apply_exif_orientation(pixels, metadata, container.orientation)

    shape = get_oriented_shape(columns.stop - columns.start, rows.stop - rows.start, container.orientation)
    lossless = info["matrix"] == 0  # only lossless files use the identity matrix
    exceeds_8_bits = _exceeds_8_bits(info["bitspersample"], metadata)
    writable = not (lossless or exceeds_8_bits)
    header = Header("AVIF", [shape], lossless, writable=writable, exceeds_jpeg=exceeds_8_bits or info["hasalpha"])
    return Decoder(header, decode_page)


def _set_cicp(metadata: Metadata, cicp: Cicp) -> Metadata:
    return replace(metadata, cicp=None if cicp.is_srgb else cicp)


def _exceeds_8_bits(bit_depth: int, metadata: Metadata) -> bool:
    return bit_depth > 8 or bool(metadata.cicp and metadata.cicp.hdr_transfer)


def _get_crop(clap: bytes | None, height: int, width: int) -> tuple[slice, slice]:
    """The `clap` box holds four fractions: the crop's width and height, and the x and y offsets of its center."""
    if not clap:
        return slice(0, height), slice(0, width)
    crop_width, crop_height, x_offset, y_offset = (a / b for a, b in struct.iter_unpack(">ii", clap))
    top = int(y_offset + (height - crop_height) / 2)
    left = int(x_offset + (width - crop_width) / 2)
    rows = slice(max(top, 0), min(top + round(crop_height), height))
    columns = slice(max(left, 0), min(left + round(crop_width), width))
    if rows.stop <= rows.start or columns.stop <= columns.start:
        raise ValueError("the crop is outside the image")
    return rows, columns


def write_avif(file: IO[bytes], pages: Pages, quality: int | None) -> None:
    """Write one uint8 page as lossy AVIF, without chroma subsampling."""
    (page,) = pages
    subsampling = "4:0:0" if page[0].shape[2] == 1 else "4:4:4"
    quality = quality or DEFAULT_QUALITY
    save_with_pillow(
        file, page, "AVIF", quality=quality, speed=9, subsampling=subsampling, max_threads=get_thread_count()
    )
