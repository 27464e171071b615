import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hdcn
from hdcn.errors import ArgumentError, CheckpointError, OutputExistsError, RecipeError
from hdcn.experiments.ablation import compute_gradient_statistics
from hdcn.experiments.ablation_record import read_ablation
from hdcn.experiments.plots import plot_ablation_curves
from hdcn.experiments.verdicts import judge_training_claims
from hdcn.recipes.schema import list_differences
from hdcn.training.run_directory import RunDirectory
from helpers import TINY, TINY_FAST, TRAINING_IMAGES, get_cli_error, make_recipe_options, run_cli_successfully

RELEASED_RECORD = Path(__file__).with_name("ablation_5530c5d.json")


@pytest.fixture
def make_command(validation, tmp_path):
    def make(*options, recipe=TINY):
        paths = ["--validation", validation, "--sets", validation, "--out", tmp_path]
        return ["ablation", *make_recipe_options(recipe), "--engine=torch", *paths, *options]

    return make


def list_changed_fields(first, second):
    return list_differences(RunDirectory(first).recipe.as_dict(), RunDirectory(second).recipe.as_dict())


def test_paired_runs_differ_in_one_field(ablation):
    assert list_changed_fields(ablation / "gradual-1", ablation / "plain-1") == ["gradual"]
    assert list_changed_fields(ablation / "gradual-1", ablation / "l2-1") == ["loss"]
    assert list_changed_fields(ablation / "gradual-0", ablation / "gradual-1") == ["trial"]
    record = read_ablation(ablation)
    assert len({metrics["PSNR"] for metrics in record.metrics.values()}) == 6
    assert [verdict.outcome for verdict in judge_training_claims(record)] == ["inconclusive"] * 5


def test_record_opens_without_its_runs(ablation, tmp_path):
    shutil.copy(ablation / "ablation.json", tmp_path)
    record = read_ablation(tmp_path)
    assert record.curves["l2-1"][-1] == (12, RunDirectory(ablation / "l2-1").log[-1].psnr)
    assert record.data == RunDirectory(ablation / "gradual-0").data


def test_finished_runs_from_another_machine_are_scored_from_their_final_weights(
    ablation, make_command, shards, tmp_path
):
    expected = read_ablation(ablation).metrics
    for name in "gradual-0", "plain-0", "l2-0":
        (tmp_path / name / "snapshots").mkdir(parents=True)
        for file_name in "run.json", "log.csv", "snapshots/iter_12.caffemodel":
            shutil.copy(ablation / name / file_name, tmp_path / name / file_name)
    run_cli_successfully(*make_command("--data", shards.directory, "--seeds=1", "--engine=caffe"))
    assert read_ablation(tmp_path).metrics == {name: expected[name] for name in ("gradual-0", "plain-0", "l2-0")}


def test_curves_show_each_variant_mean_and_the_stage_ends(ablation):
    record = read_ablation(ablation)
    lines = plot_ablation_curves(record).axes[0].get_lines()
    assert lines[1].get_ydata()[-1] == pytest.approx(np.mean([record.curves[f"plain-{i}"][-1][1] for i in (0, 1)]))
    assert [line.get_xdata()[0] for line in lines[3:]] == TINY.stage_ends


def test_record_of_5530c5d_opens_with_the_curves_of_its_runs(ablation, tmp_path):
    shutil.copy(RELEASED_RECORD, tmp_path / "ablation.json")
    record = read_ablation(tmp_path)
    assert record.recipe.clip_gradients == 0.1
    assert record.list_values("l2", "PSNR") == [json.loads(RELEASED_RECORD.read_text())["runs"]["l2-0"]["PSNR"]]
    assert record.tests_claims
    assert not record.curves
    for name in record.metrics:
        shutil.copytree(ablation / name, tmp_path / name)
    assert read_ablation(tmp_path).curves["plain-0"] == read_ablation(ablation).curves["plain-0"]


@pytest.mark.parametrize("changes", [{"runs": {}}, {"curves": {}}, {"recipe": None}, {"format": 2}, {"variants": {}}])
def test_corrupt_record_is_rejected(ablation, tmp_path, changes):
    (tmp_path / "ablation.json").write_text(json.dumps(json.loads((ablation / "ablation.json").read_text()) | changes))
    with pytest.raises(CheckpointError):
        read_ablation(tmp_path)


def test_vary_prints_mean_and_standard_deviation_of_bench_scores(make_command, shards, validation, tmp_path):
    output = run_cli_successfully(*make_command("--data", shards.directory, "--vary=loss=l1")).out
    assert list_changed_fields(tmp_path / "baseline-1", tmp_path / "loss=l1-1") == ["loss"]
    psnrs = [hdcn.bench(tmp_path / f"loss=l1-{i}", sets=validation, scales=2).rows[1].psnr for i in (0, 1)]
    line = next(line for line in output.splitlines() if line.startswith("loss=l1"))
    assert f"{np.mean(psnrs):.3f} ± {np.std(psnrs, ddof=1):.3f}" in line
    assert not read_ablation(tmp_path).tests_claims


def test_variant_of_a_data_field_trains_on_its_own_shards(make_command, tmp_path):
    run_cli_successfully(*make_command("--images", TRAINING_IMAGES, "--seeds=1", "--vary=part1_delta_o=1,width=4"))
    baseline = RunDirectory(tmp_path / "baseline-0")
    variant = RunDirectory(tmp_path / "part1_delta_o=1.0,width=4-0")
    assert variant.recipe.width == 4
    assert variant.data["source"] == baseline.data["source"]
    assert variant.data["patches"][0] > baseline.data["patches"][0]


def test_variant_of_a_data_field_needs_the_images_of_given_shards(make_command, shards):
    error = get_cli_error(ArgumentError, *make_command("--data", shards.directory, "--vary=stride=12"))
    assert error.value == shards.directory


def test_recipe_without_stages_can_vary(make_command, tmp_path):
    run_cli_successfully(*make_command("--images", TRAINING_IMAGES, "--seeds=1", "--vary=hold=0.9", recipe=TINY_FAST))
    assert list(read_ablation(tmp_path).curves) == ["baseline-0", "hold=0.9-0"]


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        (["--set=loss=l2"], "loss"),
        (["--vary=los=l1"], "los"),
        (["--vary=depth=1"], "depth"),
        (["--vary=trial=3"], "trial"),
        (["--vary=loss=charbonnier"], "vary"),
        (["--vary=xi=0.01", "--vary=xi=1e-2"], "vary"),
    ],
)
def test_invalid_variant_is_rejected_before_training(make_command, tmp_path, options, parameter):
    assert get_cli_error(RecipeError, *make_command(*options)).parameter == parameter
    assert not list(tmp_path.iterdir())


def test_ablation_trains_on_given_images_and_replaces_only_its_outputs(make_command, tmp_path):
    command = make_command("--images", TRAINING_IMAGES, "--seeds=1", "--set=trial=5")
    for _ in range(2):
        run_cli_successfully(*command)
    assert RunDirectory(tmp_path / "l2-0").data["pictures"] == len(list(TRAINING_IMAGES.iterdir()))
    assert RunDirectory(tmp_path / "l2-0").recipe.trial == 5
    (tmp_path / "crops.png").write_text("mine")
    assert get_cli_error(OutputExistsError, *command).value == tmp_path / "crops.png"


def test_only_the_root_mean_square_gradient_falls_for_a_widened_edge():
    sharp = compute_gradient_statistics(np.array([[0, 0, 0, 90, 90]] * 2, np.uint8))
    blurred = compute_gradient_statistics(np.array([[0, 0, 30, 60, 90]] * 2, np.uint8))
    assert blurred / sharp == pytest.approx([1, 3**-0.5])
