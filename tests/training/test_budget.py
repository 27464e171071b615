"""Time budgets and validation intervals."""

import json
import signal
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdcn.errors import ArgumentError, CheckpointError
from hdcn.recipes.loader import FAST, PAPER
from hdcn.recipes.schedule import OnlineSchedule, StagedSchedule, get_stage_end, list_decay_milestones
from hdcn.training.checkpoints import CheckpointStore
from hdcn.training.run_directory import RunDirectory
from helpers import TINY, TINY_FAST, get_cli_error, make_train_arguments, run_cli, run_cli_successfully


def fit_paper_recipe(seconds, validation_seconds, iteration_seconds):
    fields = StagedSchedule(PAPER).fit_to_time_budget(seconds, validation_seconds, lambda: iteration_seconds)
    return replace(PAPER, **fields)


def remove_settings(args, *fields):
    return [arg for arg in args if not str(arg).startswith(tuple(f"--set={field}=" for field in fields))]


@given(st.floats(0.5, 100), st.floats(0.1, 60), st.floats(1.5, 4))
def test_staged_schedule_is_fitted_to_the_time_budget(hours, validation_seconds, iteration_seconds):
    recipe = fit_paper_recipe(hours * 3600, validation_seconds, iteration_seconds)
    last_iteration = get_stage_end(recipe, 3)
    validation_count = len({*range(recipe.validate_every, last_iteration, recipe.validate_every), *recipe.stage_ends})
    total_seconds = last_iteration * iteration_seconds + validation_count * validation_seconds
    assert total_seconds == pytest.approx(hours * 3600, abs=18 * iteration_seconds)
    assert list_decay_milestones(recipe) == [10 * recipe.iterations_per_epoch, 20 * recipe.iterations_per_epoch]
    assert recipe.validate_every % recipe.iterations_per_epoch == 0
    assert replace(recipe, iterations_per_epoch=PAPER.iterations_per_epoch) == PAPER


def test_long_budget_gives_the_papers_schedule():
    assert fit_paper_recipe(8 * 3600, 1, 0.003) == PAPER


def test_budget_below_the_shortest_schedule_is_rejected_with_that_duration():
    with pytest.raises(ArgumentError, match=r"0\.1 hours") as raised:
        fit_paper_recipe(60, 2, 10)
    assert (raised.value.parameter, raised.value.value) == ("hours", 1 / 60)


def test_budget_that_would_overflow_is_rejected():
    error = get_cli_error(ArgumentError, "train", "--hours=1e308")
    assert (error.parameter, error.value) == ("hours", 1e308)


def test_slow_validation_leaves_most_of_a_short_budget_to_training():
    assert OnlineSchedule(FAST).fit_to_time_budget(600, 30, lambda: 1) == {"budget_minutes": 8.5, "validations": 3}


def test_fitted_run_reports_its_fraction_and_resumes_with_the_same_schedule(engine, shards, validation, tmp_path):
    args = make_train_arguments(TINY, engine, shards, validation, tmp_path)
    args = remove_settings(args, "iterations_per_epoch", "validate_every")
    assert "% of the paper's training" in run_cli_successfully(*args, "--hours=0.01", "--iterations=1").err
    iterations_per_epoch = RunDirectory(tmp_path).recipe.iterations_per_epoch
    for budget in ["--hours=0.01"], []:
        run_cli_successfully(*args, *budget, "--iterations=1")
    run = RunDirectory(tmp_path)
    assert [session["from_iteration"] for session in run.sessions] == [0, 1, 2]
    assert (run.recipe.iterations_per_epoch, run.hours) == (iterations_per_epoch, 0.01)

    error = get_cli_error(CheckpointError, *args, "--hours=2")
    assert (error.parameter, error.value) == ("hours", 2)
    error = get_cli_error(ArgumentError, *args, "--hours=0.01", "--set=iterations_per_epoch=3")
    assert (error.parameter, error.value) == ("iterations_per_epoch", 3)


def test_online_recipe_spends_its_time_budget(validation, tmp_path):
    args = remove_settings(make_train_arguments(TINY_FAST, "torch", None, validation, tmp_path), "budget_megapixels")
    for _ in range(2):
        run_cli_successfully(*args, "--hours=0.0003")
    run = RunDirectory(tmp_path)
    assert run.get_result().status == "done"
    assert len(run.sessions) == 1
    assert 0.009 <= run.recipe.budget_minutes <= 0.018
    assert run.log[-1].seconds >= run.recipe.budget_minutes * 60


@pytest.mark.parametrize("recipe", [TINY, TINY_FAST])
def test_validation_interval_follows_the_length_and_may_change_on_resume(shards, validation, tmp_path, recipe):
    args = make_train_arguments(recipe, "torch", shards, validation, tmp_path)
    run_cli_successfully(*args, "--iterations=1")
    err = run_cli_successfully(*remove_settings(args, "validate_every"), "--set=stuck_after=77").err
    run = RunDirectory(tmp_path)
    assert [row.iteration for row in run.log if row.psnr] == [1, *range(2, run.log[-1].iteration + 1, 2)]
    assert f"{run.checkpoints.get_weights_path(run.find_best().iteration)}: " in err
    assert json.loads((tmp_path / "run.json").read_text())["recipe"]["stuck_after"] == 77


@pytest.mark.parametrize("gpus", [[], ["NVIDIA H200"]])
def test_paper_recipe_suggests_a_time_budget_only_on_a_cpu(tmp_path, monkeypatch, gpus):
    monkeypatch.setattr("hdcn.training.runner.list_nvidia_gpus", lambda: gpus)
    first_line = run_cli("train", "--data", tmp_path, "--run", tmp_path / "run").err.splitlines()[0]
    assert ("--hours" in first_line) == (not gpus)


def test_run_interrupted_in_its_first_checkpoint_keeps_its_fit_and_initial_score(
    shards, validation, small_model, tmp_path, monkeypatch
):
    def save_without_weights(store, checkpoint, provenance):
        original_save(store, checkpoint, provenance)
        if checkpoint.iteration:
            store.get_weights_path(checkpoint.iteration).unlink()
            raise KeyboardInterrupt

    args = remove_settings(make_train_arguments(TINY, "torch", shards, validation, tmp_path), "iterations_per_epoch")
    args += ["--hours=0.01", "--weights", small_model, "--iterations=1"]
    original_save = CheckpointStore.save
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointStore, "save", save_without_weights)
        assert run_cli(*args).status == 128 + signal.SIGINT
    assert "timing" not in run_cli_successfully(*args).err
    assert [row.iteration for row in RunDirectory(tmp_path).log] == [0, 1]
