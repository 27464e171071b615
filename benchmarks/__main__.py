"""`python -m benchmarks [PART ...] [SIZE ...]` prints Markdown tables, by default for every part and size."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import accuracy, evaluation, formats, photo, speed, trainers
from benchmarks.harness import SIZES, BenchmarkError
from hdcn.errors import HdcnError
from hdcn.utils.machine import get_cpu_name, get_thread_count, list_nvidia_gpus

# Each takes an empty temporary directory and the sizes to measure.
SPEED_PARTS: dict[str, Callable[[Path, Sequence[str]], None]] = {
    "startup": speed.benchmark_startup,
    "compat": speed.benchmark_matlab_compat,
    "data": speed.benchmark_data,
    "patches": photo.benchmark_patches,
    "training": speed.benchmark_training,
    "soap": speed.benchmark_soap_refresh,
    "tuning": speed.benchmark_fine_tuning,
    "upscale": speed.benchmark_y_channel_upscaling,
    "waifu2x": photo.benchmark_default_command,
    "photo": photo.benchmark_precisions,
    "formats": formats.benchmark_formats,
    "scoring": evaluation.benchmark_bench_and_report,
    "score": evaluation.benchmark_score,
    "kernels": speed.benchmark_inference_engines,
}
ACCURACY_PARTS: dict[str, Callable[[], None]] = {
    "precision": accuracy.compare_precisions,
    "vnni": accuracy.evaluate_vnni_arithmetic,
    "robustness": accuracy.evaluate_gray_degradations,
    "engines": trainers.compare_engines,
    "everyday": accuracy.evaluate_against_waifu2x,
    "hard": accuracy.evaluate_hard_cases,
}


def main(arguments: list[str]) -> None:
    """Run the parts that `arguments` name, at the sizes that they name."""
    all_parts = [*SPEED_PARTS, *ACCURACY_PARTS]
    sizes = [argument for argument in arguments if argument in SIZES] or SIZES
    parts = [argument for argument in arguments if argument not in SIZES] or all_parts
    if not set(parts) <= set(all_parts):
        sys.exit(f"choose among the parts {', '.join(all_parts)}, and the sizes {', '.join(SIZES)}")
    print(f"{get_thread_count()} cores of {get_cpu_name()}; {', '.join(list_nvidia_gpus()) or 'no GPU'}")
    for part in parts:
        try:
            if part in ACCURACY_PARTS:
                ACCURACY_PARTS[part]()
            else:
                with tempfile.TemporaryDirectory() as directory:
                    SPEED_PARTS[part](Path(directory), sizes)
        except (BenchmarkError, HdcnError) as error:
            sys.exit(f"{part} failed: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
