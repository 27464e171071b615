"""The files that `hdcn prototxt` writes, and stock `caffe train` on them."""

import os
import re
import shutil
import subprocess
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from hdcn.caffe_backend.stock_files import list_edited_files
from hdcn.errors import ArgumentError, DatasetError, OutputExistsError, RecipeError
from hdcn.image_io.y_channel import read_y_channel
from hdcn.models.formats.caffe import encode_caffemodel, read_caffemodel, read_solverstate
from hdcn.nn import Net
from helpers import (
    HDCN_COMMAND,
    ROOT,
    TINY,
    get_cli_error,
    make_recipe_options,
    make_small_weights,
    make_train_arguments,
    run_cli_successfully,
)
from matlab_compat import imresize


def run_caffe_train(directory, *arguments):
    """Return Caffe's log."""
    environment = os.environ | {"PYTHONPATH": f"{ROOT / 'tools'}{os.pathsep}{ROOT}"}
    command = [*HDCN_COMMAND, "caffe", "train", *arguments]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stderr


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def make_prototxt_arguments(data, validation, out, recipe=TINY):
    return "prototxt", *make_recipe_options(recipe), "--data", data, "--validation", validation, "--out", out


def compute_psnr(prediction, target):
    return -10 * np.log10(np.mean((prediction - target) ** 2))


def test_committed_prototxt_is_up_to_date_and_recorded_as_unedited(tmp_path):
    run_cli_successfully("prototxt", "--out", tmp_path / "fresh")
    expected = read_files(tmp_path / "fresh")
    directory = shutil.copytree(ROOT / "prototxt", tmp_path / "committed")
    committed = read_files(directory)
    assert committed.keys() == {*expected, "README.md"}
    assert list_edited_files(directory) == []
    run_cli_successfully("prototxt", "--out", directory)
    assert read_files(directory) == committed
    run_cli_successfully("prototxt", "--set=depth=5", "--out", directory)


@pytest.mark.parametrize("flags", [[], ["--stock-loss"]])
def test_stock_caffe_trains_and_validates_all_three_stages(caffe, shards, validation, tmp_path, flags):
    directory = shutil.copytree(shards.directory, tmp_path / "with space")
    run_cli_successfully(*make_prototxt_arguments(directory, validation, directory), *flags)
    run_caffe_train(directory, "--solver", "solver_stage1.prototxt")
    run_caffe_train(directory, "--solver", "solver_stage2.prototxt", "--snapshot", "hdcn_iter_4.solverstate")
    log = run_caffe_train(directory, "--solver", "solver_stage3.prototxt", "--snapshot", "hdcn_iter_8.solverstate")
    assert "Iteration 10, lr = 0.01\n" in log
    assert 0 < float(log.rpartition(", loss = ")[2].split()[0]) < TINY.patch_size**2  # so the stored units were scaled
    assert read_solverstate(directory / "hdcn_iter_12.solverstate")[0] == 12

    scores = dict(re.findall(r"Test net output #\d: (\w+) = (\S+)", log))
    with h5py.File(directory / "validation.h5") as file:
        output = Net(directory / "hdcn_iter_12.caffemodel")(torch.tensor(file["data"][:])).detach().numpy()
    hr_image = read_y_channel(validation / "face.png") / 255
    assert float(scores["psnr"]) == pytest.approx(compute_psnr(output, hr_image), abs=1e-3)
    bicubic_psnr = compute_psnr(imresize(imresize(hr_image, 0.5), 2), hr_image)
    assert float(scores["bicubic_psnr"]) == pytest.approx(bicubic_psnr, abs=1e-3)


def test_stock_caffe_trains_on_shards_in_another_directory(caffe, shards, validation, tmp_path):
    parent = tmp_path / "with space"
    data = shutil.copytree(shards.directory, parent / "data")
    run_cli_successfully(*make_prototxt_arguments(data, validation, parent / "nets"))
    run_caffe_train(parent / "nets", "--solver", "solver_stage3.prototxt")
    assert read_solverstate(parent / "nets" / "hdcn_iter_12.solverstate")[0] == 12


def test_shard_path_that_caffe_cannot_parse_is_rejected(shards, validation, tmp_path):
    data = shutil.copytree(shards.directory, tmp_path / "with space")
    error = get_cli_error(ArgumentError, *make_prototxt_arguments(data, validation, tmp_path / "nets"))
    assert (error.parameter, error.value) == ("data", data)
    assert not (tmp_path / "nets").exists()


def test_source_lists_of_other_shards_are_never_replaced(shards, validation, tmp_path):
    out = shutil.copytree(shards.directory, tmp_path / "other")
    error = get_cli_error(ArgumentError, *make_prototxt_arguments(shards.directory, validation, out), "--overwrite")
    assert (error.parameter, error.value) == ("out", out)


def test_data_field_that_the_shards_contradict_is_rejected(shards, validation, tmp_path):
    arguments = make_prototxt_arguments(shards.directory, validation, tmp_path, replace(TINY, patch_size=41))
    error = get_cli_error(DatasetError, *arguments)
    assert (error.parameter, error.value) == ("patch_size", 41)


def test_constant_validation_images_are_rejected(tmp_path):
    Image.new("L", (40, 40), 77).save(tmp_path / "constant.png")
    error = get_cli_error(DatasetError, "prototxt", "--validation", tmp_path, "--out", tmp_path / "nets")
    assert (error.parameter, error.value) == ("validation", tmp_path)


def test_stock_caffe_resumes_from_our_checkpoint_without_a_validation_set(caffe, shards, validation, tmp_path):
    shutil.copytree(shards.directory, tmp_path, dirs_exist_ok=True)
    run_cli_successfully(*make_train_arguments(TINY, "torch", shards, validation, tmp_path), "--iterations", 7)
    run_cli_successfully("prototxt", *make_recipe_options(TINY), "--out", tmp_path)
    log = run_caffe_train(tmp_path, "--solver=solver_stage3.prototxt", "--snapshot=snapshots/iter_7.solverstate")
    assert "Iteration 8, lr = 0.01\n" in log


@pytest.mark.parametrize("name", ["train_stage2.prototxt", "charbonnier.py", "start.caffemodel", "validation.h5"])
def test_only_unedited_outputs_are_replaced(validation, tmp_path, name):
    def make_arguments(trial):
        recipe = replace(TINY, start="identity", trial=trial, batch_size=6 + trial)
        return "prototxt", *make_recipe_options(recipe), "--validation", validation, "--out", tmp_path

    run_cli_successfully(*make_arguments(0))
    run_cli_successfully(*make_arguments(1))
    path = tmp_path / name
    user_content = {".caffemodel": encode_caffemodel(make_small_weights()), ".h5": b"mine"}
    path.write_bytes(user_content.get(path.suffix, path.read_bytes() + b"# my note\n"))
    before = read_files(tmp_path)
    assert get_cli_error(OutputExistsError, *make_arguments(2)).value == path
    assert read_files(tmp_path) == before
    run_cli_successfully(*make_arguments(2), "--overwrite")


def test_list_edited_files_returns_only_generated_files_that_changed(tmp_path):
    directory = tmp_path / "prototxt"
    assert list_edited_files(directory) == []
    run_cli_successfully("prototxt", "--out", directory)
    (directory / "notes.txt").write_text("mine")
    solver = directory / "solver_stage2.prototxt"
    solver.write_text(solver.read_text().replace("base_lr: 0.1", "base_lr: 0.2"))
    assert list_edited_files(directory) == [solver]


def test_recipe_without_stages_is_rejected(tmp_path):
    get_cli_error(RecipeError, "prototxt", "--recipe=photo", "--out", tmp_path)
    assert read_files(tmp_path) == {}


def test_weights_with_a_training_option_is_rejected(small_model, tmp_path):
    error = get_cli_error(ArgumentError, "prototxt", "--weights", small_model, "--set=depth=5", "--out", tmp_path)
    assert error.parameter == "weights"


def test_input_weights_are_never_replaced(small_model, tmp_path):
    path = shutil.copy(small_model, tmp_path / "deploy.caffemodel")
    assert (
        get_cli_error(OutputExistsError, "prototxt", "--weights", path, "--out", tmp_path, "--overwrite").value == path
    )
    np.testing.assert_equal(read_caffemodel(path), read_caffemodel(small_model))
