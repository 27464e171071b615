"""Accuracy outside the paper's protocol: other degradations and content, low precision, and against waifu2x."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import hdcn
from benchmarks.harness import print_header, print_row
from benchmarks.waifu2x import Waifu2x
from hdcn.data.download import resolve_dataset_directory
from hdcn.evaluation.benchmark import Benchmark
from hdcn.evaluation.methods import EvaluationSample, Method
from hdcn.image_io.discovery import list_images
from hdcn.image_io.y_channel import read_y_channel
from hdcn.inference.tiling import PixelCallback
from hdcn.utils.arrays import Array
from tests.reference import hard_cases
from tests.reference.vnni import simulate_vnni


def _list_dataset(name: str) -> list[Path]:
    return list_images(resolve_dataset_directory(name))


def evaluate_gray_degradations() -> None:
    """Evaluate the 25-layer model on each degradation of Val20, text and line art, and on constant images."""
    print_header("gray images at x2, in fp32", "degradation", "bicubic, dB", "HDCN, dB")
    model = hdcn.Model("hdcn", precision="fp32")
    datasets = {"Val20": [read_y_channel(path) for path in _list_dataset("Val20")]}
    datasets |= {name: [image] for name, image in hard_cases.render_synthetic_images().items()}
    for name, images in datasets.items():
        for degradation_name in hard_cases.GRAY_DEGRADATIONS:
            psnrs = hard_cases.compute_gray_psnrs(model, images, degradation_name)
            print_row(name, degradation_name, *(f"{psnr:.2f}" for psnr in psnrs))
    runtime = model.get_upscaler(np.dtype(np.float32)).engine
    constant_images = [np.full((64, 64), level / 255, np.float32) for level in (*range(0, 255, 16), 235, 255)]
    max_error = max(np.abs(runtime(image) - image).max() for image in constant_images)
    print(f"\nThe largest change to a constant image, borders included: {max_error * 255:.2f} gray levels.")


def compare_precisions() -> None:
    """Evaluate the 25-layer model on Val20 in fp32, and in each engine's lowest precision."""
    print_header("Val20", "x2, dB", "x4, dB")
    for engine, precision in ("ncnn", "fp32"), ("onnxruntime", "int8"), ("torch", "auto"):
        scores = hdcn.bench(sets="Val20", scales=[2, 4], engine=engine, precision=precision)
        rows = [row for row in scores.rows if row.method == "model"]
        assert rows[0].model
        print_row(rows[0].model.engine, *(f"{row.psnr:.3f}" for row in rows))


def evaluate_vnni_arithmetic() -> None:
    """Evaluate the photo model in fp32 and in the int8 of VNNI and Arm CPUs, simulated on any CPU."""
    print_header("everyday protocol at x2, dB", "fp32", "int8 with 8-bit weights", "difference")
    for dataset in "Val12", "Val20":
        fp32_psnr = _score_photo_model(dataset, "auto", "fp32")
        with simulate_vnni():
            int8_psnr = _score_photo_model(dataset, "onnxruntime", "int8")
        print_row(dataset, f"{fp32_psnr:.3f}", f"{int8_psnr:.3f}", f"{int8_psnr - fp32_psnr:+.3f}")


def _score_photo_model(dataset: str, engine: str, precision: str) -> float:
    # The score cache cannot tell simulated weights from this CPU's own, so it gets an empty directory.
    with tempfile.TemporaryDirectory() as cache_directory:
        directory = resolve_dataset_directory(dataset)
        with mock.patch.dict(os.environ, HDCN_CACHE=cache_directory):
            scores = hdcn.bench("photo", sets=directory, protocol="everyday", engine=engine, precision=precision)
    return next(row.psnr for row in scores.rows if row.method == "model")


class _Waifu2xMethod(Method):
    def __init__(self, noise_level: int) -> None:
        super().__init__(f"waifu2x, noise {noise_level}")
        self._model = Waifu2x(noise_level, thread_count=1)

    def upscale(self, sample: EvaluationSample, progress_callback: PixelCallback | None = None) -> Array:
        return self._model.upscale(sample.pair.lr_image)


def evaluate_against_waifu2x() -> None:
    """Evaluate the photo model and waifu2x under the everyday protocol."""
    benchmark = Benchmark("photo", protocol="everyday", precision="auto")
    benchmark.methods += [_Waifu2xMethod(0), _Waifu2xMethod(1)]
    print(benchmark.run())


def evaluate_hard_cases() -> None:
    """Evaluate the photo model against Lanczos on crops of the validation images, and int8 against fp32."""
    paths = _list_dataset("Val12") + _list_dataset("Val20")
    photos = [np.asarray(Image.open(path).convert("RGB"))[:300, :300] for path in paths]
    fp32_model = hdcn.Model(precision="fp32")
    int8_model = hdcn.Model(engine="onnxruntime")
    scales = 2, 3, 4
    print_header("gain over Lanczos, dB", *(f"x{scale}" for scale in scales), "int8 against fp32 at x2: max, mean")
    for name, make_pair in hard_cases.CASES.items():
        gains = [hard_cases.compute_gain_over_lanczos(fp32_model, make_pair, photos, scale) for scale in scales]
        lr_images = [make_pair(photo, 2)[0] for photo in photos]
        differences = [int8_model.upscale(image).astype(float) - fp32_model.upscale(image) for image in lr_images]
        errors = np.abs(np.concatenate(differences, axis=None))
        print_row(name, *(f"{gain:+.2f}" for gain in gains), f"{errors.max():.0f}, {errors.mean():.2f}")
