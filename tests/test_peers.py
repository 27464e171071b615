"""The baselines must do the same work as hdcn, and the harness must measure what it runs."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from benchmarks import harness, peers, workloads
from hdcn.evaluation.benchmark import bench
from hdcn.inference.model import Model
from helpers import read_astronaut_image
from matlab_compat import psnr

FACE = Image.fromarray(read_astronaut_image()[80:131, 190:250])


def test_baseline_evaluation_equals_bench(tmp_path):
    FACE.save(tmp_path / "face.png")
    expected = np.array([(row.psnr, row.ssim) for row in bench(sets=tmp_path, scales=[2]).rows])
    assert peers.evaluate_directory(peers.make_forward_pass("ncnn"), tmp_path) == pytest.approx(expected, rel=1e-4)


def test_baseline_upscaling_is_closer_to_hdcn_than_bicubic_is(monkeypatch):
    monkeypatch.setattr(peers, "_TILE_SIZE", 70)
    expected = np.asarray(Model("hdcn", precision="fp32").upscale(FACE))
    baseline_image = np.asarray(peers.upscale_image(peers.make_forward_pass("ncnn"), FACE))
    bicubic_image = np.asarray(peers.upscale_image(np.zeros_like, FACE))
    assert psnr(baseline_image, expected) > psnr(bicubic_image, expected) + 3


def test_harness_runs_workload_and_its_cleanup(tmp_path):
    FACE.save(tmp_path / "it's.png")
    measurement = harness.measure_workload(workloads.upscale_with_ncnn, tmp_path / "it's.png", tmp_path / "output.png")
    assert Image.open(tmp_path / "output.png").size == (2 * FACE.width, 2 * FACE.height)
    assert 0 < measurement.call_seconds < measurement.seconds


def test_harness_measures_peak_memory_of_command_alone():
    assert 200 < harness.measure_command(sys.executable, "-c", "b'x' * 200_000_000").megabytes < 240


def test_harness_raises_if_command_fails():
    with pytest.raises(harness.BenchmarkError):
        harness.measure_hdcn("no-such-command")


def test_unknown_benchmark_part_lists_valid_parts():
    command = [sys.executable, "-m", "benchmarks", "no-such-part"]
    result = subprocess.run(command, cwd=harness.ROOT, capture_output=True, text=True)
    assert "waifu2x, photo" in result.stderr
