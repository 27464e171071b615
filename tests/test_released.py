"""Shards, runs and weights of commits 3e1811a and 5530c5d (made by released/*/make.sh) open and resume unchanged."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from hdcn.data.shard_reader import Shards
from hdcn.errors import CheckpointError
from hdcn.models.loading import PRETRAINED, load_weights
from hdcn.models.provenance import Provenance
from hdcn.models.weights import to_blobs
from hdcn.training.run_directory import RunDirectory
from hdcn.utils.files import hash_file
from helpers import ROOT, TRAINING_IMAGES, get_cli_error, get_cli_error_line, run_cli_successfully

TRAIN = "train", "--validation=../validation"
PAPER_ARGUMENTS = *TRAIN, "--recipe=../paper.toml"
SOAP_ARGUMENTS = *TRAIN, "--images", TRAINING_IMAGES, "--precision=fp32"
SOAP_SETTINGS = [
    f"--set={text}" for text in ("patch_size=16", "warmup=2", "refresh_every=100", "budget_megapixels=0.01")
]
DATA_ARGUMENTS = "data", "--recipe=../paper.toml", "--images", TRAINING_IMAGES, "--out=work/data/paper"

only_3e1811a = pytest.mark.parametrize("release", ["3e1811a"], indirect=True)
only_5530c5d = pytest.mark.parametrize("release", ["5530c5d"], indirect=True)


@pytest.fixture(params=["3e1811a", "5530c5d"], autouse=True)
def release(request, tmp_path, monkeypatch):
    """Change to a copy of the release's directory."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "released", tmp_path / "copy") / request.param)
    monkeypatch.delenv("HDCN_WORK")


def open_run(name):
    return RunDirectory(Path("work/runs", name))


def resume_run(name, *arguments):
    """Resume the run from iteration 3, and check that its earlier log rows are kept."""
    log = open_run(name).log
    run_cli_successfully(*arguments, f"--run=work/runs/{name}")
    run = open_run(name)
    assert [session["from_iteration"] for session in run.sessions] == [0, 3]
    assert run.log[: len(log)] == log
    return run


def assert_final_weights_match_release(run, tolerance):
    actual = load_weights(run.checkpoints.get_weights_path(run.log[-1].iteration))
    expected = load_weights(f"ended/{run.directory.name}.caffemodel")
    assert actual.provenance == expected.provenance
    for blobs in zip(to_blobs(actual.weights), to_blobs(expected.weights), strict=True):
        np.testing.assert_allclose(*blobs, atol=tolerance)


def test_weights_keep_their_provenance():
    assert load_weights("ended/paper.caffemodel").provenance == Provenance("paper", 12, changed=True)


def test_shards_are_not_rebuilt():
    manifest = Path("work/data/paper/manifest.json").read_bytes()
    run_cli_successfully(*DATA_ARGUMENTS)
    assert Path("work/data/paper/manifest.json").read_bytes() == manifest
    assert not Shards(Path("work/data/paper")).list_corrupt_files()


def test_unfinished_run_protects_its_shards():
    assert "work/runs/" in get_cli_error_line(*DATA_ARGUMENTS, "--set=seed=1")


def test_paper_run_resumes_with_its_former_clipping_threshold_to_the_same_weights(engine):
    run = resume_run("paper", *PAPER_ARGUMENTS, "--engine", engine)
    assert run.recipe.clip_gradients == 0.1
    assert_final_weights_match_release(run, 1e-5)


def test_former_clipping_threshold_survives_several_resumes():
    for _ in range(2):
        run_cli_successfully(*PAPER_ARGUMENTS, "--engine=torch", "--run=work/runs/paper", "--iterations=1")
    assert open_run("paper").recipe.clip_gradients == 0.1


def test_explicit_clipping_threshold_is_not_replaced_by_the_former_default():
    error = get_cli_error(
        CheckpointError, *PAPER_ARGUMENTS, "--run=work/runs/paper", "--set=clip_gradients=0.4", "--engine=torch"
    )
    assert error.parameter == "clip_gradients"
    assert error.value == 0.4


def test_fast_run_resumes_to_the_same_weights():
    assert_final_weights_match_release(resume_run("fast", *SOAP_ARGUMENTS, "--recipe=../fast.toml"), 1e-4)


def test_moved_run_resumes():
    Path("work/runs/paper").rename("work/runs/moved")
    assert resume_run("moved", *PAPER_ARGUMENTS, "--engine=torch", "--iterations=1").log[-1].iteration == 4


@only_3e1811a
def test_run_from_trained_weights_keeps_its_learning_rate_and_loads_as_its_latest_checkpoint():
    assert load_weights("work/runs/continued").provenance == Provenance("paper", 3, changed=True, from_earlier=True)
    run = resume_run("continued", *PAPER_ARGUMENTS, "--engine=torch", "--weights=ended/paper.caffemodel")
    assert run.log[3].rate == 0.1
    assert load_weights("work/runs/continued").provenance.iteration == 12


@only_5530c5d
def test_photo_run_resumes_to_the_same_weights():
    settings = *SOAP_SETTINGS, "--set=depth=3", "--set=width=4", "--set=batch_size=4", "--set=pages=2"
    assert_final_weights_match_release(resume_run("photo", *SOAP_ARGUMENTS, "--recipe=photo", *settings), 1e-4)


@only_5530c5d
def test_tuned_run_resumes_to_the_same_weights_and_keeps_its_initial_score():
    initial_row = open_run("tune").log[0]
    run = resume_run("tune", *SOAP_ARGUMENTS, "--weights=ended/fast.caffemodel", *SOAP_SETTINGS)
    assert initial_row.iteration == 0
    assert run.start == initial_row
    assert_final_weights_match_release(run, 1e-4)


@only_5530c5d
@pytest.mark.parametrize("budget", [[], ["--hours=0.005"]])
def test_run_with_a_time_budget_keeps_its_fitted_schedule(budget):
    stored = json.loads(Path("work/runs/hours/run.json").read_text())["recipe"]
    Path("hours.toml").write_text(Path("../paper.toml").read_text().replace("iterations_per_epoch = 2\n", ""))
    run = resume_run("hours", *TRAIN, "--recipe=hours.toml", "--engine=torch", "--iterations=1", *budget)
    assert run.hours == 0.005
    assert run.recipe.iterations_per_epoch == stored["epoch"]
    assert run.recipe.validate_every == stored["validate_every"]


@only_5530c5d
def test_finished_run_with_the_former_clipping_threshold_stays_done():
    contents = {path: path.read_bytes() for path in Path("work/runs/finished").rglob("*.*")}
    run_cli_successfully(*PAPER_ARGUMENTS, "--engine=torch", "--set=iterations_per_epoch=1", "--run=work/runs/finished")
    assert {path: path.read_bytes() for path in contents} == contents
    assert open_run("finished").get_result().status == "done"


@only_5530c5d
def test_former_record_opens_with_a_log_that_has_the_norm_columns():
    path = Path("work/runs/paper/log.csv")
    header, *lines = path.read_text().splitlines()
    path.write_text(f"{header},weight_norm,gradient_norm\n" + "".join(f"{line},5.5,30.5\n" for line in lines))
    run = resume_run("paper", *PAPER_ARGUMENTS, "--engine=torch", "--iterations=1")
    assert [(row.weight_norm, row.gradient_norm) for row in run.log[:3]] == [(5.5, 30.5)] * 3


@only_5530c5d
def test_best_checkpoint_is_kept_when_the_log_of_a_former_run_is_lost():
    best = open_run("paper").find_best()
    Path("work/runs/paper/log.csv").unlink()
    run_cli_successfully(*PAPER_ARGUMENTS, "--engine=torch", "--run=work/runs/paper")
    actual = open_run("paper").find_best()
    assert actual.iteration == best.iteration == 3
    assert actual.psnr == pytest.approx(best.psnr, abs=1e-3)


@only_5530c5d
@pytest.mark.parametrize(
    ("name", "former_digest"),
    [
        ("paper", "21c4ee1e890a59b08f386a252c22ce63daac40033e98c6c973ac61965b81eaf1"),
        ("photo", "d11ea7f163fa774a59e04cdea9962cc368996cf2fc5902c9cf1701b9b2bfc70c"),
    ],
)
def test_run_from_a_pretrained_model_resumes_after_the_model_is_retrained(name, former_digest):
    arguments = *SOAP_ARGUMENTS, *SOAP_SETTINGS, "--run=work/runs/retrained", "--iterations=1"
    run_cli_successfully(*arguments, f"--weights={name}")
    record_path = Path("work/runs/retrained/run.json")
    record_path.write_text(record_path.read_text().replace(hash_file(PRETRAINED[name]), former_digest))

    run_cli_successfully(*arguments, f"--weights={name}")
    run = open_run("retrained")
    assert (run.log[-1].iteration, run.initial_weights_digest) == (2, former_digest)
    shutil.copy(PRETRAINED[name], "copy.caffemodel")
    assert get_cli_error(CheckpointError, *arguments, "--weights=copy.caffemodel").parameter == "weights"
