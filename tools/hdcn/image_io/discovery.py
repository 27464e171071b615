"""Finding the image files in a directory tree."""

from collections.abc import Callable, Iterator
from pathlib import Path

from hdcn.errors import DatasetError

RAW_SUFFIXES = frozenset((".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef"))
# Includes unsupported formats, so that they are reported as failures and not skipped as unrelated files.
_IMAGE_SUFFIXES = RAW_SUFFIXES.union(
    (".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".tif", ".tiff", ".webp", ".bmp", ".dib", ".gif"),
    (".heic", ".heif", ".hif", ".avif", ".jxl", ".jp2", ".j2k", ".pbm", ".pgm", ".ppm", ".pnm"),
    (".psd", ".xcf", ".tga", ".pcx", ".ico", ".svg", ".exr", ".hdr", ".qoi", ".dds"),
)


def has_image_suffix(path: Path) -> bool:
    """Return whether the suffix of `path` is that of an image format, supported or not."""
    return path.suffix.lower() in _IMAGE_SUFFIXES


def find_images(directory: Path, on_error: Callable[[Path, OSError], object] | None = None) -> list[Path]:
    """Return the sorted files under `directory` that have an image suffix, skipping hidden entries.

    A directory that cannot be listed is passed to `on_error` and skipped; without `on_error` it raises OSError.
    """

    def walk_directory(current: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
        try:
            entries = sorted((path, path.is_dir()) for path in current.iterdir() if not path.name.startswith("."))
        except OSError as error:
            if not on_error:
                raise
            on_error(current, error)
            return
        for path, is_directory in entries:
            if not is_directory:
                yield path
            elif path.resolve() not in ancestors:  # a symlink cycle
                yield from walk_directory(path, (*ancestors, path.resolve()))

    return list(filter(has_image_suffix, walk_directory(directory, (directory.resolve(),))))


def list_images(directory: Path) -> list[Path]:
    """Return `find_images(directory)`. Raises DatasetError if it is not a directory or holds no image."""
    if not directory.is_dir():
        raise DatasetError(f"{directory} is not a directory", value=directory)
    paths = find_images(directory)
    if not paths:
        raise DatasetError(f"there are no images in {directory}", value=directory)
    return paths
