"""An image's metadata, and how it changes when the image is oriented and resized."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from PIL.ExifTags import IFD, Base

from hdcn.image_io import xmp as xmp_editor
from hdcn.image_io.calibration import scale_calibration
from hdcn.image_io.color import Cicp, find_cicp
from hdcn.image_io.dihedral import TRANSFORM_BY_ORIENTATION, apply_dihedral_transform, is_transposed
from hdcn.image_io.exif import LONG, RATIONAL, SHORT, Ifd, Tags, can_keep_maker_note, encode_exif
from hdcn.utils.arrays import Array

NO_UNIT = 1
INCH = 2
CENTIMETER = 3

# A manifest signs the original bytes, so it cannot carry over.
C2PA_NAME = "the C2PA manifest (Content Credentials)"
C2PA_SIGNATURE = b"jumdc2pa"  # the JUMBF description box of a manifest store, in any container

# How the pixels are stored. Photoshop and iPhones also put these in a JPEG's EXIF, where they would be stale.
STORAGE_TAGS = (
    *(Base.NewSubfileType, Base.SubfileType, Base.SubIFDs, Base.ImageWidth, Base.ImageLength),
    *(Base.BitsPerSample, Base.SamplesPerPixel, Base.ExtraSamples, Base.SampleFormat, Base.PlanarConfiguration),
    *(Base.Compression, Base.Predictor, Base.FillOrder, Base.PhotometricInterpretation, Base.ColorMap),
    *(Base.StripOffsets, Base.RowsPerStrip, Base.StripByteCounts, Base.JpegIFOffset, Base.JpegIFByteCount),
    *(Base.TileWidth, Base.TileLength, Base.TileOffsets, Base.TileByteCounts, Base.YCbCrSubSampling),
)
_RESOLUTION_TAGS = (Base.XResolution, Base.YResolution, Base.ResolutionUnit)
_FOCAL_PLANE_TAGS = (Base.FocalPlaneXResolution, Base.FocalPlaneYResolution)
_COLOR_SPACE_TAGS = (Base.ColorSpace, Base.Gamma, Base.WhitePoint, Base.PrimaryChromaticities, Base.TransferFunction)
_SUBJECT_TAGS = (0x9214, 0xA214)  # SubjectArea and SubjectLocation, in pixels


class Resolution(NamedTuple):
    """Pixels per `unit`. With NO_UNIT it gives only the pixel aspect ratio."""

    x: float
    y: float
    unit: int = INCH

    @property
    def dpi(self) -> tuple[float, float] | None:
        """The (x, y) pixels per inch, or None without a unit."""
        factor = {INCH: 1, CENTIMETER: 2.54}.get(self.unit)
        return (self.x * factor, self.y * factor) if factor else None


@dataclass(frozen=True)
class Metadata:
    """What a file holds besides its pixels. Methods return copies."""

    icc_profile: bytes | None = None
    cicp: Cicp | None = None
    resolution: Resolution | None = None
    tags: Tags = field(default_factory=lambda: Tags({}))  # EXIF
    xmp: bytes = b""
    text: dict[str, str | bytes] = field(default_factory=dict)  # PNG text chunks, or a JPEG comment
    photoshop_segments: tuple[bytes, ...] = ()  # JPEG APP13, which holds IPTC
    png_color_chunks: dict[bytes, bytes] = field(default_factory=dict)  # gamma, primaries and light levels
    calibration: Ifd = field(default_factory=dict)  # a TIFF's georeference, or its OME or ImageJ description
    dropped: tuple[str, ...] = ()  # the names of what the file holds and this object does not, for a warning

    @property
    def orientation(self) -> int:
        """The EXIF orientation, from 1 (identity) to 8. XMP's applies if the EXIF has none."""
        values = self.tags.get_numbers(Base.Orientation) or xmp_editor.get_orientation(self.xmp)
        return int(values[0]) if values and 1 <= values[0] <= 8 else 1

    def mark_dropped(self, *names: str) -> "Metadata":
        """Add `names` to `dropped`."""
        return replace(self, dropped=(*self.dropped, *names))

    def apply_orientation(self, orientation: int) -> "Metadata":
        """Return the metadata of the pixels after `orientation` has been applied to them."""
        resolution = self.resolution
        tags = self.tags.remove_entries([Base.Orientation])
        if is_transposed(orientation):
            resolution = resolution and Resolution(resolution.y, resolution.x, resolution.unit)
            x_entry, y_entry = (tags.get_entry(tag, IFD.Exif) for tag in _FOCAL_PLANE_TAGS)
            if x_entry and y_entry:
                tags = tags.add_entries(dict(zip(_FOCAL_PLANE_TAGS, (y_entry, x_entry), strict=True)), IFD.Exif)
        xmp = xmp_editor.remove_unsupported_regions(self.xmp, orientation)
        dropped = [] if xmp == self.xmp else ["the XMP regions"]
        xmp = xmp_editor.orient_regions(xmp_editor.remove_properties(xmp, "tiff:Orientation"), orientation)
        return replace(self, resolution=resolution, tags=tags, xmp=xmp).mark_dropped(*dropped)

    def strip_nonessential(self) -> "Metadata":
        """Keep only the color space and the resolution."""
        ifds = {
            ifd: {tag: entry for tag, entry in entries.items() if tag in _COLOR_SPACE_TAGS or ifd == IFD.Interop}
            for ifd, entries in self.tags.ifds.items()
        }
        tags = Tags(ifds, self.tags.byte_order)
        return replace(self, tags=tags, xmp=b"", text={}, photoshop_segments=(), calibration={})

    def update_size(self, input_shape: tuple[int, int], output_shape: tuple[int, int]) -> "Metadata":
        """Return the metadata of the image after a resize. Both shapes are (height, width)."""
        tags = self.tags
        x_scale = output_shape[1] / input_shape[1]
        y_scale = output_shape[0] / input_shape[0]
        updated: Ifd = {}
        for tag, length in zip((Base.ExifImageHeight, Base.ExifImageWidth), output_shape, strict=True):
            if tags.get_entry(tag, IFD.Exif):
                updated[tag] = tags.pack_entry(LONG, length)
        for tag, scale in zip(_FOCAL_PLANE_TAGS, (x_scale, y_scale), strict=True):
            values = tags.get_numbers(tag, IFD.Exif)
            if values and 0 < values[0] * scale < 2**31:
                updated[tag] = tags.pack_entry(RATIONAL, values[0] * scale)
        resolution = self.resolution
        return replace(
            self,
            resolution=resolution and Resolution(resolution.x * x_scale, resolution.y * y_scale, resolution.unit),
            tags=tags.add_entries(updated, IFD.Exif),
            xmp=xmp_editor.scale_dimensions(self.xmp, x_scale, y_scale),
            calibration=scale_calibration(Tags({0: self.calibration}, tags.byte_order), x_scale, y_scale),
        )

    def get_tags_with_resolution(self) -> Tags:
        """Return `tags` with the entries that state `resolution`."""
        if not self.resolution:
            return self.tags
        entries = map(self.tags.pack_entry, (RATIONAL, RATIONAL, SHORT), self.resolution)
        return self.tags.add_entries(dict(zip(_RESOLUTION_TAGS, entries, strict=True)))

    def encode_exif(self) -> bytes:
        """Return the EXIF block with its prefix, or no bytes if it has no entry."""
        tags = self.get_tags_with_resolution()
        return b"" if tags.is_empty else encode_exif(tags)


def apply_exif_orientation(pixels: Array, metadata: Metadata, orientation: int | None = None) -> tuple[Array, Metadata]:
    """Return a view of `pixels` as displayed, and its metadata. `orientation` defaults to that of `metadata`."""
    orientation = orientation or metadata.orientation
    oriented = apply_dihedral_transform(pixels, TRANSFORM_BY_ORIENTATION[orientation])
    return oriented, metadata.apply_orientation(orientation)


def build_metadata(
    tags: Tags, xmp: bytes | str | None, icc_profile: bytes | None, resolution: Resolution | None = None
) -> Metadata:
    """Combine what most formats hold, without what upscaling makes stale. `resolution` overrides that in `tags`."""
    resolution = _validate_resolution(resolution or _get_resolution(tags))
    if icc_profile and icc_profile[16:20] not in (b"RGB ", b"GRAY"):  # CMYK and Lab pixels are converted to RGB
        icc_profile = None

    dropped = []
    tags = tags.remove_entries(STORAGE_TAGS + _RESOLUTION_TAGS).remove_entries(_SUBJECT_TAGS, IFD.Exif)
    tags = tags.remove_entries([Base.RelatedImageWidth, Base.RelatedImageLength], IFD.Interop)
    maker_note = tags.get_entry(Base.MakerNote, IFD.Exif)
    if maker_note and not can_keep_maker_note(maker_note, tags.byte_order):
        tags = tags.remove_entries([Base.MakerNote], IFD.Exif)
        dropped.append("the maker note")
    xmp = xmp.encode() if isinstance(xmp, str) else xmp or b""
    if b"xmpNote:HasExtendedXMP" in xmp:
        dropped.append("the XMP beyond 64 kB")
    if b"dcterms:provenance" in xmp:
        dropped.append(C2PA_NAME)
    xmp = xmp_editor.remove_properties(xmp, xmp_editor.STALE_PROPERTIES)
    return Metadata(icc_profile, find_cicp(icc_profile), resolution, tags, xmp, dropped=tuple(dropped))


def _get_resolution(tags: Tags) -> Resolution | None:
    x, y, unit = map(tags.get_numbers, _RESOLUTION_TAGS)
    return Resolution(x[0], (y or x)[0], int(unit[0]) if unit else INCH) if x else None


def _validate_resolution(resolution: Resolution | None) -> Resolution | None:
    """Return None for a resolution that is out of range, or that states only square pixels."""
    if not resolution:
        return None
    x, y, unit = resolution
    is_in_range = 0 < x < 1e6 and 0 < y < 1e6 and NO_UNIT <= unit <= CENTIMETER
    return resolution if is_in_range and (unit != NO_UNIT or x != y) else None
