"""TIFF's image file directories (IFDs), which EXIF uses too.

Values are kept as raw bytes. Pillow would guess their types again, corrupt non-ASCII text, and move the maker note,
which holds absolute offsets.
"""

import io
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import IO, Literal, NamedTuple

from PIL.ExifTags import IFD, Base

ByteOrder = Literal["<", ">"]

BYTE = 1
ASCII = 2
SHORT = 3
LONG = 4
RATIONAL = 5
UNDEFINED = 7
SLONG = 9
DOUBLE = 12
UTF8 = 129  # Exif 3.0
EXIF_PREFIX = b"Exif\0\0"

# The `struct` format of each field type: TIFF's 1 to 13, BigTIFF's, and Exif 3.0's.
_STRUCT_FORMATS = dict(enumerate(("B", "B", "H", "I", "II", "b", "B", "h", "i", "ii", "f", "d", "I"), start=1))
_STRUCT_FORMATS |= {16: "Q", 17: "q", 18: "Q", UTF8: "B"}
_CLASSIC_TYPES = {16: LONG, 17: SLONG, 18: LONG}  # the 32-bit equivalents of BigTIFF's types
_TYPE_SIZES = {field_type: struct.calcsize("<" + code) for field_type, code in _STRUCT_FORMATS.items()}
_SUB_IFDS: dict[int, tuple[int, ...]] = {0: (IFD.Exif, IFD.GPSInfo), IFD.Exif: (IFD.Interop,)}


class Entry(NamedTuple):
    """The value of one tag. `offset` is the position of `data` in its source file, if it was not inline."""

    field_type: int
    data: bytes
    offset: int = 0


Ifd = dict[int, Entry]


class Tags(NamedTuple):
    """An image's main IFD, under the key 0, and its sub-IFDs, under the tags that point to them. Immutable."""

    ifds: dict[int, Ifd]
    byte_order: ByteOrder = "<"

    @property
    def is_empty(self) -> bool:
        """Whether no IFD has an entry."""
        return not any(self.ifds.values())

    def get_entry(self, tag: int, ifd: int = 0) -> Entry | None:
        """Return the entry of `tag`, or None."""
        return self.ifds.get(ifd, {}).get(tag)

    def get_numbers(self, tag: int, ifd: int = 0) -> list[float]:
        """Return the values of `tag`, with rationals divided out, or an empty list."""
        entry = self.get_entry(tag, ifd)
        if not entry:
            return []
        values = struct.iter_unpack(self.byte_order + _STRUCT_FORMATS[entry.field_type], entry.data)
        return [value[0] / value[1] if value[1:] > (0,) else value[0] for value in values]

    def pack_entry(self, field_type: int, *numbers: float) -> Entry:
        """Return an entry that holds `numbers` in this byte order."""
        if field_type == RATIONAL:
            ratios = [Fraction(number).limit_denominator(max(1, int(2**31 / max(number, 1)))) for number in numbers]
            parts = [part for ratio in ratios for part in ratio.as_integer_ratio()]
            return Entry(RATIONAL, self.pack_entry(LONG, *parts).data)
        return Entry(field_type, struct.pack(f"{self.byte_order}{len(numbers)}{_STRUCT_FORMATS[field_type]}", *numbers))

    def add_entries(self, entries: Ifd, ifd: int = 0) -> "Tags":
        """Return a copy with `entries` added or replaced."""
        return Tags(self.ifds | {ifd: self.ifds.get(ifd, {}) | entries}, self.byte_order)

    def remove_entries(self, tags: Sequence[int], ifd: int = 0) -> "Tags":
        """Return a copy without the entries of `tags`."""
        kept = {tag: entry for tag, entry in self.ifds.get(ifd, {}).items() if tag not in tags}
        return Tags(self.ifds | {ifd: kept}, self.byte_order)


def read_tags(file: IO[bytes], offset: int | None = None, skip: Sequence[int] = ()) -> Tags:
    """Read the IFD at `offset` (default: the first) and its sub-IFDs, except corrupt entries and the tags in `skip`."""
    file_size = file.seek(0, io.SEEK_END)
    file.seek(0)
    header = file.read(8)
    byte_order: ByteOrder = ">" if header.startswith(b"MM") else "<"
    is_bigtiff = header[2:4] in (b"+\0", b"\0+")
    count_struct = struct.Struct(byte_order + ("Q" if is_bigtiff else "H"))
    offset_struct = struct.Struct(byte_order + ("Q" if is_bigtiff else "I"))
    entry_struct = struct.Struct(byte_order + ("HHQ8s" if is_bigtiff else "HHI4s"))
    tags = Tags({}, byte_order)

    def read_ifd(ifd: int, ifd_offset: int) -> None:
        entries = tags.ifds.setdefault(ifd, {})
        total_size = 0  # bounds the memory that overlapping values can take
        file.seek(min(ifd_offset, file_size))
        (entry_count,) = count_struct.unpack(file.read(count_struct.size))
        table = file.read(min(entry_count * entry_struct.size, file_size))
        table = table[: len(table) - len(table) % entry_struct.size]
        for tag, field_type, count, field in entry_struct.iter_unpack(table):
            size = _TYPE_SIZES.get(field_type, 0) * count
            (start,) = offset_struct.unpack(field)
            if not size or tag in skip:
                continue
            if size <= len(field):
                entries[tag] = Entry(field_type, field[:size])
            elif max(start, total_size) + size <= file_size:
                total_size += size
                file.seek(start)
                entries[tag] = Entry(field_type, file.read(size), start)
        for sub_ifd in _SUB_IFDS.get(ifd, ()):
            if pointer := tags.get_numbers(sub_ifd, ifd):
                del entries[sub_ifd]
                with suppress(struct.error, ValueError, OverflowError):
                    read_ifd(sub_ifd, int(pointer[0]))
        for tag, entry in entries.items():
            if entry.field_type in _CLASSIC_TYPES:
                with suppress(struct.error):
                    entries[tag] = tags.pack_entry(_CLASSIC_TYPES[entry.field_type], *tags.get_numbers(tag, ifd))

    if header[:2] in (b"II", b"MM"):
        with suppress(struct.error):
            read_ifd(
                0, offset_struct.unpack(file.read(8) if is_bigtiff else header[4:])[0] if offset is None else offset
            )
    return tags


def parse_exif(exif: bytes) -> Tags:
    """Parse an EXIF block, with or without its prefix. Some files have the prefix twice."""
    return read_tags(io.BytesIO(exif.removeprefix(EXIF_PREFIX).removeprefix(EXIF_PREFIX)))


def encode_exif(tags: Tags) -> bytes:
    """Return `tags` as an EXIF block, with its prefix."""
    file = io.BytesIO()
    TagWriter(file, tags).add_page(tags)
    return EXIF_PREFIX + file.getvalue()


class TagWriter:
    """Writes a classic TIFF file or an EXIF block. The maker note of `first_page` keeps its original offset."""

    def __init__(self, file: IO[bytes], first_page: Tags) -> None:
        self._file = file
        self._byte_order = first_page.byte_order
        self._free_offset = 8
        self._link_offset = 4  # where the offset of the next page's IFD goes
        self._write_at(0, b"MM\0*" if self._byte_order == ">" else b"II*\0")
        maker_note = first_page.get_entry(Base.MakerNote, IFD.Exif)
        self._maker_note = maker_note if maker_note and maker_note.offset >= self._free_offset else None
        if self._maker_note:
            self._write_at(self._maker_note.offset, self._maker_note.data)

    def append_data(self, data: bytes) -> int:
        """Write `data` at the next free even offset, and return that offset."""
        offset = self._free_offset
        maker_note = self._maker_note
        if maker_note and maker_note.offset - len(data) < offset < maker_note.offset + len(maker_note.data):
            offset = maker_note.offset + len(maker_note.data)
            offset += offset % 2
        self._write_at(offset, data)
        self._free_offset = offset + len(data) + len(data) % 2
        return offset

    def add_page(self, tags: Tags) -> None:
        """Write the IFDs of one page, and link them from the previous page."""
        offset, link_offset = self._write_ifd(tags, 0)
        self._write_at(self._link_offset, struct.pack(self._byte_order + "I", offset))
        self._link_offset = link_offset

    def _write_ifd(self, tags: Tags, ifd: int) -> tuple[int, int]:
        """Return the offset of the IFD, and that of its link to the next one."""
        entries = {
            tag: entry for tag, entry in tags.ifds.get(ifd, {}).items() if entry.field_type not in _CLASSIC_TYPES
        }
        sub_ifds = [
            sub_ifd
            for sub_ifd in _SUB_IFDS.get(ifd, ())
            if any(map(tags.ifds.get, (sub_ifd, *_SUB_IFDS.get(sub_ifd, ()))))
        ]
        entry_count = len({*entries, *sub_ifds})
        offset = self.append_data(bytes(2 + 12 * entry_count + 4))
        entries |= {sub_ifd: tags.pack_entry(LONG, self._write_ifd(tags, sub_ifd)[0]) for sub_ifd in sub_ifds}
        table = struct.pack(self._byte_order + "H", entry_count)
        for tag, entry in sorted(entries.items()):
            field = entry.data
            if len(field) > 4:
                data_offset = entry.offset if entry is self._maker_note else self.append_data(entry.data)
                field = tags.pack_entry(LONG, data_offset).data
            count = len(entry.data) // _TYPE_SIZES[entry.field_type]
            table += struct.pack(self._byte_order + "HHI4s", tag, entry.field_type, count, field)
        self._write_at(offset, table)
        return offset, offset + len(table)

    def _write_at(self, offset: int, data: bytes) -> None:
        self._file.seek(offset)
        self._file.write(data)


def can_keep_maker_note(maker_note: Entry, byte_order: ByteOrder) -> bool:
    """Return whether `maker_note` is self-contained, holds no preview, and fits a JPEG's EXIF at its offset."""
    end = maker_note.offset + len(maker_note.data)
    if end > 60_000 or re.search(rb"\xff\xd8\xff[\xc4\xdb\xe0\xe1]", maker_note.data):
        return False
    # Most are an IFD after the maker's name, with offsets relative to either the EXIF block or the note.
    entries = max((_parse_ifd_table(maker_note.data[start:], byte_order) for start in range(0, 20, 2)), key=len)
    values = [(offset, _TYPE_SIZES[field_type] * count) for _, field_type, count, offset in entries]
    ranges = [(offset, offset + size) for offset, size in values if size > 4]
    is_relative_to_exif = all(maker_note.offset <= start and stop <= end for start, stop in ranges)
    return is_relative_to_exif or all(stop <= len(maker_note.data) for _, stop in ranges)


def _parse_ifd_table(data: bytes, byte_order: ByteOrder) -> list[tuple[int, ...]]:
    """Return the (tag, type, count, offset) entries of the IFD that starts `data`, or none if it is not an IFD."""
    size = 12 * int.from_bytes(data[:2], "big" if byte_order == ">" else "little")
    entries = list(struct.iter_unpack(byte_order + "HHII", data[2 : 2 + size])) if 2 + size <= len(data) else []
    return entries if all(field_type in _TYPE_SIZES for _, field_type, _, _ in entries) else []
