"""The speed of the photo model beside waifu2x, and of making its training patches."""

import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import hdcn
from benchmarks import inputs, workloads
from benchmarks.harness import (
    Measurement,
    measure_call,
    measure_command,
    measure_hdcn,
    measure_workload,
    print_header,
    print_row,
)
from benchmarks.waifu2x import INPUT_PADDING, Waifu2x


class _Case(NamedTuple):
    size: str
    name: str
    height: int
    width: int
    suffix: str
    image_count: int = 1
    pass_count: int = 1

    @property
    def output_pixel_count(self) -> int:
        """The output pixels of all passes together."""
        return self.image_count * self.height * self.width * sum(4 ** (index + 1) for index in range(self.pass_count))


_SINGLE_IMAGE_CASES = (
    _Case("small", "a 128x128 PNG", 128, 128, "png"),
    _Case("usual", "a 640x480 PNG", 480, 640, "png"),
    _Case("large", "a 12-megapixel JPEG", 3000, 4000, "jpg"),
)
_OTHER_CASES = (
    _Case("large", "1,000 JPEGs of 128x96", 96, 128, "jpg", image_count=1000),
    _Case("large", "a 3-megapixel JPEG at x4", 1500, 2000, "jpg", pass_count=2),
)
_PRECISION_OPTIONS: dict[str, dict[str, Any]] = {
    "fp32": {"precision": "fp32"},
    "int8": {"engine": "onnxruntime", "precision": "auto"},
}


def _measure_bare_pass() -> float:
    """Return waifu2x's seconds per output pixel for its forward pass alone, at its fastest tile size."""
    model = Waifu2x()
    seconds_per_pixel = np.inf
    for size in 128, 256, 512:
        padded_size = size + 2 * INPUT_PADDING
        channels = np.random.default_rng(0).random((3, padded_size, padded_size), np.float32)
        seconds_per_pixel = min(seconds_per_pixel, measure_call(partial(model.forward, channels), 3) / (2 * size) ** 2)
    print(f"\nwaifu2x's bare pass, at its best size, takes {seconds_per_pixel * 1e6:.3f} s per output megapixel.")
    return seconds_per_pixel


def _measure_case(directory: Path, case: _Case, option_sets: list[dict[str, Any]]) -> list[Measurement]:
    """Measure waifu2x's script, then `hdcn upscale` with each of `option_sets`."""
    input_directory = Path(tempfile.mkdtemp(dir=directory))
    output_directory = tempfile.mkdtemp(dir=directory)
    inputs.write_images(input_directory, case.image_count, case.height, case.width, case.suffix)

    script = sys.executable, "-m", "benchmarks.waifu2x", input_directory, output_directory, case.pass_count
    arguments = "upscale", input_directory, "-o", output_directory, "--overwrite", f"--scale={2**case.pass_count}"
    measure_functions = [partial(measure_command, *script)]
    measure_functions += [partial(measure_hdcn, *arguments, **options) for options in option_sets]
    repeats = 1 if case.size == "large" else 5
    return [min(measure() for _ in range(repeats)) for measure in measure_functions]


def benchmark_default_command(directory: Path, sizes: Sequence[str]) -> None:
    """Time `hdcn upscale` with no options on one image, against waifu2x's bare pass and its script."""
    seconds_per_pixel = _measure_bare_pass()
    print_header("upscale", "waifu2x, bare pass", "waifu2x, script", "`hdcn`", "speedup over bare pass", "over script")
    for case in _SINGLE_IMAGE_CASES:
        if case.size in sizes:
            script, command = _measure_case(directory, case, [{}])
            bare_seconds = seconds_per_pixel * case.output_pixel_count
            speedups = f"{bare_seconds / command.seconds:.2f}", f"{script.seconds / command.seconds:.2f}"
            print_row(case.name, f"{bare_seconds:.2f} s", script, command, *speedups)


def benchmark_precisions(directory: Path, sizes: Sequence[str]) -> None:
    """Time fp32 and int8 against waifu2x, also on many files, at x4, and through the Python API."""
    seconds_per_pixel = _measure_bare_pass()
    columns = [f"{name} (speedup)" for name in _PRECISION_OPTIONS]
    print_header("upscale", "waifu2x, bare pass", "waifu2x, script", *columns)
    for case in (*_SINGLE_IMAGE_CASES, *_OTHER_CASES):
        if case.size in sizes:
            script, *commands = _measure_case(directory, case, list(_PRECISION_OPTIONS.values()))
            cells = [f"{command} ({script.seconds / command.seconds:.2f})" for command in commands]
            print_row(case.name, f"{seconds_per_pixel * case.output_pixel_count:.2f} s", script, *cells)

    if "usual" in sizes:
        pixels = inputs.make_mosaic(480, 640)
        baseline_seconds = measure_call(partial(Waifu2x().upscale, pixels), 3)
        cells = []
        for options in _PRECISION_OPTIONS.values():
            seconds = measure_call(partial(hdcn.Model(**options).upscale, pixels), 3)
            cells.append(f"{seconds:.2f} s ({baseline_seconds / seconds:.2f})")
        bare_seconds = seconds_per_pixel * 4 * 640 * 480
        print_row("640x480, the Python call", f"{bare_seconds:.2f} s", f"{baseline_seconds:.2f} s", *cells)


def benchmark_patches(directory: Path, sizes: Sequence[str]) -> None:
    """Time one worker's training patches, with our Numba resampling and with that of OpenCV and Pillow."""
    patch_count = 3000
    print_header("patches a second, one core", "without Numba", "with Numba", "speedup")
    for recipe_name in "photo", "photo-gpu":
        rates = []
        for has_numba in False, True:
            measurement = measure_workload(workloads.make_photo_patches, recipe_name, has_numba, patch_count, repeats=3)
            assert measurement.call_seconds
            rates.append(patch_count / measurement.call_seconds)
        print_row(f"`{recipe_name}`", *(f"{rate:,.0f}" for rate in rates), f"{rates[1] / rates[0]:.2f}")
