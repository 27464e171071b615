"""Which weights `bench` and `report` score when a recipe, settings or a run name them."""

import shutil

import pytest

from hdcn.errors import CheckpointError, RecipeError
from hdcn.models.loading import PRETRAINED
from hdcn.recipes.loader import get_default_run_directory
from helpers import TINY, get_cli_error, make_recipe_options, run_cli_successfully


@pytest.fixture
def dataset_options(validation, tmp_path, monkeypatch):
    monkeypatch.setenv("HDCN_WORK", str(tmp_path))
    return ["--sets", validation, "--scales=2"]


def test_bench_settings_need_a_run(dataset_options, small_model):
    bench = ["bench", *dataset_options, "--set=depth=4"]
    assert get_cli_error(CheckpointError, *bench).value == get_default_run_directory(TINY)
    assert get_cli_error(CheckpointError, *bench, "--weights", small_model).value == small_model


def test_bench_scores_the_run_that_the_settings_trained(ablation, dataset_options, small_model, tmp_path):
    bench = ["bench", *dataset_options]
    run = shutil.copytree(ablation / "gradual-0", get_default_run_directory(TINY))
    assert f"weights {run}" in run_cli_successfully(*bench, *make_recipe_options(TINY)).out
    recipe_path = tmp_path / "mine.toml"
    recipe_path.write_text('name = "paper"\ndepth = 5')
    for options in (
        ["--set=depth=5", "--weights", run],
        ["--recipe", recipe_path],
        ["--recipe", recipe_path, "--weights", run],
    ):
        assert get_cli_error(CheckpointError, *bench, *options).value == run
    assert get_cli_error(RecipeError, *bench, "--recipe=papre", "--weights", run).parameter == "recipe"
    assert f"weights {small_model}" in run_cli_successfully(*bench, "--recipe=paper", "--weights", small_model).out
    assert "weights photo" in run_cli_successfully(*bench, "--recipe=photo").out


def test_report_is_of_the_paper_model_until_the_paper_recipe_has_a_run(ablation, dataset_options, tmp_path):
    run_cli_successfully("report", "--recipe=paper", *dataset_options)
    assert "weights paper" in (tmp_path / "report.html").read_text()
    run = shutil.copytree(ablation / "gradual-0", get_default_run_directory(TINY))
    run_cli_successfully("report", "--recipe=paper", *dataset_options)
    assert f"weights {run}" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", PRETRAINED)
def test_run_may_have_the_name_of_a_pretrained_model(ablation, dataset_options, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ablation / "gradual-0", name)
    run_cli_successfully("report", "--run", name, *dataset_options)
    assert f"weights {name}/snapshots" in (tmp_path / "report.html").read_text()
    assert f"weights {name}/snapshots" in run_cli_successfully("bench", f"--weights={name}/", *dataset_options).out
    assert "weights hdcn" in run_cli_successfully("bench", *dataset_options).out
