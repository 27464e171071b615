"""The speed of each image format: decoding, encoding the upscaled image, and the whole command."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import imagecodecs
from PIL import Image

from benchmarks import inputs, workloads
from benchmarks.harness import (
    Measurement,
    format_seconds,
    measure_command,
    measure_hdcn,
    measure_workload,
    print_header,
    print_row,
    select_by_size,
)
from hdcn.image_io.read import read_header
from hdcn.image_io.write import Encoding
from hdcn.utils.arrays import Array
from hdcn.utils.dependencies import is_installed

_SUFFIXES = "jpg", "png", "tif", "webp", "avif", "jxl", "heic", "gif"
_THUMBNAIL_SIZE = 128
_QUALITY = 85


def _write_input(pixels: Array, path: Path) -> None:
    if path.suffix == ".jxl":
        path.write_bytes(imagecodecs.jpegxl_encode(pixels, distance=1, effort=3))
    elif path.suffix == ".heic":
        jpeg_path = path.with_suffix(".jpg")
        _write_input(pixels, jpeg_path)
        measure_command("heif-enc", "-p", "preset=ultrafast", jpeg_path, "-o", path)
    elif path.suffix == ".tif":
        Image.fromarray(pixels).save(path, compression="tiff_lzw")
    else:
        Image.fromarray(pixels).save(path, quality=_QUALITY, speed=9)


def _format_milliseconds(measurement: Measurement) -> str:
    assert measurement.call_seconds
    return f"{1000 * measurement.call_seconds:,.1f}"


def _benchmark_file(path: Path, size_label: str, repeats: int) -> None:
    encoding = Encoding.from_header(read_header(path), None, None)
    pillow_options: dict[str, Any] = {}
    if encoding.quality:
        pillow_options = {"quality": encoding.quality, "subsampling": "4:4:4"}
    if path.suffix == ".tif":
        pillow_options["compression"] = "tiff_adobe_deflate"
    decode_time = _format_milliseconds(measure_workload(workloads.decode_with_hdcn, path, repeats=repeats))
    encode_time = _format_milliseconds(measure_workload(workloads.encode_with_hdcn, path, repeats=repeats))
    pillow_time = "unsupported"
    if path.suffix != ".jxl":
        pillow = measure_workload(workloads.encode_with_pillow, path, encoding.format, pillow_options, repeats=repeats)
        pillow_time = _format_milliseconds(pillow)
    name = f"{path.suffix[1:]} to {encoding.format}"
    print_row(name, size_label, decode_time, encode_time, pillow_time, measure_hdcn("upscale", path))


def _benchmark_thumbnails(directory: Path, image_count: int) -> None:
    directory.mkdir()
    inputs.write_images(directory, image_count, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE, "jpg", _QUALITY)
    measurement = measure_hdcn("upscale", directory)
    print_row(f"{image_count:,} files", measurement, format_seconds(100 * measurement.seconds / image_count))


def benchmark_formats(directory: Path, sizes: Sequence[str]) -> None:
    """Time each format, beside Pillow's encoder at its default effort and our quality; then many small files."""
    print_header("format", "size", "read, ms", "write at x2, ms", "Pillow's write, ms", "`hdcn upscale`")
    for height, width in select_by_size(sizes, (128, 128), (480, 640), (3000, 4000)):
        pixels = inputs.make_mosaic(height, width)
        size_label = f"{width}x{height}"
        for suffix in _SUFFIXES:
            if suffix == "heic" and not (shutil.which("heif-enc") and is_installed("pillow_heif")):
                print_row(suffix, size_label, "not run: it needs heif-enc and pillow-heif", "", "", "")
                continue
            path = directory / f"{size_label}-{suffix}.{suffix}"
            _write_input(pixels, path)
            _benchmark_file(path, size_label, repeats=3 if height * width < 1e6 else 1)

    print_header("a directory of 128x128 JPEGs", "`hdcn upscale`", "seconds for 100 files")
    for image_count in select_by_size(sizes, 10, 100, 1000):
        _benchmark_thumbnails(directory / f"thumbnails{image_count}", image_count)
