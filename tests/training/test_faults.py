"""Full disks, corrupt files, moved directories and mismatched resumes."""

import errno
import json
import os
import resource
import shutil
import subprocess
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pytest

from hdcn.data.algd import make_bicubic_input
from hdcn.data.shard_builder import build_shards
from hdcn.data.shard_format import MANIFEST
from hdcn.data.shard_reader import Shards
from hdcn.errors import CheckpointError, DatasetError, HdcnError, OutputError
from hdcn.models.loading import load_weights
from hdcn.models.weights import to_blobs
from hdcn.training.run_directory import RunDirectory
from hdcn.utils.files import PARTIAL_SUFFIX, lock_directory
from helpers import (
    TINY,
    TINY_FAST,
    TRAINING_IMAGES,
    get_cli_error,
    get_cli_error_line,
    make_recipe_options,
    make_train_arguments,
    run_cli_successfully,
    start_cli_process,
)


@pytest.fixture
def small_disk(tmp_path):
    """A real 3 MB file system."""
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("free_bytes", [0, 40_000, 130_000, 250_000])
def test_full_disk_loses_no_checkpoint(engine, shards, validation, small_disk, free_bytes):
    args = make_train_arguments(replace(TINY, width=32), engine, shards, validation, small_disk / "run")
    run_cli_successfully(*args, "--iterations=2")
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - free_bytes))
    line = get_cli_error_line(*args)
    assert "No space left" in line or "disk full" in line
    assert RunDirectory(small_disk / "run").checkpoints.load(2).iteration == 2
    assert not list(small_disk.rglob(f"*{PARTIAL_SUFFIX}"))
    (small_disk / "filler").unlink()
    run_cli_successfully(*args)
    assert RunDirectory(small_disk / "run").sessions[-1]["from_iteration"] >= 2


def test_shards_larger_than_free_space_are_rejected_before_writing(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**6))
    assert get_cli_error(OutputError, "data", "--images", TRAINING_IMAGES, "--out", tmp_path).value == tmp_path
    assert not list(tmp_path.glob("*.h5"))


def test_failed_write_leaves_no_complete_shards(tmp_path):
    args = ["data", *make_recipe_options(TINY), "--images", TRAINING_IMAGES, "--out", tmp_path]
    process = start_cli_process(*args, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)))
    [line] = process.communicate()[1].splitlines()
    assert process.returncode == 1
    assert os.strerror(errno.EFBIG) in line
    error = get_cli_error(HdcnError, "train", *make_recipe_options(TINY), "--data", tmp_path, "--run", tmp_path / "run")
    assert "data" in error.see
    assert not (tmp_path / MANIFEST).exists()


@pytest.mark.parametrize("kept_fraction", [0, 0.5])
@pytest.mark.parametrize("suffix", [".caffemodel", ".solverstate", ".npz"])
def test_corrupt_latest_checkpoint_is_skipped(engine, shards, validation, tmp_path, suffix, kept_fraction):
    if suffix == ".npz":
        args = make_train_arguments(TINY_FAST, "torch", shards, validation, tmp_path)
    else:
        args = make_train_arguments(TINY, engine, shards, validation, tmp_path)
    for _ in range(2):
        run_cli_successfully(*args, "--iterations=1")
    expected = RunDirectory(tmp_path).checkpoints.load(2)
    path = tmp_path / "snapshots" / f"iter_2{suffix}"
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
    assert str(path) in run_cli_successfully(*args, "--iterations=1").err.split("resuming")[0]
    run = RunDirectory(tmp_path)
    assert run.sessions[-1]["from_iteration"] == 1
    for blobs in zip(to_blobs(run.checkpoints.load(2).weights), to_blobs(expected.weights), strict=True):
        np.testing.assert_array_equal(*blobs)
    assert [row.iteration for row in run.log] == [1, 2]


def test_corrupt_shard_is_named_and_rebuilt(shards, validation, tmp_path):
    copy = Shards(shutil.copytree(shards.directory, tmp_path / "data"))
    with (copy.directory / "part2_000.h5").open("rb+") as file:
        file.seek(9000)
        file.write(b"random")
    args = make_train_arguments(TINY, "torch", copy, validation, tmp_path / "run")
    assert get_cli_error(DatasetError, *args).value.name == "part2_000.h5"
    run_cli_successfully("data", *make_recipe_options(TINY), "--images", TRAINING_IMAGES, "--out", copy.directory)
    run_cli_successfully(*args, "--iterations=1")


def test_run_and_its_shards_can_be_moved(engine, shards, validation, tmp_path):
    run_cli_successfully(*make_train_arguments(TINY, engine, shards, validation, tmp_path / "run"), "--iterations=5")
    moved_run = (tmp_path / "run").rename(tmp_path / 'my "run" été')
    moved_shards = Shards(shutil.copytree(shards.directory, tmp_path / "my data"))
    run_cli_successfully(*make_train_arguments(TINY, engine, moved_shards, validation, moved_run))
    assert RunDirectory(moved_run).sessions[-1]["from_iteration"] == 5


def test_two_processes_cannot_share_a_run(engine, shards, validation, tmp_path):
    with lock_directory(tmp_path):
        process = start_cli_process(*make_train_arguments(TINY, engine, shards, validation, tmp_path))
        assert str(tmp_path) in process.communicate()[1]
    assert process.returncode == 1
    assert not RunDirectory.exists(tmp_path)


def test_resume_with_another_recipe_or_data_is_rejected_by_name(engine, shards, validation, tmp_path):
    args = make_train_arguments(TINY, engine, shards, validation, tmp_path / "run")
    run_cli_successfully(*args, "--iterations=1")
    for name, value in ("momentum", 0.8), ("clip_gradients", 0.1):
        error = get_cli_error(CheckpointError, *args, f"--set={name}={value}")
        assert (error.parameter, error.value) == (name, value)
    assert "stride" in str(get_cli_error(HdcnError, *args, "--set=stride=11"))
    assert get_cli_error(CheckpointError, *args, "--validation", TRAINING_IMAGES).parameter == "validation"

    fewer_images = shutil.copytree(TRAINING_IMAGES, tmp_path / "fewer")
    (fewer_images / "text.png").unlink()
    other_shards = build_shards(TINY, [fewer_images], tmp_path / "data")
    error = get_cli_error(CheckpointError, *args, "--data", other_shards.directory)
    assert (error.parameter, error.value["pictures"]) == ("data", 3)
    assert RunDirectory(tmp_path / "run").checkpoints.list_iterations() == [1]


def test_run_of_a_later_format_is_rejected(shards, validation, tmp_path):
    args = make_train_arguments(TINY, "torch", shards, validation, tmp_path)
    run_cli_successfully(*args, "--iterations=1")
    (tmp_path / "run.json").write_text(json.dumps(json.loads((tmp_path / "run.json").read_text()) | {"format": 2}))
    error = get_cli_error(CheckpointError, *args)
    assert (error.parameter, error.value) == ("format", 2)


@pytest.mark.parametrize("name", ["log.csv", "run.json"])
def test_files_of_another_program_are_not_replaced(shards, validation, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert str(tmp_path) in get_cli_error_line(*make_train_arguments(TINY, "torch", shards, validation, tmp_path))
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("recipe", [TINY, TINY_FAST])
@pytest.mark.parametrize("finished", [True, False])
def test_weights_without_optimizer_state_are_never_replaced(shards, validation, tmp_path, recipe, finished):
    args = make_train_arguments(recipe, "torch", shards, validation, tmp_path)
    run_cli_successfully(*args, *([] if finished else ["--iterations=6"]))
    run = RunDirectory(tmp_path)
    for iteration in run.checkpoints.list_iterations() if finished else [6]:
        run.checkpoints.get_optimizer_state_path(iteration).unlink()
    contents = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    if finished:
        run_cli_successfully(*args)
    else:
        assert get_cli_error(CheckpointError, *args).value == run.checkpoints.get_optimizer_state_path(6)
    assert {path: path.read_bytes() for path in contents} == contents
    assert load_weights(tmp_path).provenance.iteration == run.log[-1].iteration


def test_run_without_checkpoints_is_not_restarted_over_its_log(shards, validation, tmp_path):
    args = make_train_arguments(TINY, "torch", shards, validation, tmp_path)
    run_cli_successfully(*args)
    shutil.rmtree(tmp_path / "snapshots")
    assert get_cli_error(CheckpointError, *args).value == tmp_path
    assert len(RunDirectory(tmp_path).log) == 12


def test_resume_accepts_shards_rebuilt_from_same_images(shards, validation, tmp_path, monkeypatch):
    run_cli_successfully(
        *make_train_arguments(TINY, "torch", shards, validation, tmp_path / "original"), "--iterations=6"
    )
    copy = tmp_path / "copy"
    (copy / "snapshots").mkdir(parents=True)
    for name in "run.json", "log.csv", "snapshots/iter_6.caffemodel", "snapshots/iter_6.solverstate":
        shutil.copy(tmp_path / "original" / name, copy / name)
    monkeypatch.setattr("hdcn.data.augmentation.make_bicubic_input", lambda image: make_bicubic_input(image) + 1e-3)
    rebuilt = build_shards(TINY, [TRAINING_IMAGES], tmp_path / "data")
    assert rebuilt.fingerprint != shards.fingerprint
    run_cli_successfully(*make_train_arguments(TINY, "torch", rebuilt, validation, copy))
    assert RunDirectory(copy).sessions[-1]["from_iteration"] == 6
    assert [row.iteration for row in RunDirectory(copy).log] == list(range(1, 13))
