"""The one rule for replacing an output file: an unedited output of ours is replaced, anything else needs `overwrite`.

Each output directory has a hidden record with the SHA-256 and the name of every file that `write_output` wrote there.
Entries are appended, and obsolete ones are dropped as it grows, so it stays within about four times its minimum size.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from hdcn.errors import OutputError, OutputExistsError
from hdcn.utils.files import encode_text, hash_file, make_directory, open_locked, write_atomically

RECORD_NAME = ".hdcn-outputs"


def check_output_paths(paths: Iterable[Path], *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Check that all `paths` may be written. Call it before the work, so that a refusal costs nothing.

    Raises:
        OutputExistsError: A path is one of `inputs` or is not a regular file; or, without `overwrite`, it holds
            anything but an unedited output of `write_output`.
        OutputError: A parent of a path is not a directory.
    """
    read_record = cache(_read_record)
    list_input_ids = cache(lambda: {_get_file_id(path) for path in inputs if path.exists()})
    for path in paths:
        if not os.path.lexists(path):
            _check_parent(path)
        elif not path.is_file():
            kind = "a directory" if path.is_dir() else "not a regular file"
            raise OutputExistsError(f"{path} is {kind}: name a file", value=path)
        elif _get_file_id(path) in list_input_ids():
            raise OutputExistsError(f"{path} is an input, and inputs are never replaced", value=path)
        elif not overwrite and not _is_recorded(path, read_record(path.parent)):
            raise OutputExistsError(f"{path} exists, and is not an unedited output of hdcn", "overwrite", value=path)


def write_output(path: Path, content: bytes | str) -> None:
    """Write `content` atomically and record it as ours. Raises OutputError if the file cannot be written."""
    data = encode_text(content)
    entry = _format_entry(hashlib.sha256(data).hexdigest(), path)
    make_directory(path.parent)
    record_path = path.parent / RECORD_NAME
    try:
        record_path.touch()
        # Locked until the file is in place, or another writer's compaction would drop its entry.
        with open_locked(record_path, "r+b") as record:
            size = record.seek(0, os.SEEK_END)
            if (size + len(entry) + 1).bit_length() > size.bit_length() and not record_path.is_symlink():
                _compact_record(record, path.parent)
            # Recorded first, so that a crash cannot leave an output that the next run refuses to replace.
            record.write(entry + b"\n")
            record.flush()
            write_atomically(path, data)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}", value=path) from error


def _compact_record(record: IO[bytes], directory: Path) -> None:
    """Keep only the entries of unedited files if that halves `record`, and leave its position at the end.

    It is called whenever the size reaches a power of two, so its amortized cost for one write is constant.
    """
    record.seek(0)
    content = record.read()
    current_entries = []
    for name in dict.fromkeys(entry.partition(b"  ")[2] for entry in content.splitlines()):
        with suppress(OSError, ValueError):  # the file is unreadable, or the entry is corrupt
            path = directory / name.decode("unicode_escape")
            if path.is_file():
                current_entries.append(_format_entry(hash_file(path), path))
    recorded_entries = set(content.splitlines())
    compacted = b"".join(entry + b"\n" for entry in current_entries if entry in recorded_entries)
    if 2 * len(compacted) <= len(content):
        record.seek(0)
        record.write(compacted)
        record.truncate()


def _check_parent(path: Path) -> None:
    parent = next(filter(os.path.lexists, path.absolute().parents))
    if not parent.is_dir():
        raise OutputError(f"cannot write {path}: {parent} is not a directory", value=path)


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_recorded(path: Path, record: set[bytes]) -> bool:
    return bool(record) and _format_entry(hash_file(path), path) in record


def _format_entry(digest: str, path: Path) -> bytes:
    return f"{digest}  {path.name}".encode("unicode_escape")


def _read_record(directory: Path) -> set[bytes]:
    path = directory / RECORD_NAME
    if not path.is_file():
        return set()
    with open_locked(path, "rb") as record:
        return set(record.read().splitlines())
