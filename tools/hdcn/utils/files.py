"""Writing files so that a crash, a full disk or a second process cannot leave a corrupt one."""

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from hdcn.errors import HdcnError, OutputError

PARTIAL_SUFFIX = ".hdcn-partial"
_LOCK_SUFFIX = ".hdcn-lock"


@contextmanager
def write_via_temporary_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path`, flushed to disk, only if the block succeeds.

    Until then a lock file beside it is held, by which `remove_stale_partial_files` knows that its writer is alive.
    """
    temporary_path = path.with_name(f".{os.urandom(6).hex()}{PARTIAL_SUFFIX}")
    lock_path = temporary_path.with_suffix(_LOCK_SUFFIX)
    try:
        with ExitStack() as cleanup:
            cleanup.callback(lock_path.unlink, missing_ok=True)
            cleanup.enter_context(open_locked(lock_path, "xb"))
            cleanup.callback(temporary_path.unlink, missing_ok=True)
            if path.is_file():  # what replaces a private file is private too, from its first byte
                temporary_path.touch(0o600)
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            if path.is_file():
                shutil.copymode(path, temporary_path)
            temporary_path.replace(path)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}", value=path) from error


def remove_stale_partial_files(directory: Path, *, recursive: bool = False) -> None:
    """Delete the temporary files in `directory` whose writers were killed, and their lock files."""
    pattern = f".*{_LOCK_SUFFIX}"
    for lock_path in directory.rglob(pattern) if recursive else directory.glob(pattern):
        with suppress(OSError):  # the writer is alive, or the files belong to another user
            with lock_path.open("r+b") as lock_file:
                _lock_file(lock_file, blocking=False)
                lock_path.with_suffix(PARTIAL_SUFFIX).unlink(missing_ok=True)
            lock_path.unlink()


@contextmanager
def open_locked(path: Path, mode: str) -> Iterator[IO[bytes]]:
    """Open `path` in a binary `mode`, and wait for an exclusive lock on it if its file system has locks."""
    with path.open(mode) as file:
        with suppress(OSError):
            _lock_file(file, blocking=True)
        yield file


def make_directory(directory: Path) -> None:
    """Create `directory` and its parents. Raises OutputError if that fails."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot create the directory {directory}: {error.strerror}", value=directory) from error


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` by `content` in one step, creating its directory. Raises OutputError if that fails."""
    make_directory(path.parent)
    with write_via_temporary_file(path) as temporary_path:
        temporary_path.write_bytes(encode_text(content))


def encode_text(content: bytes | str) -> bytes:
    """Return `content` as UTF-8, with the surrogates of undecodable file names escaped."""
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write_json(path: Path, value: Any) -> None:
    """Write `value` atomically as indented JSON."""
    write_atomically(path, json.dumps(value, indent=1) + "\n")


@contextmanager
def open_versioned_json(path: Path, version: int, error_type: type[HdcnError]) -> Iterator[dict[str, Any]]:
    """Yield a JSON object of this format `version`.

    Raises `error_type` for another format, for invalid JSON, and for a missing or mistyped entry met in the block.
    """
    try:
        record = json.loads(path.read_bytes())
        if record["format"] != version:
            raise error_type(
                f"{path} has format {record['format']!r}, and this hdcn reads {version}: upgrade hdcn",
                parameter="format",
                value=record["format"],
            )
        yield record
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise error_type(f"{path} is corrupt ({type(error).__name__}: {error})", value=path) from error


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def lock_directory(directory: Path, *, wait: bool = False) -> Iterator[None]:
    """Create and lock `directory`, and remove the temporary files of a killed process. The lock ends with the process.

    Unless `wait` is true, it raises OutputError if another process holds the lock, and it removes the directories that
    it created if the block writes nothing.
    """
    from filelock import FileLock, Timeout

    new_directories = [path for path in (directory, *directory.parents) if not (wait or os.path.lexists(path))]
    make_directory(directory)
    lock_path = directory / ".lock"
    lock = FileLock(lock_path)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise OutputError(f"another hdcn process is using {directory}", value=directory) from None
    try:
        remove_stale_partial_files(directory, recursive=True)
        yield
    finally:
        with suppress(OSError):  # before the release, after which the file could be another process's lock
            if new_directories and list(directory.iterdir()) == [lock_path]:
                lock_path.unlink()
        lock.release()
        with suppress(OSError):  # a directory is not empty
            for path in new_directories:
                path.rmdir()


def _lock_file(file: IO[bytes], *, blocking: bool) -> None:
    """Lock `file` until it is closed, or raise OSError. Importing filelock would slow every command that writes."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if blocking else msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
