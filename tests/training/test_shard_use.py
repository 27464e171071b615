"""`hdcn data` and `hdcn clean` replace and delete only shards that hdcn built and that no run needs."""

import json
import shutil

import pytest

from hdcn.data import shard_writer
from hdcn.data.shard_reader import Shards
from hdcn.errors import ArgumentError, DatasetError, OutputExistsError
from helpers import (
    TINY,
    TRAINING_IMAGES,
    get_cli_error,
    get_cli_error_line,
    make_recipe_options,
    make_train_arguments,
    run_cli,
    run_cli_successfully,
)

DATA_ARGUMENTS = "data", *make_recipe_options(TINY), "--images", TRAINING_IMAGES, "--out"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if not path.name.startswith(".")}


@pytest.fixture
def shard_directory(shards, tmp_path, monkeypatch):
    monkeypatch.setenv("HDCN_WORK", str(tmp_path / "work"))
    return shutil.copytree(shards.directory, tmp_path / "work/data/paper", ignore=shutil.ignore_patterns(".*"))


@pytest.mark.parametrize("name", ["part1_000.h5", "part2.txt", "manifest.json"])
def test_users_file_with_a_shard_name_is_kept_unless_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    line = get_cli_error_line(*DATA_ARGUMENTS, tmp_path)
    assert name in line
    assert "--overwrite" in line
    assert read_files(tmp_path) == {name: b"mine"}
    run_cli_successfully(*DATA_ARGUMENTS, tmp_path, "--overwrite")
    assert not Shards(tmp_path).list_corrupt_files()


def test_users_shard_survives_rebuild_and_clean(shard_directory):
    (shard_directory / "part1_001.h5").write_text("mine")
    other = shard_directory.with_name("other")
    other.mkdir()
    for name in "manifest.json", "part1_000.h5":
        (other / name).write_text("mine")
    before = Shards(shard_directory).fingerprint
    run_cli_successfully(*DATA_ARGUMENTS, shard_directory, "--set=seed=1")
    assert Shards(shard_directory).fingerprint != before
    run_cli_successfully("clean")
    assert read_files(shard_directory) == {"part1_001.h5": b"mine"}
    assert len(read_files(other)) == 2


def test_shards_of_a_later_format_are_kept(shard_directory):
    (shard_directory / "manifest.json").write_text(
        json.dumps(json.loads((shard_directory / "manifest.json").read_text()) | {"format": 2})
    )
    before = read_files(shard_directory)
    error = get_cli_error(OutputExistsError, *DATA_ARGUMENTS, shard_directory)
    assert (error.__cause__.parameter, error.value) == ("format", shard_directory / "manifest.json")
    run_cli_successfully("clean")
    assert read_files(shard_directory) == before


@pytest.mark.parametrize("command", ["data", "clean"])
def test_files_of_an_interrupted_build_are_replaced_or_deleted(tmp_path, monkeypatch, command):
    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(shard_writer.PartWriter, "write", interrupt)
        assert run_cli(*DATA_ARGUMENTS, tmp_path).status
        assert "part1_000.h5" in read_files(tmp_path)
    run_cli_successfully(*(DATA_ARGUMENTS if command == "data" else ["clean"]), tmp_path)
    assert len(read_files(tmp_path)) == (7 if command == "data" else 0)


def test_shards_stay_until_the_run_that_needs_them_ends(shard_directory, validation, tmp_path):
    train = make_train_arguments(TINY, "torch", Shards(shard_directory), validation, tmp_path / "far" / "run")
    before = read_files(shard_directory)
    run_cli_successfully(*train, "--iterations=1")
    assert str(tmp_path / "far" / "run") in get_cli_error_line(*DATA_ARGUMENTS, shard_directory, "--set=seed=1")
    assert str(tmp_path / "far" / "run") in run_cli_successfully("clean").err
    run_cli_successfully(*DATA_ARGUMENTS, shard_directory)
    assert read_files(shard_directory) == before
    run_cli_successfully("clean", "--force", shard_directory)
    assert not read_files(shard_directory)
    run_cli_successfully(*DATA_ARGUMENTS, shard_directory)
    run_cli_successfully(*train)
    run_cli_successfully(*DATA_ARGUMENTS, shard_directory, "--set=seed=1")


def test_data_requires_only_the_recipes_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("HDCN_DATASETS", str(tmp_path))
    for name in "T91", "BSD200":
        shutil.copytree(TRAINING_IMAGES, tmp_path / name)
    run_cli_successfully("data", *make_recipe_options(TINY), "--out", tmp_path / "out")
    assert "CID209" in get_cli_error_line("data", "--recipe=photo")
    assert get_cli_error(ArgumentError, "data", "--recipe=fast", "--out", tmp_path / "other").parameter == "out"


def test_train_builds_shards_of_given_images_and_rejects_shards_of_other_images(validation, tmp_path):
    args = (
        "train",
        *make_recipe_options(TINY),
        "--engine=torch",
        "--validation",
        validation,
        "--data",
        tmp_path / "data",
    )
    run_cli_successfully(*args, "--images", TRAINING_IMAGES, "--run", tmp_path / "one", "--iterations=1")
    assert Shards(tmp_path / "data").counts["pictures"] == 4
    error = get_cli_error(DatasetError, *args, "--images", validation, "--run", tmp_path / "two")
    assert (error.parameter, error.value) == ("data", tmp_path / "data")
