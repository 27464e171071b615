"""What training checks before it starts: optional libraries, the validation engine and edited prototxt files."""

import subprocess
import sys

import pytest

from hdcn.errors import DatasetError, MissingDependencyError
from hdcn.training.run_directory import RunDirectory
from hdcn.training.runner import select_validation_engine
from helpers import TINY, TRAINING_IMAGES, get_cli_error, make_train_arguments, run_cli_successfully


@pytest.mark.parametrize("training_engine", ["caffe", "torch"])
def test_validation_on_a_gpu_uses_the_training_engine(training_engine):
    assert select_validation_engine(training_engine, on_gpu=True) == training_engine


def test_validation_without_ncnn_gives_the_same_score(engine, shards, validation, tmp_path, monkeypatch):
    run_cli_successfully(*make_train_arguments(TINY, engine, shards, validation, tmp_path / "with"), "--iterations=1")
    monkeypatch.setitem(sys.modules, "ncnn", None)
    for name in [name for name in sys.modules if name.startswith("hdcn.") and "ncnn" in name]:
        monkeypatch.delitem(sys.modules, name)
    run_cli_successfully(
        *make_train_arguments(TINY, engine, shards, validation, tmp_path / "without"), "--iterations=1"
    )
    expected = RunDirectory(tmp_path / "with").log[-1].psnr
    assert RunDirectory(tmp_path / "without").log[-1].psnr == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("module", "recipe"), [("torch", "fast"), ("cv2", "photo"), ("imagecodecs", "tune")])
def test_unavailable_library_is_named_before_training(small_model, tmp_path, disable_import, module, recipe):
    disable_import(module)
    weights = ["--weights", small_model] if recipe == "tune" else []
    args = "train", "--recipe", recipe, "--images", TRAINING_IMAGES, "--run", tmp_path, *weights
    assert get_cli_error(MissingDependencyError, *args).value == module
    assert not RunDirectory.exists(tmp_path)


def test_training_without_matplotlib_names_it_first(shards, validation, tmp_path, disable_import):
    disable_import("matplotlib")
    result = run_cli_successfully(*make_train_arguments(TINY, "torch", shards, validation, tmp_path), "--iterations=1")
    assert "matplotlib" in result.err.splitlines()[0]
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"run.json", "log.csv", "snapshots", "tensorboard"}
    assert get_cli_error(MissingDependencyError, "curves", tmp_path, "-o", tmp_path / "a.png").value == "matplotlib"


def test_edited_prototxt_is_reported_with_the_command_that_trains_from_it(shards, validation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_cli_successfully("prototxt")
    args = *make_train_arguments(TINY, "torch", shards, validation, "run"), "--iterations=1"
    assert "prototxt" not in run_cli_successfully(*args).err
    with (tmp_path / "prototxt" / "solver_stage2.prototxt").open("a") as file:
        file.write("iter_size: 2\n")
    first_line = run_cli_successfully(*args).err.splitlines()[0]
    assert "solver_stage2.prototxt" in first_line
    assert "hdcn caffe train --solver" in first_line


@pytest.mark.parametrize(
    "args", [["train", "--data=missing", "--run"], ["data", "--images=missing", "--out"]], ids=["train", "data"]
)
def test_command_without_its_input_removes_only_the_directories_that_it_created(tmp_path, args):
    (tmp_path / "existing").mkdir()
    for name in "existing", "existing/new/nested":
        get_cli_error(DatasetError, *args, tmp_path / name)
    assert list(tmp_path.rglob("[!.]*")) == [tmp_path / "existing"]


def test_caffe_run_does_not_import_torch(caffe, shards, validation, tmp_path):
    code = "import sys; from hdcn.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    args = *make_train_arguments(TINY, "caffe", shards, validation, tmp_path), "--iterations=1"
    result = subprocess.run([sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, check=True)
    assert len(list(tmp_path.glob("tensorboard/events.*"))) == 1
    assert "torch" not in result.stdout.split()
