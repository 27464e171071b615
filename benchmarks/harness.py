"""The timing harness: measures the time and peak memory of commands and Python calls, and prints Markdown tables."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SIZES = ("small", "usual", "large")
HDCN_COMMAND = [sys.executable, "-m", "hdcn"]


class BenchmarkError(Exception):
    """A measured command failed, or its result differs from the baseline's."""


class Measurement(NamedTuple):
    """The cost of one process. Measurements sort by `seconds`."""

    seconds: float  # wall time of the whole process, with the work done once
    megabytes: float  # peak resident memory of its largest process
    call_seconds: float | None = None  # wall time of the Python call alone, for a workload

    def __str__(self) -> str:
        call = "" if self.call_seconds is None else f" ({format_seconds(self.call_seconds)})"
        return f"{format_seconds(self.seconds)}{call} s, {self.megabytes:,.0f} MB"


def format_seconds(seconds: float) -> str:
    """Format with three significant digits, but at most two decimals."""
    decimals = 2 if seconds < 10 else 1 if seconds < 100 else 0
    return f"{seconds:.{decimals}f}"


def select_by_size[T](sizes: Sequence[str], *values: T) -> list[T]:
    """Return those of `values`, one for each of SIZES, whose size is in `sizes`."""
    return [value for size, value in zip(SIZES, values, strict=True) if size in sizes]


def _run_measured(*command: object) -> tuple[Measurement, list[str]]:
    # A child inherits its parent's peak memory, so this module runs as a small intermediate process.
    launcher = [sys.executable, "-m", "benchmarks.harness"]
    result = subprocess.run([*launcher, *map(str, command)], cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        raise BenchmarkError(result.stderr.strip() or f"{command[0]} exited with status {result.returncode}")
    *output_lines, last_line = result.stdout.splitlines()
    return Measurement(*json.loads(last_line)), output_lines


def _launch_command(command: list[str]) -> int:
    start_time = time.perf_counter()
    status = subprocess.call(command)
    seconds = time.perf_counter() - start_time
    print(f"\n{json.dumps([seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000])}")
    return status


def measure_command(*command: object) -> Measurement:
    """Run `command` once. Raises BenchmarkError if it fails."""
    return _run_measured(*command)[0]


def measure_hdcn(*arguments: object, **options: object) -> Measurement:
    """Measure `hdcn ARGUMENTS --OPTION=VALUE ...`."""
    return measure_command(*HDCN_COMMAND, *arguments, *(f"--{name}={value}" for name, value in options.items()))


def measure_make(target: str, **settings: object) -> Measurement:
    """Measure `make TARGET SETTING=VALUE ...` on this interpreter. The names are converted to upper case."""
    assignments = [f"{name.upper()}={value}" for name, value in settings.items()]
    return measure_command("make", "--silent", f'HDCN="{sys.executable}" -m hdcn', target, *assignments)


def measure_workload(workload: Callable[..., Any], *arguments: object, repeats: int = 1) -> Measurement:
    """Run a function of `benchmarks.workloads` in a new process, and keep the fastest of `repeats` calls.

    `arguments` travel as JSON, and paths as strings. Raises BenchmarkError if the process fails.
    """
    request = json.dumps([workload.__name__, arguments, repeats], default=os.fspath)
    process, output_lines = _run_measured(sys.executable, "-m", "benchmarks.workloads", request)
    call_times = json.loads([line for line in output_lines if line][-1])
    return Measurement(process.seconds - sum(call_times[1:]), process.megabytes, min(call_times))


def measure_call(call: Callable[[], object], repeats: int) -> float:
    """Return the seconds of the fastest of `repeats` calls in this process, after one warm-up call."""
    return min(timeit.repeat(call, number=1, repeat=1 + repeats)[1:])


@contextmanager
def override_environment(**variables: str) -> Iterator[None]:
    """Set environment variables for the duration of the block."""
    previous_environment = os.environ.copy()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(previous_environment)


@contextmanager
def use_empty_cache() -> Iterator[None]:
    """Point HDCN_CACHE and HDCN_WORK at an empty directory, so that no cached score is reused."""
    with tempfile.TemporaryDirectory() as directory, override_environment(HDCN_CACHE=directory, HDCN_WORK=directory):
        yield


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table immediately."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    """Start a Markdown table."""
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_comparison_header(feature: str) -> None:
    """Start a table for `print_comparison_row`."""
    print_header(feature, "plain script", "make", "`hdcn`", "Python", "speedup")


def print_comparison_row(
    name: str, baseline: Measurement, make: Measurement | None, command: Measurement, library: Measurement
) -> None:
    """Print each interface's cost, then the command's speedup over the baseline and, in brackets, the call's."""
    assert baseline.call_seconds
    assert library.call_seconds
    speedups = f"{baseline.seconds / command.seconds:.2f} ({baseline.call_seconds / library.call_seconds:.2f})"
    print_row(name, baseline, make or "no target", command, library, speedups)


if __name__ == "__main__":
    sys.exit(_launch_command(sys.argv[1:]))
