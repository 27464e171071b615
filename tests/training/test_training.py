"""The training loop, through make and the command line."""

import json
import os
import shutil
import signal
import subprocess
import time
from dataclasses import replace

import pytest

from hdcn.errors import CheckpointError, DivergenceError
from hdcn.training.run_directory import RunDirectory
from helpers import (
    HDCN_COMMAND,
    ROOT,
    TINY,
    TRAINING_IMAGES,
    get_cli_error,
    make_recipe_options,
    make_train_arguments,
    run_cli_successfully,
    start_cli_process,
)

LONG_RECIPE = replace(TINY, iterations_per_epoch=10**6, stage3_end=1000)


def test_make_runs_data_the_stages_in_order_and_the_benchmark(caffe, validation, tmp_path):
    work = tmp_path / "it's my work; ok"
    settings = {
        "HDCN": " ".join(HDCN_COMMAND),
        "HDCN_WORK": work,
        "SET": " ".join(option.removeprefix("--set=") for option in make_recipe_options(TINY)[2:]),
        "IMAGES": TRAINING_IMAGES,
        "VALIDATION": validation,
        "SETS": validation,
    }
    command = ["make", "-j4", "data", "train-stage1", "stage2", "stage3", "bench"]
    result = subprocess.run(
        [*command, *(f"{k}={v}" for k, v in settings.items())], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    run = RunDirectory(work / "runs" / "paper")
    assert [(s["engine"], s["from_iteration"]) for s in run.sessions] == [("caffe", 0), ("caffe", 4), ("caffe", 8)]
    assert [row.rate for row in run.log] == pytest.approx([0.1] * 6 + [0.01] * 6)
    assert [row.iteration for row in run.log if row.psnr and row.bicubic] == [4, 8, 12]
    assert "decays to 0.01" in result.stderr
    assert "not converging" in result.stderr
    assert "bicubic" in (run.directory / "curves.svg").read_text()
    scored = next(row for row in json.loads((work / "bench.json").read_text()) if row["method"] == "model")
    assert (scored["recipe"], scored["iteration"]) == ("paper with changes", 12)
    assert scored["psnr"] == pytest.approx(run.log[-1].psnr, abs=1e-3)

    shutil.copy(ROOT / "Makefile", tmp_path)  # it also removes the caches beside it
    subprocess.run(["make", "clean", f"HDCN_WORK={work}", f"HDCN={settings['HDCN']}"], cwd=tmp_path, check=True)
    assert not list(work.rglob("*.h5"))
    assert RunDirectory(run.directory).checkpoints.list_iterations() == [4, 8, 12]


def test_stage_requires_the_previous_stage(shards, validation, tmp_path):
    args = make_train_arguments(TINY, "torch", shards, validation, tmp_path)
    error = get_cli_error(CheckpointError, *args, "--stage=2")
    assert (error.parameter, error.value) == ("stage", 2)


def test_finished_run_is_not_trained_again(shards, validation, tmp_path):
    args = make_train_arguments(TINY, "torch", shards, validation, tmp_path)
    run_cli_successfully(*args)
    run_cli_successfully(*args)
    assert len(RunDirectory(tmp_path).sessions) == 1


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_a_checkpoint_and_the_same_command_resumes(engine, shards, validation, tmp_path, signal_number):
    args = make_train_arguments(replace(TINY, iterations_per_epoch=10_000), engine, shards, validation, tmp_path)
    process = start_cli_process(*args, start_new_session=True)
    while not (tmp_path / "log.csv").exists():
        assert process.poll() is None
        time.sleep(0.02)
    os.killpg(process.pid, signal_number)  # as a terminal does
    _, err = process.communicate()
    stopped_at = RunDirectory(tmp_path).checkpoints.load_latest().iteration
    assert process.returncode == 128 + signal_number
    assert f"iteration {stopped_at}" in err.splitlines()[-1]
    run_cli_successfully(*args, "--iterations=1")
    assert RunDirectory(tmp_path).sessions[-1]["from_iteration"] == stopped_at


def test_time_limit_pauses_with_a_checkpoint(shards, validation, tmp_path, caplog):
    run_cli_successfully(*make_train_arguments(LONG_RECIPE, "torch", shards, validation, tmp_path), "--minutes=0.001")
    run = RunDirectory(tmp_path)
    assert run.checkpoints.load_latest().iteration == run.log[-1].iteration
    assert "not converging" not in caplog.text


@pytest.mark.parametrize(("iterations", "warns"), [(1, False), (2, True)])
def test_slow_run_is_reported_only_after_its_first_iteration(shards, validation, tmp_path, iterations, warns):
    args = make_train_arguments(LONG_RECIPE, "torch", shards, validation, tmp_path)
    assert ("more days" in run_cli_successfully(*args, f"--iterations={iterations}").err) == warns


def test_divergence_stops_the_run_and_keeps_the_last_finite_checkpoint(engine, shards, validation, tmp_path):
    recipe = replace(TINY, loss="l2", clip_gradients=1e30, learning_rate=10.0, validate_every=1)
    error = get_cli_error(DivergenceError, *make_train_arguments(recipe, engine, shards, validation, tmp_path))
    checkpoints = RunDirectory(tmp_path).checkpoints
    last_iteration = checkpoints.list_iterations()[-1]
    assert error.value == checkpoints.get_weights_path(last_iteration)
    assert checkpoints.load_latest().iteration == last_iteration


def test_pruning_keeps_stage_ends_the_best_and_the_latest_two(shards, validation, tmp_path, monkeypatch):
    scores = iter([1, 9, *[2] * 10])
    monkeypatch.setattr("hdcn.evaluation.validation.Validator.score", lambda *_: (next(scores), 0))
    run_cli_successfully(*make_train_arguments(TINY, "torch", shards, validation, tmp_path), "--snapshot-minutes=1e-9")
    assert RunDirectory(tmp_path).checkpoints.list_iterations() == [2, 4, 8, 11, 12]
