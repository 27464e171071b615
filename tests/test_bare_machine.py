"""Checking, training and scoring from a checkout, on a machine with PyTorch and little else."""

import json
import os
import subprocess
import sys
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from hdcn.recipes.schedule import get_stage_end
from helpers import ROOT, TINY, TINY_FAST, TRAINING_IMAGES, make_recipe_options

INSTALLED = "torch", "numpy", "h5py", "pillow", "protobuf"


def list_distributions(name):
    package = distribution(name)
    yield package
    for requirement in map(Requirement, package.requires or []):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            yield from list_distributions(requirement.name)


@pytest.fixture(scope="module")
def run_bare(tmp_path_factory):
    """Runs a command in the checkout, where `python3` sees only INSTALLED and what those require."""
    site, programs, checkout = map(tmp_path_factory.mktemp, ("site", "bin", "checkout"))
    packages = [package for name in INSTALLED for package in list_distributions(name)]
    for path in {package.locate_file(file.parts[0]) for package in packages for file in package.files}:
        if path.name not in ("..", "__pycache__"):
            (site / path.name).symlink_to(path)
    for name in "Makefile", "hdcn.py", "tools", "matlab_compat", "benchmarks":
        (checkout / name).symlink_to(ROOT / name)
    (programs / "python3").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    (programs / "python3").chmod(0o755)
    environment = os.environ | {"PYTHONPATH": str(site), "PATH": f"{programs}:{os.environ['PATH']}"}

    def run(*command, status=0):
        result = subprocess.run(list(map(str, command)), cwd=checkout, env=environment, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    assert "No module named 'ncnn'" in run("python3", "-c", "import ncnn", status=1)
    return run


def test_gpu_check_lacks_only_the_gpu(run_bare):
    assert "no GPU can be used" in run_bare("make", "gpu-check", status=2)
    assert "trains: torch" in run_bare("python3", "-m", "hdcn", "doctor", "--require", "torch")
    timings = run_bare("python3", "-m", "benchmarks.gpu", "depth=3", "width=4", "batch_size=4", "patch_size=40")
    assert timings.count("ms a step") == 3


def test_paper_recipe_trains_resumes_and_is_scored(run_bare, validation, tmp_path):
    hdcn, data, run = ("python3", "-m", "hdcn"), tmp_path / "data", tmp_path / "run"
    run_bare(*hdcn, "data", *make_recipe_options(TINY), "--images", TRAINING_IMAGES, "--out", data)
    train = (
        *hdcn,
        "train",
        *make_recipe_options(TINY),
        "--engine=torch",
        "--precision=auto",
        "--data",
        data,
        "--run",
        run,
    )
    run_bare(*train, "--validation", validation, "--iterations=5")
    run_bare(*train, "--validation", validation, "--minutes=8")
    run_bare(*hdcn, "bench", "--weights", run, "--sets", validation, "--scales=2,3", "--json", tmp_path / "rows.json")
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert [row["iteration"] for row in rows if row["method"] == "model"] == [get_stage_end(TINY, 3)] * 2


def test_fast_recipe_trains(run_bare, validation, tmp_path):
    directories = "--images", TRAINING_IMAGES, "--validation", validation, "--run", tmp_path
    run_bare("python3", "-m", "hdcn", "train", *make_recipe_options(TINY_FAST), *directories)
    assert (tmp_path / "snapshots" / f"iter_{TINY_FAST.iterations}.caffemodel").exists()
