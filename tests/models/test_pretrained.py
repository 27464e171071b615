"""The pretrained 25-layer weights, and the package that carries them."""

import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

from hdcn.evaluation.benchmark import bench
from hdcn.image_io.discovery import list_images
from hdcn.image_io.y_channel import read_y_channel
from hdcn.inference.model import Model
from hdcn.models.architecture import HDCN
from hdcn.models.loading import load_weights
from hdcn.recipes.loader import PAPER
from hdcn.training.run_directory import RunDirectory
from hdcn.utils.paths import SAMPLES_DIRECTORY
from helpers import ROOT
from reference.hard_cases import GRAY_DEGRADATIONS, compute_gray_psnrs, render_synthetic_images
from reference.vnni import simulate_vnni

PAPER_RUN = ROOT / "runs" / "paper"
CROPS = [read_y_channel(path)[100:340, 120:360] for path in list_images(SAMPLES_DIRECTORY / "test")]


@pytest.fixture(scope="module", params=["int8", "fp32"])
def model(request):
    return Model("hdcn", precision=request.param)


def test_hdcn_weights_are_the_papers_network_from_the_fast_recipe():
    pretrained = load_weights("hdcn")
    assert (pretrained.architecture, pretrained.provenance.recipe) == (HDCN, "fast")


def test_paper_weights_are_the_last_checkpoint_of_the_committed_run():
    run = RunDirectory(PAPER_RUN)
    pretrained = load_weights("paper")
    assert run.recipe == PAPER
    assert run.start is None
    assert run.log[-1].iteration == run.recipe.stage_ends[-1]
    assert (pretrained.architecture, pretrained.provenance) == (HDCN, run.make_provenance(run.log[-1].iteration))


def test_committed_run_keeps_the_weights_of_each_stage():
    run = RunDirectory(PAPER_RUN)
    for iteration in run.recipe.stage_ends:
        weights = load_weights(PAPER_RUN / "snapshots" / f"iter_{iteration}.caffemodel")
        assert weights.provenance == run.make_provenance(iteration)


def test_paper_weights_reproduce_the_logged_validation_psnr(datasets):
    [row] = (row for row in bench("paper", sets="Val20", scales=[2]).rows if row.method == "model")
    assert row.psnr == pytest.approx(RunDirectory(PAPER_RUN).log[-1].psnr, abs=1e-4)


@pytest.mark.parametrize(
    ("weights", "expected_psnrs"),
    [("hdcn", {2: 37.73, 3: 33.98, 4: 31.69, 8: 26.37}), ("paper", {2: 37.55, 3: 33.69, 4: 31.38})],
)
def test_pretrained_weights_reproduce_their_set5_psnr(datasets, weights, expected_psnrs):
    rows = bench(weights, sets="Set5", scales=list(expected_psnrs)).rows
    assert {row.scale: row.psnr for row in rows if row.method == "model"} == pytest.approx(expected_psnrs, abs=0.006)


@pytest.mark.parametrize(("weights", "gain"), [("hdcn", 3.5), ("paper", 3)])
def test_pretrained_weights_beat_bicubic_in_fp32_and_in_vnni_int8(tmp_path, weights, gain):
    for index, crop in enumerate(CROPS):
        Image.fromarray(crop).save(tmp_path / f"{index}.png")
    bicubic, fp32_psnr = (row.psnr for row in bench(weights, sets=tmp_path, scales=[2]).rows)
    with simulate_vnni():
        _, int8_psnr = (row.psnr for row in bench(weights, sets=tmp_path, scales=[2], precision="int8").rows)
    assert fp32_psnr > bicubic + gain
    assert int8_psnr > fp32_psnr - 0.05


@pytest.mark.parametrize("degradation", GRAY_DEGRADATIONS)
def test_hdcn_weights_beat_bicubic_for_every_degradation(model, degradation):
    for images in CROPS, *([image] for image in render_synthetic_images().values()):
        bicubic, psnr = compute_gray_psnrs(model, images, degradation)
        assert psnr > bicubic + 0.5


def test_rounding_noise_is_not_amplified(model):
    ramp = np.add.outer(np.linspace(60, 75, 64), np.linspace(0, 22, 64))
    noise = np.rint(ramp) - ramp
    change = model.upscale(np.rint(ramp) / 255) - model.upscale(ramp / 255)
    assert (change * 255).std() < 1.1 * noise.std()


@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("color", [(0, 0, 0), (128, 128, 128), (255, 255, 255), (200, 30, 90)])
def test_constant_image_stays_constant_up_to_the_border(model, color, scale):
    assert (model.upscale(np.full((30, 30, 3), color, np.uint8), scale) == color).all()


def test_wheel_contains_every_file_and_works_outside_the_checkout(tmp_path):
    source_directory = tmp_path / "source"
    site = tmp_path / "site"
    for name in "tools/hdcn", "matlab_compat":
        shutil.copytree(ROOT / name, source_directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source_directory)
    package = [
        path.relative_to(source_directory / "tools")
        for path in (source_directory / "tools").rglob("*")
        if path.is_file()
    ]
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "-w",
        tmp_path,
        source_directory,
    ]
    subprocess.run(build, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    assert [path for path in package if not (site / path).exists()] == []
    command = [sys.executable, "-m", "hdcn", "upscale", "hdcn/samples/train/text.png", "-o", "large.png"]
    subprocess.run(command, cwd=site, check=True)
    assert (site / "large.png").exists()


def test_command_runs_from_an_uninstalled_checkout():
    dependencies = next(path for path in sys.path if path.endswith("site-packages"))  # -S leaves hdcn uninstalled
    command = [sys.executable, "-S", "-m", "hdcn", "--version"]
    assert subprocess.check_output(command, cwd=ROOT, env={"PYTHONPATH": dependencies}).startswith(b"hdcn 0.")
