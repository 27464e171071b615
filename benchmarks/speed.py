"""The speed of each feature through make, the command line and Python, beside a plain script."""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import matlab_compat
from benchmarks import inputs, workloads
from benchmarks.harness import (
    BenchmarkError,
    Measurement,
    measure_call,
    measure_command,
    measure_hdcn,
    measure_make,
    measure_workload,
    override_environment,
    print_comparison_header,
    print_comparison_row,
    print_header,
    print_row,
    select_by_size,
    use_empty_cache,
)
from hdcn.recipes.loader import FAST, PAPER
from hdcn.utils.machine import get_thread_count, list_nvidia_gpus
from hdcn.utils.paths import SAMPLES_DIRECTORY
from tests.reference import microscope, plain

_IMAGE_SHAPES = (128, 128), (480, 640), (1518, 2024)
_CAFFE_BYTES_PER_PATCH = 8 * PAPER.depth * PAPER.width * PAPER.patch_size**2  # activations and gradients
_BSD_IMAGE_COUNT = 200


def benchmark_startup(directory: Path, sizes: Sequence[str]) -> None:
    """Time imports and trivial commands."""
    print_header("start-up", "time, memory")
    statements = "import numpy", "import matlab_compat", "from hdcn import upscale"
    cases = {statement: partial(measure_command, sys.executable, "-c", statement) for statement in statements}
    cases["hdcn --version"] = partial(measure_hdcn, "--version")
    cases["make help"] = partial(measure_make, "help")
    for name, measure in cases.items():
        print_row(f"`{name}`", min(measure() for _ in range(5)))


def benchmark_matlab_compat(directory: Path, sizes: Sequence[str]) -> None:
    """Time `matlab_compat` against the NumPy reference, after checking that their results are equal."""
    images = [inputs.make_mosaic(*shape) for shape in select_by_size(sizes, *_IMAGE_SHAPES)]
    print_header("ms (speedup over plain NumPy)", *(f"{image.shape[1]}x{image.shape[0]}" for image in images))
    cases: dict[str, Callable[[Any], tuple[Any, ...]]] = {
        "imresize, 8-bit color, 1/3": lambda image: (image, 1 / 3),
        "imresize, 8-bit color, 2": lambda image: (image, 2),
        "imresize, float64 gray, 1/2": lambda image: (image[..., 0] / 255, 0.5),
        "imresize, float64 gray, 2": lambda image: (image[..., 0] / 255, 2),
        "rgb2ycbcr": lambda image: (image,),
        "psnr": lambda image: (image[..., 0].copy(), image[..., 1].copy()),
        "ssim": lambda image: (image[..., 0].copy(), image[..., 1].copy()),
    }
    for name, make_arguments in cases.items():
        function_name = name.partition(",")[0]
        cells = []
        for image in images:
            baseline_call = partial(getattr(plain, function_name), *make_arguments(image))
            call = partial(getattr(matlab_compat, function_name), *make_arguments(image))
            np.testing.assert_allclose(call(), baseline_call(), atol=1e-10)
            repeats = 3 + 10**6 // image.size
            seconds = measure_call(call, repeats)
            cells.append(f"{seconds * 1000:.3g} ({measure_call(baseline_call, repeats) / seconds:.1f})")
        print_row(name, *cells)


def benchmark_data(directory: Path, sizes: Sequence[str]) -> None:
    """Time building the paper's shards from a tenth of its images, all of them, and ten times as many."""
    print_comparison_header("data")
    for fraction in select_by_size(sizes, 0.1, 1, 10):
        dataset_root = directory / str(fraction)
        image_count = inputs.copy_training_datasets(dataset_root, fraction)
        # A recipe augments at most 200 images of BSD200, so beyond that each image gets more variants.
        augmented_count = min(_BSD_IMAGE_COUNT, round(PAPER.bsd_augmented * fraction))
        variant_count = 1 + round(PAPER.bsd_augmented * (PAPER.bsd_variants - 1) * fraction / augmented_count)
        settings = [f"bsd_augmented={augmented_count}", f"bsd_variants={variant_count}"]
        with override_environment(HDCN_DATASETS=str(dataset_root)):
            with tempfile.TemporaryDirectory() as output_directory:
                baseline = measure_workload(workloads.build_shards_with_numpy, settings, output_directory)
            with tempfile.TemporaryDirectory() as output_directory:
                make = measure_make("data", set=" ".join(settings), data=output_directory)
            with tempfile.TemporaryDirectory() as output_directory:
                command = measure_hdcn("data", *(f"--set={setting}" for setting in settings), out=output_directory)
            with tempfile.TemporaryDirectory() as output_directory:
                library = measure_workload(workloads.build_shards_with_hdcn, settings, output_directory)
        print_comparison_row(f"{image_count:,} images", baseline, make, command, library)


def benchmark_training(directory: Path, sizes: Sequence[str]) -> None:
    """Time the paper's training step on each engine, at three batch sizes."""
    step_count = 200 if list_nvidia_gpus() else 1
    shard_directory = directory / "shards"
    measure_hdcn("data", images=SAMPLES_DIRECTORY / "train", out=shard_directory)
    validation_directory = directory / "validation"
    validation_directory.mkdir()
    Image.open(SAMPLES_DIRECTORY / "test" / "camera.png").resize((64, 64)).save(validation_directory / "camera.png")
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    print_comparison_header(f"training, {step_count} step{'s' * (step_count > 1)}")
    for batch_size in select_by_size(sizes, 6, PAPER.batch_size, 10 * PAPER.batch_size):
        repeats = 1 if batch_size > PAPER.batch_size and step_count == 1 else 3
        baseline = measure_workload(workloads.train_with_pytorch, batch_size, step_count, repeats=repeats)
        for engine, precision in ("caffe", "fp32"), ("torch", "fp32"), ("torch", "auto"):
            name = f"{batch_size} patches, {engine}, {precision}"
            caffe_bytes = batch_size * _CAFFE_BYTES_PER_PATCH
            if engine == "caffe" and caffe_bytes > 0.8 * memory_bytes:
                print_row(name, baseline, f"not run: it needs {caffe_bytes / 1e9:.0f} GB", "", "", "")
                continue
            options = {
                "set": f"batch_size={batch_size}",
                "engine": engine,
                "precision": precision,
                "iterations": step_count,
                "data": shard_directory,
                "validation": validation_directory,
            }
            run_root = directory / f"{batch_size}-{engine}-{precision}"
            arguments = batch_size, engine, precision, shard_directory, step_count
            try:
                make = measure_make("train", **options, run=run_root / "make")
                command = measure_hdcn("train", **options, run=run_root / "command")
                library = measure_workload(workloads.train_with_hdcn, *arguments, repeats=repeats)
                print_comparison_row(name, baseline, make, command, library)
            except BenchmarkError as error:  # one engine may be missing, or unable to use the GPU
                print_row(name, baseline, f"failed: {str(error).splitlines()[-1]}", "", "", "")


def benchmark_soap_refresh(directory: Path, sizes: Sequence[str]) -> None:
    """Time SOAP's eigendecompositions for the fast recipe on one thread and on all, beside busy processes."""
    import torch

    from hdcn.torch_backend.soap import Soap

    torch.manual_seed(0)
    shape = FAST.depth - 2, FAST.width, FAST.width, 9
    soap = Soap(torch.zeros(shape), (FAST.beta1, FAST.beta2), rotate=True)
    soap.step(torch.randn(shape), torch.tensor(0.0), refresh=True)
    core_count = get_thread_count()
    print_header("SOAP's refresh, mean ms", "1 thread", f"{core_count} threads")
    for busy_count in 0, core_count // 2, core_count:
        with ExitStack() as cleanup:
            for _ in range(busy_count):
                process = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                cleanup.callback(process.kill)
            cells = []
            for thread_count in 1, core_count:
                torch.set_num_threads(thread_count)
                cells.append(f"{1000 * np.mean(timeit.repeat(soap._refresh_bases, number=1, repeat=20)):,.0f}")
        print_row(f"{busy_count} busy process{'es' * (busy_count != 1)}", *cells)


def benchmark_fine_tuning(directory: Path, sizes: Sequence[str]) -> None:
    """Time the fixed costs of fine-tuning: reading, splitting, and validating before and after one step."""
    print_header("fine-tuning, 1 step", "make", "`hdcn`", "Python")
    for image_count in select_by_size(sizes, 2, 20, 200):
        image_directory = directory / str(image_count)
        image_directory.mkdir()
        rng = np.random.default_rng(0)
        for index in range(image_count):
            image = microscope.capture_image(rng, microscope.render_specimen(rng), microscope.IMAGE_SIZE)
            image.save(image_directory / f"{index}.png")
        for weights in "hdcn", "photo":
            options = {"images": image_directory, "iterations": 1}
            run_root = directory / f"{image_count}-{weights}"
            make = measure_make("train", **options, recipe="tune", start=weights, run=run_root / "make")
            command = measure_hdcn("train", **options, recipe="tune", weights=weights, run=run_root / "command")
            keywords = options | {"weights": weights, "run": run_root / "python"}
            library = measure_workload(workloads.call_api, "train", keywords)
            print_row(f"{image_count} images, {weights}", make, command, library)


def benchmark_y_channel_upscaling(directory: Path, sizes: Sequence[str]) -> None:
    """Time the 25-layer network's forward pass on other engines, then upscaling against the fastest of them."""
    print_header("a bare forward pass", "size", "seconds per megapixel", "memory, MB")
    for engine in "Caffe", "PyTorch", "ONNX Runtime", "ncnn":
        size = 256 if engine == "Caffe" else 768  # Caffe would need 36 GB at 768
        measurement = measure_workload(workloads.run_forward_pass, engine, size, repeats=3)
        assert measurement.call_seconds
        seconds_per_megapixel = measurement.call_seconds / size**2 * 1e6
        print_row(engine, f"{size}x{size}", f"{seconds_per_megapixel:.2f}", f"{measurement.megabytes:,.0f}")

    print_comparison_header("upscale, x2")
    input_path = directory / "input.png"
    output_path = directory / "output.png"
    for height, width in select_by_size(sizes, *_IMAGE_SHAPES):
        Image.fromarray(inputs.make_mosaic(height, width)).save(input_path)
        repeats = 3 if height * width < 1e6 else 1
        baseline = measure_workload(workloads.upscale_with_ncnn, input_path, output_path, repeats=repeats)
        for precision in "int8", "fp32":
            command = min(
                measure_hdcn("upscale", input_path, "--overwrite", weights="hdcn", precision=precision)
                for _ in range(repeats)
            )
            library = measure_workload(workloads.upscale_with_hdcn, input_path, output_path, precision, repeats=repeats)
            print_comparison_row(f"{width}x{height}, {precision}", baseline, None, command, library)


def _compare_inference_engines(name: str, *arguments: object) -> None:
    measurements: dict[str, Measurement] = {}
    for engine in "ncnn", "numba":
        with use_empty_cache():
            measurements[engine] = measure_hdcn(*arguments, engine=engine)
    print_row(name, *measurements.values(), f"{measurements['ncnn'].seconds / measurements['numba'].seconds:.2f}")


def benchmark_inference_engines(directory: Path, sizes: Sequence[str]) -> None:
    """Time `--engine numba` against `--engine ncnn`."""
    print_header("x2, fp32", "ncnn", "numba", "speedup")
    input_path = directory / "input.jpg"
    Image.fromarray(inputs.make_mosaic(32, 32)).save(input_path)
    measure_hdcn("upscale", input_path, engine="numba")  # compiles the kernels, unless they are cached
    for height, width in select_by_size(sizes, (128, 128), (480, 640), (3000, 4000)):
        Image.fromarray(inputs.make_mosaic(height, width)).save(input_path, quality=92)
        _compare_inference_engines(f"upscale, photo model, {width}x{height}", "upscale", input_path, "--overwrite")
    for image_count in select_by_size(sizes, 20, 200, 1000):
        input_directory = Path(tempfile.mkdtemp(dir=directory))
        inputs.write_images(input_directory, image_count, 96, 128, "jpg")
        arguments = "upscale", input_directory, "-o", tempfile.mkdtemp(dir=directory), "--overwrite"
        _compare_inference_engines(f"upscale, photo model, {image_count:,} JPEGs of 128x96", *arguments)
    for image_count in select_by_size(sizes, 1, 5, 50):
        dataset_directory = inputs.copy_photos(directory / f"photos-{image_count}", image_count)
        name = f"bench, 25-layer model, {image_count} image{'s' * (image_count > 1)}"
        _compare_inference_engines(name, "bench", "--sets", dataset_directory, "--scales=2")
