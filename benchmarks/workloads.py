"""The Python calls that `harness.measure_workload` times, each in a process of its own.

A workload does its setup, yields the call to time, and then cleans up. It imports what it needs itself, so that its
process pays for no other library.
"""

import io
import json
import sys
import timeit
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

type Workload = Iterator[Callable[[], object]]


def call_api(function_name: str, keywords: dict[str, Any]) -> Workload:
    """Call a function of hdcn's public API."""
    import hdcn

    function = getattr(hdcn, function_name)
    yield lambda: function(**keywords)


def build_shards_with_hdcn(settings: list[str], output_directory: str) -> Workload:
    """Build the paper's shards."""
    from hdcn.data.shard_builder import build_shards
    from hdcn.recipes.loader import load_recipe

    recipe: Any = load_recipe("paper", settings)
    yield lambda: build_shards(recipe, [], Path(output_directory))


def build_shards_with_numpy(settings: list[str], output_directory: str) -> Workload:
    """Build the paper's shards with a loop over patches."""
    from hdcn.recipes.loader import load_recipe
    from tests.reference.plain import write_shards

    recipe = load_recipe("paper", settings)
    yield lambda: write_shards(recipe, [], Path(output_directory))


def make_photo_patches(recipe_name: str, has_numba: bool, patch_count: int) -> Workload:
    """Make a photo recipe's patches on one thread, as a worker process does."""
    import cv2

    from hdcn.data.download import resolve_dataset_directory
    from hdcn.data.photo import patches
    from hdcn.image_io.discovery import list_images
    from hdcn.image_io.y_channel import convert_to_rgb, read_opaque_image
    from hdcn.recipes.loader import load_recipe

    cv2.setNumThreads(1)
    patches._HAS_NUMBA = has_numba
    recipe: Any = load_recipe(recipe_name)
    paths = [path for name in recipe.training_datasets for path in list_images(resolve_dataset_directory(name))]
    dataset = patches.PhotoPatchDataset(recipe, [convert_to_rgb(read_opaque_image(path)) for path in paths])
    yield lambda: deque(map(dataset.make_pair, range(patch_count)), maxlen=0)


def train_with_hdcn(batch_size: int, engine: str, precision: str, shard_directory: str, step_count: int) -> Workload:
    """Run the paper's training steps on one of hdcn's engines."""
    from benchmarks.trainers import open_paper_trainer

    with closing(open_paper_trainer([f"batch_size={batch_size}"], engine, precision, Path(shard_directory))) as trainer:
        yield lambda: trainer.train(step_count)


def train_with_pytorch(batch_size: int, step_count: int) -> Workload:
    """Run the paper's training steps in plain PyTorch."""
    from benchmarks import peers

    run_step = peers.make_training_step(batch_size)
    yield lambda: [run_step() for _ in range(step_count)]


def run_forward_pass(engine: str, size: int) -> Workload:
    """Run the 25-layer network on a `size` x `size` input, on an engine of `peers.make_forward_pass`."""
    import numpy as np

    from benchmarks import peers

    forward = peers.make_forward_pass(engine)
    y_channel = np.random.default_rng(0).random((size, size), np.float32)
    yield lambda: forward(y_channel)


def upscale_with_hdcn(input_path: str, output_path: str, precision: Literal["int8", "fp32"]) -> Workload:
    """Upscale by 2 with the 25-layer network. Only the process's time includes reading and writing."""
    from PIL import Image

    import hdcn

    lr_image = Image.open(input_path).copy()
    model = hdcn.Model("hdcn", precision=precision)
    sr_images = []
    yield lambda: sr_images.append(model.upscale(lr_image))
    sr_images[-1].save(output_path)


def upscale_with_ncnn(input_path: str, output_path: str) -> Workload:
    """Do the same as `upscale_with_hdcn` with Pillow and ncnn."""
    from PIL import Image

    from benchmarks import peers

    lr_image = Image.open(input_path).copy()
    forward = peers.make_forward_pass("ncnn")
    sr_images = []
    yield lambda: sr_images.append(peers.upscale_image(forward, lr_image))
    sr_images[-1].save(output_path)


def evaluate_with_ncnn(dataset_directory: str) -> Workload:
    """Evaluate the 25-layer network at x2 with ncnn and NumPy."""
    from benchmarks import peers

    yield lambda: peers.evaluate_directory(peers.make_forward_pass("ncnn"), Path(dataset_directory))


def write_report_with_hdcn(dataset_directory: str, output_path: str) -> Workload:
    """Evaluate the 25-layer network at x2 and write the HTML report."""
    from hdcn.evaluation.benchmark import Benchmark
    from hdcn.experiments.report import write_report

    yield lambda: write_report(Benchmark(sets=dataset_directory, scales=[2]), Path(output_path))


def score_with_hdcn(sr_directory: str, hr_directory: str, scale: int) -> Workload:
    """Compute PSNR and SSIM with `hdcn.score`."""
    from hdcn import score

    yield lambda: score(sr_directory, hr_directory, scale, channels="luminance")


def score_with_basicsr(sr_directory: str, hr_directory: str, scale: int) -> Workload:
    """Compute PSNR and SSIM with BasicSR."""
    from benchmarks import basicsr_metrics

    metrics = basicsr_metrics.import_metrics()
    yield lambda: basicsr_metrics.score_directories(metrics, Path(sr_directory), Path(hr_directory), scale)


def decode_with_hdcn(path: str) -> Workload:
    """Read an image's pixels and metadata."""
    from hdcn.image_io.read import read_image

    yield lambda: read_image(Path(path))


def _read_and_resize(path: str) -> tuple[Any, Any]:
    from PIL import Image

    from hdcn.image_io.read import read_image

    pixels, metadata = read_image(Path(path))
    return Image.fromarray(pixels).resize((2 * pixels.shape[1], 2 * pixels.shape[0])), metadata


def encode_with_hdcn(path: str) -> Workload:
    """Encode the image in `path` at twice its size, in the default output format for that input."""
    import numpy as np

    from hdcn.image_io.read import read_header
    from hdcn.image_io.write import Encoding

    image, metadata = _read_and_resize(path)
    pixels = np.asarray(image)
    encoding = Encoding.from_header(read_header(Path(path)), None, None)
    yield lambda: encoding.write(io.BytesIO(), [(pixels, metadata)])


def encode_with_pillow(path: str, format_name: str, options: dict[str, Any]) -> Workload:
    """Encode the image in `path` at twice its size with Pillow."""
    image, _ = _read_and_resize(path)
    yield lambda: image.save(io.BytesIO(), format_name, **options)


if __name__ == "__main__":
    workload_name, arguments, repeats = json.loads(sys.argv[1])
    with contextmanager(globals()[workload_name])(*arguments) as call:
        call_times = timeit.repeat(call, number=1, repeat=repeats)
    print(json.dumps(call_times))
