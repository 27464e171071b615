"""The speed of `bench` and `report` beside a plain script, and of `score` beside BasicSR's metrics."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import hdcn
from benchmarks import basicsr_metrics, inputs, workloads
from benchmarks.harness import (
    BenchmarkError,
    measure_hdcn,
    measure_make,
    measure_workload,
    print_comparison_header,
    print_comparison_row,
    print_header,
    print_row,
    select_by_size,
    use_empty_cache,
)
from hdcn.data.download import resolve_dataset_directory
from hdcn.utils.dependencies import is_installed

_SCORE_SCALE = 4


def benchmark_bench_and_report(directory: Path, sizes: Sequence[str]) -> None:
    """Time `bench` and `report` at x2, with no cached scores."""
    print_comparison_header("bench and report, x2")
    for image_count in select_by_size(sizes, 1, 5, 50):
        dataset_directory = inputs.copy_photos(directory / f"photos-{image_count}", image_count)
        baseline = measure_workload(workloads.evaluate_with_ncnn, dataset_directory)
        for feature in "bench", "report":
            with use_empty_cache():
                make = measure_make(feature, weights="hdcn", sets=dataset_directory, scales=2)
            with use_empty_cache():
                command = measure_hdcn(feature, weights="hdcn", sets=dataset_directory, scales=2)
            with use_empty_cache():
                if feature == "bench":
                    library = measure_workload(workloads.call_api, "bench", {"sets": dataset_directory, "scales": [2]})
                else:
                    report_path = directory / f"report-{image_count}.html"
                    library = measure_workload(workloads.write_report_with_hdcn, dataset_directory, report_path)
            name = f"{feature}, {image_count} image{'s' * (image_count > 1)}"
            print_comparison_row(name, baseline, make, command, library)


def _write_bicubic_results(root: Path, dataset: str, copy_count: int) -> tuple[Path, Path]:
    """Return (SR directory, HR directory), each with `copy_count` copies of `dataset` in subdirectories 0, 1, ..."""
    hdcn.bench([], sets=dataset, scales=[_SCORE_SCALE], save=root / "saved")
    sr_directory = root / "results"
    hr_directory = root / "originals"
    for index in range(copy_count):
        shutil.copytree(root / "saved" / "bicubic" / dataset / f"x{_SCORE_SCALE}", sr_directory / str(index))
        shutil.copytree(resolve_dataset_directory(dataset), hr_directory / str(index))
    return sr_directory, hr_directory


def benchmark_score(directory: Path, sizes: Sequence[str]) -> None:
    """Time `score`. The speedup is of the calls alone, so it excludes BasicSR's import of PyTorch."""
    if not is_installed("basicsr"):
        print("\n`hdcn score` was not timed. Its baseline needs the source directory of BasicSR 1.4.2 on PYTHONPATH.")
        return
    metrics = basicsr_metrics.import_metrics()
    print_header(f"score, x{_SCORE_SCALE}", "BasicSR", "`hdcn`", "Python", "speedup", "difference in PSNR, SSIM")
    for dataset, copy_count in select_by_size(sizes, ("Set5", 1), ("Urban100", 1), ("Urban100", 10)):
        sr_directory, hr_directory = _write_bicubic_results(
            directory / f"copies-{copy_count}-{dataset}", dataset, copy_count
        )
        (row,) = hdcn.score(sr_directory / "0", hr_directory / "0", _SCORE_SCALE, channels="luminance").rows
        psnr, ssim = basicsr_metrics.score_directories(metrics, sr_directory / "0", hr_directory / "0", _SCORE_SCALE)
        if abs(row.psnr - psnr) > 1e-3 or abs(row.ssim - ssim) > 1e-4:
            raise BenchmarkError(f"on {dataset}, hdcn scores {row.psnr} / {row.ssim} and BasicSR {psnr} / {ssim}")

        baseline = measure_workload(workloads.score_with_basicsr, sr_directory, hr_directory, _SCORE_SCALE)
        command = measure_hdcn("score", sr_directory, hr_directory, scale=_SCORE_SCALE, channels="luminance")
        library = measure_workload(workloads.score_with_hdcn, sr_directory, hr_directory, _SCORE_SCALE)
        assert baseline.call_seconds
        assert library.call_seconds
        name = dataset if copy_count == 1 else f"{dataset} x {copy_count}"
        speedup = f"{baseline.call_seconds / library.call_seconds:.2f}"
        print_row(name, baseline, command, library, speedup, f"{abs(row.psnr - psnr):.0e}, {abs(row.ssim - ssim):.0e}")
