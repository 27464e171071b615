"""The recipe schema, the built-in TOML files, the loader and `hdcn recipe`."""

import re
import tomllib
from dataclasses import fields, replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdcn.errors import RecipeError
from hdcn.migrations import RENAMED_RECIPE_FIELDS
from hdcn.models.architecture import HDCN, PHOTO
from hdcn.recipes import loader
from hdcn.recipes.loader import BUILT_IN, PAPER, from_dict, get_default_run_directory, load_recipe
from hdcn.recipes.reference import format_recipe, generate_field_reference
from hdcn.recipes.schedule import get_learning_rate, get_stage, get_stage_end
from helpers import get_cli_error, run_cli_successfully

RECIPE_DIRECTORY = Path(loader.__file__).parent


def test_paper_recipe_has_the_values_that_the_paper_states():
    expected = {
        "depth": 25,
        "width": 64,
        "batch_size": 64,
        "patch_size": 51,
        "xi": 1e-3,
        "momentum": 0.9,
        "weight_decay": 1e-4,
        "iterations_per_epoch": 7812,
        "drop_delta_r": 0.5,
    }
    assert {name: getattr(PAPER, name) for name in expected} == expected


def test_paper_recipe_clips_gradients_at_0_4():
    assert PAPER.clip_gradients == 0.4


def test_paper_schedule_has_three_stages_and_two_decays():
    assert [get_stage_end(PAPER, stage) for stage in (0, 1, 2, 3)] == [0, 39_060, 156_240, 273_420]
    assert [get_stage(PAPER, iteration) for iteration in (0, 39_059, 39_060, 156_240, 273_419)] == [1, 1, 2, 3, 3]
    learning_rates = [get_learning_rate(PAPER, iteration) for iteration in (0, 78_119, 78_120, 156_240, 273_419)]
    assert learning_rates == pytest.approx([0.1, 0.1, 0.01, 0.001, 0.001])


def test_every_value_in_paper_toml_cites_a_section_or_is_marked_as_an_assumption():
    text = (RECIPE_DIRECTORY / "paper.toml").read_text()
    annotated = re.findall(r"^(\w+) = \S+ +# (?:Sec\. \d|assumption)", text, re.MULTILINE)
    assert set(annotated) == {spec.name for spec in fields(PAPER)} - {"name"}


def test_every_toml_file_is_a_built_in_recipe_of_that_name():
    assert {path.stem for path in RECIPE_DIRECTORY.glob("*.toml")} == {recipe.name for recipe in BUILT_IN.values()}
    help_text = re.sub(r"-\s+", "-", run_cli_successfully("recipe", "--help").out)
    assert set(BUILT_IN) <= set(re.findall(r"[\w-]+", help_text))


@pytest.mark.parametrize(
    ("name", "architecture"),
    [("paper", HDCN), ("fast", HDCN), ("fast-gpu", HDCN), ("photo", PHOTO), ("photo-gpu", PHOTO)],
)
def test_built_in_recipe_trains_the_pretrained_architecture(name, architecture):
    assert BUILT_IN[name].architecture == architecture


@pytest.mark.parametrize("name", BUILT_IN)
def test_recipe_round_trips_through_its_dict(name):
    assert from_dict(BUILT_IN[name].as_dict()).as_dict() == BUILT_IN[name].as_dict()


@pytest.mark.parametrize("name", BUILT_IN)
def test_recipe_command_prints_toml_that_loads_as_the_same_recipe(name, tmp_path):
    path = tmp_path / "printed.toml"
    path.write_text(run_cli_successfully("recipe", name, "--set=xi=1e-7").out)
    expected = replace(BUILT_IN[name], xi=1e-7).as_dict()
    assert tomllib.loads(path.read_text()) == expected
    assert load_recipe(str(path)).as_dict() == expected


@given(st.floats(1e-9, 1e30), st.integers(0, 2**31 - 1), st.booleans())
def test_formatted_values_parse_back_exactly(clip_gradients, seed, gradual):
    recipe = replace(PAPER, clip_gradients=clip_gradients, seed=seed, gradual=gradual)
    assert from_dict(tomllib.loads(format_recipe(recipe))) == recipe


def test_field_reference_has_a_row_for_each_field_of_each_recipe_type():
    sections = generate_field_reference().split("## ")[1:]
    for section, base in zip(sections, ("paper", "fast", "photo", "tune"), strict=True):
        assert re.findall(r"^\| `(\w+)`", section, re.MULTILINE) == [spec.name for spec in fields(BUILT_IN[base])]
    assert re.search(r"^\| `batch_size` \|.*\| 64 \| 4 \| 8 \|$", sections[0], re.MULTILINE)


def test_settings_override_a_file_which_overrides_its_base(tmp_path):
    (tmp_path / "mine.toml").write_bytes('\ufeffbase = "demo"\r\nlearning_rate = 1\r\nbatch_size = 9\r\n'.encode())
    recipe = load_recipe(str(tmp_path / "mine.toml"), ["batch_size=12", "loss=l1", "gradual=false"])
    assert recipe == replace(BUILT_IN["demo"], name="mine", learning_rate=1.0, batch_size=12, loss="l1", gradual=False)


@pytest.mark.parametrize(
    ("source", "setting", "parameter", "value"),
    [
        ("paper", "batch_size=many", "batch_size", "many"),
        ("paper", "batch_size=true", "batch_size", True),
        ("paper", "clip_gradients=0", "clip_gradients", 0),
        ("paper", "learning_rate=nan", "learning_rate", pytest.approx(float("nan"), nan_ok=True)),
        ("paper", "learning_rate=1e-5", "min_learning_rate", 0.001),
        ("paper", "loss=l3", "loss", "l3"),
        ("paper", "loss=patch_rms", "loss", "patch_rms"),
        ("fast", "loss=patch_rms", "loss", "patch_rms"),
        ("paper", "stage1_end=30", "stage1_end", 30),
        ("paper", "stage2_end=35", "stage2_end", 35),
        ("paper", "name=../x", "name", "../x"),
        ("paper", "batch_size", "set", "batch_size"),
        ("photo", "patch_size=91", "patch_size", 91),
        ("fast", "clip_gradients=0.1", "clip_gradients", 0.1),
        ("papr", "batch_size=4", "recipe", Path("papr")),
    ],
)
def test_invalid_setting_is_rejected_by_name(source, setting, parameter, value):
    error = get_cli_error(RecipeError, "recipe", source, "--set", setting)
    assert error.parameter == parameter
    assert error.value == value


def test_photo_recipe_accepts_the_patch_rms_loss():
    assert load_recipe("photo", ["loss=patch_rms"]).loss == "patch_rms"


@pytest.mark.parametrize(("name", "suggestion"), [("momentun", "momentum"), *RENAMED_RECIPE_FIELDS.items()])
def test_unknown_field_error_suggests_the_nearest_name_and_the_reference(name, suggestion):
    base = "paper" if hasattr(PAPER, suggestion) else "fast"
    error = get_cli_error(RecipeError, "recipe", base, f"--set={name}=1")
    assert error.parameter == name
    assert f" {suggestion}?" in str(error)
    assert f"hdcn recipe {base}" in str(error)


def test_empty_file_is_rejected(tmp_path):
    (tmp_path / "mine.toml").touch()
    assert get_cli_error(RecipeError, "recipe", tmp_path / "mine.toml").value == tmp_path / "mine.toml"


@pytest.mark.parametrize(("stem", "name"), [("l2", "l2"), ("my run", "my-run"), ("paper", "my-paper"), ("2", "my-2")])
def test_file_without_a_name_gets_its_own_run_directory(tmp_path, stem, name):
    (tmp_path / f"{stem}.toml").write_text('loss = "l2"')
    assert get_default_run_directory(load_recipe(str(tmp_path / f"{stem}.toml"))).name == name


@pytest.mark.parametrize("text", [".5", "0.5", "5e-1"])
def test_setting_accepts_each_spelling_of_a_float(text):
    assert load_recipe("paper", [f"clip_gradients={text}"]).clip_gradients == 0.5
