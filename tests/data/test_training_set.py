"""Which images are trained on, and at what bit depth."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from hdcn.data.deduplication import ImageIndex
from hdcn.data.shard_reader import Shards
from hdcn.data.training_set import select_training_images
from hdcn.errors import DatasetError
from hdcn.recipes.loader import PHOTO_RECIPE
from hdcn.torch_backend.online_sampler import OnlinePatchSampler
from hdcn.training.run_directory import RunDirectory
from helpers import (
    TINY,
    TINY_FAST,
    TRAINING_IMAGES,
    get_cli_error,
    make_recipe_options,
    make_train_arguments,
    read_astronaut_image,
    run_cli_successfully,
)


@pytest.mark.parametrize("name", ["Val12", "Kodak", "Screens"])
def test_photo_recipe_skips_near_duplicates_of_its_evaluation_images(datasets, tmp_path, name, caplog):
    Image.open(min((datasets / name).iterdir())).convert("RGB").reduce(2).save(tmp_path / "copy.jpg")
    shutil.copy(TRAINING_IMAGES / "text.png", tmp_path)
    assert [image.path.name for image in select_training_images(PHOTO_RECIPE, [tmp_path])] == ["text.png"]
    assert f"near-duplicate of {name}/" in caplog.text


def test_photo_recipe_uses_its_own_datasets_and_protocol(tmp_path, validation, monkeypatch):
    monkeypatch.setenv("HDCN_DATASETS", str(tmp_path))
    for name, directory in ("CID209", TRAINING_IMAGES), ("GB31", TRAINING_IMAGES), ("Val12", validation):
        shutil.copytree(directory, tmp_path / name)
    settings = [f"--set={setting}" for setting in ("depth=3", "width=4", "pages=1", "patch_size=16")]
    result = run_cli_successfully("train", "--recipe=photo", *settings, "--iterations=1", "--run", tmp_path / "run")
    assert "Lanczos" in result.err
    assert RunDirectory(tmp_path / "run").data["pictures"] == 8


def test_near_duplicate_of_a_validation_image_is_named_and_skipped(tmp_path):
    validation = tmp_path / "validation"
    validation.mkdir()
    duplicate = Image.open(TRAINING_IMAGES / "coffee.png").reduce(2).transpose(Image.Transpose.ROTATE_90)
    duplicate.save(validation / "cup.jpg")
    data = ["data", *make_recipe_options(TINY), "--images", TRAINING_IMAGES, "--out", tmp_path / "data"]
    train = make_train_arguments(TINY_FAST, "torch", None, validation, tmp_path / "run")
    for arguments in [*data, "--validation", validation], [*train, "--iterations=1"]:
        expected = f"coffee.png is a near-duplicate of the validation image {validation}"
        assert expected in run_cli_successfully(*arguments).err
    assert Shards(tmp_path / "data").counts["pictures"] == 3
    assert RunDirectory(tmp_path / "run").data["pictures"] == 3


def test_validation_image_that_is_already_in_the_shards_is_named(shards, tmp_path):
    validation = tmp_path / "validation"
    validation.mkdir()
    shutil.copy(TRAINING_IMAGES / "text.png", validation / "page.png")
    result = run_cli_successfully(*make_train_arguments(TINY, "torch", shards, validation, tmp_path / "run"))
    assert "page.png is in the shards" in result.err


def test_pages_of_one_layout_are_not_near_duplicates():
    rng = np.random.default_rng(0)
    pages = np.full((6, 400, 300), 255, np.uint8)
    for top in range(40, 360, 16):
        pages[:, top : top + 8, 30:270] = np.where(rng.random((6, 1, 60)) < 0.7, 0, 255).repeat(4, axis=2)
    assert [ImageIndex([("first", pages[0])]).find_duplicate(page) for page in pages] == ["first", *[None] * 5]


def test_low_resolution_images_are_never_trained_on_as_ground_truth(tmp_path, caplog):
    hr_directory = tmp_path / "HR"
    lr_directory = tmp_path / "LR_bicubic/X2"
    for directory, scale in (hr_directory, 1), (lr_directory, 2):
        directory.mkdir(parents=True)
        Image.fromarray(read_astronaut_image()[:128]).reduce(scale).save(directory / "a.png")
    assert [image.path for image in select_training_images(TINY, [tmp_path])] == [hr_directory / "a.png"]
    assert "holds pairs" in caplog.text
    arguments = "train", "--weights=photo", "--run", tmp_path / "run", "--images", hr_directory, lr_directory
    error = get_cli_error(DatasetError, *arguments)
    assert (error.parameter, error.value) == ("role", lr_directory)


@pytest.mark.parametrize("command", [["data"], ["train", "--recipe=photo"]])
def test_16_bit_image_is_rejected_by_a_recipe_that_would_truncate_it(tmp_path, command, monkeypatch):
    monkeypatch.setenv("HDCN_WORK", str(tmp_path / "work"))
    Image.fromarray(read_astronaut_image()[..., 1] * np.uint16(16)).save(tmp_path / "deep.png")
    error = get_cli_error(DatasetError, *command, "--images", tmp_path)
    assert (error.parameter, error.value) == ("bit_depth", tmp_path / "deep.png")


def test_fast_recipe_samples_16_bit_images_at_their_bit_depth():
    recipe = replace(TINY_FAST, rounded_share=1.0, cascade_share=0.0, flat_share=0.0)
    y_channel = read_astronaut_image()[..., 1]
    batches = []
    for image in y_channel, y_channel.astype(np.uint16):  # the second is 257 times as dark
        sampler = OnlinePatchSampler(recipe, [image], torch.device("cpu"))
        batches.append(torch.stack(sampler.prepare([], *sampler.fetch(sampler.sample(0)))))
    assert torch.allclose(batches[0], 257 * batches[1], atol=1.5 / 255)
    assert batches[0][1].std() > 3 / 255
