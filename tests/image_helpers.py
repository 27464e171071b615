"""Helpers for image file tests, which run in an empty directory with zero weights, so the output is bicubic."""

import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from hdcn.image_io.pixels import apply_in_unit_range
from hdcn.image_io.read import read_header, read_pages
from hdcn.image_io.write import Encoding, get_format_by_suffix
from hdcn.models.formats.caffe import encode_caffemodel
from hdcn.models.weights import Layer
from helpers import get_cli_error_line, make_small_weights, read_astronaut_image, run_cli_successfully
from matlab_compat import imresize

FACE = read_astronaut_image()[80:100, 190:230]
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="1" dc:creator="Ada"/></x:xmpmeta>'
WEIGHTS_OPTIONS = ["--weights=../bicubic.caffemodel"]


def enter_empty_directory(tmp_path, monkeypatch):
    zero_weights = [Layer(*(0 * blob for blob in layer)) for layer in make_small_weights((2, 1))]
    (tmp_path / "bicubic.caffemodel").write_bytes(encode_caffemodel(zero_weights))
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")


def run_upscale(*args):
    return run_cli_successfully("upscale", *WEIGHTS_OPTIONS, *args)


def get_upscale_error(error_type, name, suffix=None):
    """Return the `error_type` that image I/O raises for a file, after checking that `upscale` prints it."""
    with pytest.raises(error_type) as raised:
        header = read_header(Path(name))
        encoding = Encoding.from_header(header, suffix and get_format_by_suffix(f".{suffix}"), None)
        encoding.check_shapes(header.shapes)
        for pixels, metadata in read_pages(Path(name)):
            encoding.list_warnings(pixels, metadata)
            apply_in_unit_range(pixels, np.copy)
    assert str(raised.value) in get_upscale_error_line(name, *[f"--format={suffix}"] if suffix else [])
    return raised.value


def get_upscale_error_line(*args):
    return get_cli_error_line("upscale", *WEIGHTS_OPTIONS, *args)


def upscale_file(name, *options):
    """Upscale a file, and return the output path."""
    return Path(run_upscale(name, "--overwrite", *options).out.strip())


def run_external_tool(program, *args):
    """Return the standard output of an independent implementation."""
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program}")
    return subprocess.run([program, *map(str, args)], capture_output=True, check=True).stdout


def read_with_exiftool(path, *options):
    return json.loads(run_external_tool("exiftool", "-json", "-n", *options, path))[0]


def compute_bicubic_error(pixels, lr_image):
    """Return the mean absolute difference from `lr_image` upscaled x2 by bicubic interpolation, in 8-bit levels."""
    max_value = np.iinfo(pixels.dtype).max
    return np.abs(np.squeeze(pixels) * (255 / max_value) - imresize(np.ascontiguousarray(lr_image), 2)).mean()


def make_camera_exif():
    exif = Image.Exif()
    exif.update({Base.Make: "Camera", Base.DateTime: "2020:01:02 03:04:05"})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2019:01:02 03:04:05", Base.ExifImageWidth: 40, Base.ExifImageHeight: 20}
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N"}
    return exif


def encode_png(pixels, exif=b"", chunk=None):
    png = imagecodecs.png_encode(np.ascontiguousarray(pixels))
    extra = io.BytesIO()
    if exif or chunk:
        PngImagePlugin.putchunk(extra, *chunk or (b"eXIf", exif[6:]))
    return png[:33] + extra.getvalue() + png[33:]
