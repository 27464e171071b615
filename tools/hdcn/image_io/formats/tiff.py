"""TIFF: selecting a file's pages, reading their metadata, and writing."""

import re
from dataclasses import replace
from typing import IO

import tifffile
from PIL.ExifTags import IFD, Base

from hdcn.errors import ImageDecodeError
from hdcn.image_io.calibration import GEO_TAGS, describe_calibration
from hdcn.image_io.dihedral import get_oriented_shape
from hdcn.image_io.exif import ASCII, BYTE, LONG, SHORT, UNDEFINED, UTF8, Entry, Ifd, Tags, TagWriter, read_tags
from hdcn.image_io.formats import RAW_FILE_MESSAGE, Decoder, Header, Page, Pages
from hdcn.image_io.formats.png import DEFLATE_LEVEL
from hdcn.image_io.formats.tiff_pixels import check_decodable, decode_pixels
from hdcn.image_io.metadata import (
    C2PA_NAME,
    NO_UNIT,
    STORAGE_TAGS,
    Metadata,
    Resolution,
    apply_exif_orientation,
    build_metadata,
)
from hdcn.image_io.pixels import has_alpha, split_into_strips
from hdcn.utils.arrays import Array

_KEPT_TAGS = (
    *(Base.DocumentName, Base.ImageDescription, Base.PageName, Base.PageNumber, Base.Rating, Base.RatingPercent),
    *(Base.Make, Base.Model, Base.Software, Base.HostComputer, Base.DateTime, Base.Artist, Base.Copyright),
    *(Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject, Base.IPTCNAA),
    *(Base.WhitePoint, Base.PrimaryChromaticities),
    *(Base.XResolution, Base.YResolution, Base.ResolutionUnit, Base.Orientation),
)
_FIRST_PRIVATE_TAG = 32768
_SGI_STORAGE_TAGS = range(32995, 32999)
_C2PA_TAG = 52545
# tifffile's flags for the programs whose ImageDescription holds the image size or the pixel size.
_FLAGS_WITH_SIZES = {"ome", "imagej", "shaped", "svs", "scn", "philips", "qpi", "bif"}
_FLAGS_WITH_SIZES |= {"scanimage", "metaseries", "fluoview", "pilatus"}


def open_tiff(file: IO[bytes]) -> Decoder:
    """Open a classic TIFF or BigTIFF file. Raises ImageDecodeError if any of its pages is unsupported."""
    tiff = tifffile.TiffFile(file)
    images = _list_images(file, tiff)
    pages = _select_pages(images)
    for page in pages:
        check_decodable(page, tiff.filehandle.size)
    if (tiff.imagej_metadata or {}).get("images", 1) > len(pages):
        message = "an ImageJ stack without an IFD for each slice is unsupported; save it as OME-TIFF"
        raise ImageDecodeError(message, parameter="encoding")

    def decode_page(index: int) -> Page:
        page = pages[index]
        metadata = _build_page_metadata(read_tags(file, page.offset, skip=STORAGE_TAGS), page, is_first=index == 0)
        pixels, extra_band_count = decode_pixels(file, page)
        if extra_band_count:
            metadata = metadata.mark_dropped(f"the extra bands ({extra_band_count})")
        if index == 0 and any(image.is_mask for image in images):
            metadata = metadata.mark_dropped("the transparency mask")
        # An OME description also states the number and type of the samples.
        is_ome = Base.ImageDescription in metadata.calibration and not page.is_imagej
        has_same_samples = pixels.shape[2] == page.samplesperpixel and 8 * pixels.itemsize == page.bitspersample
        if metadata.orientation > 1 or (is_ome and not has_same_samples):
            metadata = replace(metadata, calibration={}).mark_dropped(*describe_calibration(metadata.calibration))
        return apply_exif_orientation(pixels, metadata)

    shapes = [
        get_oriented_shape(page.imagewidth, page.imagelength, page.tags.valueof(Base.Orientation, 1)) for page in pages
    ]
    return Decoder(Header("TIFF", shapes), decode_page)


def _list_images(file: IO[bytes], tiff: tifffile.TiffFile) -> list[tifffile.TiffPage]:
    """Follow the linked list of IFDs. Raises EOFError if it is truncated."""
    images: dict[int, tifffile.TiffPage] = {}
    for image in tiff.pages:
        if image.offset in images:  # tifffile would follow the cycle forever
            return list(images.values())
        images[image.offset] = image.aspage()
    file.seek(tiff.pages.next_page_offset or 0)
    next_offset = int.from_bytes(file.read(tiff.tiff.offsetsize), "big" if tiff.byteorder == ">" else "little")
    if not images or (next_offset and next_offset not in images):
        raise EOFError(f"page {len(images) + 1} is missing")
    return list(images.values())


def _select_pages(images: list[tifffile.TiffPage]) -> list[tifffile.TiffPage]:
    """Skip thumbnails, the lower levels of a pyramid, and masks."""
    first = images[0]
    if Base.DNGVersion in first.tags or (first.is_reduced and first.subifds):
        raise ImageDecodeError(RAW_FILE_MESSAGE, parameter="format", value="raw")
    # As in a JPEG's EXIF, a camera stores its thumbnail second, and does not flag it.
    sizes = [max(image.imagewidth, image.imagelength) for image in images]
    if [IFD.Exif in image.tags for image in images] == [True, False] and sizes[1] <= 256 < sizes[0]:
        return [first]
    return [image for image in images if not (image.is_reduced or image.is_mask)] or [first]


def _build_page_metadata(tags: Tags, page: tifffile.TiffPage, *, is_first: bool) -> Metadata:
    entries = dict(tags.ifds[0])
    xmp, profile = (entries.pop(tag, Entry(BYTE, b"")).data or None for tag in (Base.XMLPacket, Base.InterColorProfile))
    calibration = {tag: entries.pop(tag) for tag in GEO_TAGS if tag in entries}
    dropped = [C2PA_NAME] if entries.pop(_C2PA_TAG, None) else []
    unhandled = [
        tifffile.TIFF.TAGS.get(tag, str(tag))
        for tag in entries
        if (tag >= _FIRST_PRIVATE_TAG or tag == Base.TransferFunction) and tag not in (*_KEPT_TAGS, *_SGI_STORAGE_TAGS)
    ]
    if unhandled:
        dropped.append(f"the tags {', '.join(unhandled)}")

    if page.flags & _FLAGS_WITH_SIZES:
        description = entries.pop(Base.ImageDescription, Entry(ASCII, b"")).data
        if page.is_imagej:
            calibration[Base.ImageDescription] = Entry(ASCII, description)
        elif page.is_ome and _is_self_contained(description):
            calibration[Base.ImageDescription] = Entry(ASCII, _remove_file_references(description))
        elif page.description and not re.fullmatch(r'\{"shape": [^"]*\}', page.description):
            dropped.append("the description, which holds the input's sizes")

    kept = Tags(tags.ifds | {0: {tag: entry for tag, entry in entries.items() if tag in _KEPT_TAGS}}, tags.byte_order)
    if not is_first and kept.get_entry(Base.MakerNote, IFD.Exif):  # the writer keeps only one at its offset
        kept = kept.remove_entries([Base.MakerNote], IFD.Exif)
        dropped.append("the maker note")
    metadata = build_metadata(kept, xmp, profile)
    # ImageJ's description names the unit, so there even a square resolution without a unit is a size.
    x_resolution = tags.get_numbers(Base.XResolution)
    if page.parent.is_imagej and not metadata.resolution and x_resolution and x_resolution[0] > 0:
        y_resolution = tags.get_numbers(Base.YResolution) or x_resolution
        metadata = replace(metadata, resolution=Resolution(x_resolution[0], y_resolution[0], NO_UNIT))
    return replace(metadata, calibration=calibration).mark_dropped(*dropped)


def _is_self_contained(ome_xml: bytes) -> bool:
    """Return whether an OME description covers one file and has no regions of interest."""
    file_names = set(re.findall(rb'FileName="([^"]*)"', ome_xml))
    return bool(ome_xml) and len(file_names) <= 1 and not re.search(rb"<(\w+:)?(ROI|BinaryOnly)\b", ome_xml)


def _remove_file_references(ome_xml: bytes) -> bytes:
    return re.sub(rb'(?s)<((?:\w+:)?UUID)\b.*?</\1>|\sUUID="[^"]*"', b"", ome_xml)


def write_tiff(file: IO[bytes], pages: Pages, quality: int | None) -> None:
    """Write pages of any dtype in Deflate strips. tifffile writes no EXIF, nor does Pillow in a compressed TIFF."""
    writer = None
    for pixels, metadata in pages:
        tags = metadata.get_tags_with_resolution()
        writer = writer or TagWriter(file, tags)
        # TIFF readers know no UTF-8 type, and take UTF-8 bytes in an ASCII field.
        entries = {
            tag: Entry(ASCII, entry.data) for tag, entry in tags.ifds.get(0, {}).items() if entry.field_type == UTF8
        }
        entries |= _write_strips(writer, tags, pixels)
        if metadata.icc_profile:
            entries[Base.InterColorProfile] = Entry(UNDEFINED, metadata.icc_profile)
        if metadata.xmp:
            entries[Base.XMLPacket] = Entry(BYTE, metadata.xmp)
        writer.add_page(tags.add_entries(entries | metadata.calibration))
        del pixels  # before the next page is computed


def _write_strips(writer: TagWriter, tags: Tags, pixels: Array) -> Ifd:
    """Write `pixels` in the byte order of `tags`, and return the entries that describe their storage."""
    from isal import isal_zlib

    uses_predictor = pixels.dtype.kind != "f"
    offsets = []
    byte_counts = []
    for strip in split_into_strips(pixels):
        samples = strip.copy()
        if uses_predictor:
            samples[:, 1:] -= strip[:, :-1]
        samples = samples.astype(samples.dtype.newbyteorder(tags.byte_order), copy=False)
        data = isal_zlib.compress(samples.data, DEFLATE_LEVEL)
        offsets.append(writer.append_data(data))
        byte_counts.append(len(data))
    height, width, channel_count = pixels.shape
    photometric = tifffile.PHOTOMETRIC["RGB" if channel_count > 2 else "MINISBLACK"]
    entries: Ifd = {
        Base.ImageWidth: tags.pack_entry(LONG, width),
        Base.ImageLength: tags.pack_entry(LONG, height),
        Base.BitsPerSample: tags.pack_entry(SHORT, *[8 * pixels.itemsize] * channel_count),
        Base.Compression: tags.pack_entry(SHORT, tifffile.COMPRESSION.ADOBE_DEFLATE),
        Base.PhotometricInterpretation: tags.pack_entry(SHORT, photometric),
        Base.StripOffsets: tags.pack_entry(LONG, *offsets),
        Base.SamplesPerPixel: tags.pack_entry(SHORT, channel_count),
        Base.RowsPerStrip: tags.pack_entry(LONG, len(next(split_into_strips(pixels)))),
        Base.StripByteCounts: tags.pack_entry(LONG, *byte_counts),
        Base.PlanarConfiguration: tags.pack_entry(SHORT, tifffile.PLANARCONFIG.CONTIG),
        Base.Predictor: tags.pack_entry(SHORT, tifffile.PREDICTOR["HORIZONTAL" if uses_predictor else "NONE"]),
        Base.SampleFormat: tags.pack_entry(SHORT, *[{"u": 1, "i": 2, "f": 3}[pixels.dtype.kind]] * channel_count),
    }
    if has_alpha(pixels):
        entries[Base.ExtraSamples] = tags.pack_entry(SHORT, tifffile.EXTRASAMPLE.UNASSALPHA)
    return entries
