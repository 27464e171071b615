"""The scripts in examples/ run as their docstrings show."""

import json
import subprocess
import sys

from helpers import ROOT


def run_resnet_example(*args):
    command = [sys.executable, ROOT / "examples" / "train_resnet.py", *args]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_resnet_example_trains_on_shards_and_scores_above_bicubic(shards, validation, tmp_path):
    json_path = tmp_path / "scores.json"

    result = run_resnet_example(shards.directory, "--iterations", "300", "--sets", validation, "--json", json_path)

    assert result.returncode == 0, result.stderr
    psnr = {(row["method"], row["scale"]): row["psnr"] for row in json.loads(json_path.read_text())}
    assert set(psnr) == {(method, scale) for method in ("bicubic", "ResNet", "HDCN") for scale in (2, 4)}
    assert psnr["ResNet", 2] > psnr["bicubic", 2] + 0.3


def test_resnet_example_reports_missing_shards_in_one_line(tmp_path):
    result = run_resnet_example(tmp_path)

    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1
    assert str(tmp_path) in result.stderr
