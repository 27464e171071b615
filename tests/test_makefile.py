"""Every setting against every target, with a stub of `hdcn` that records its arguments."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from hdcn.cli import build_parser
from helpers import ROOT

PATH = 'it\'s my $HOME $(error expanded) $$ #1 `false` \\ "directory"; ok'
# Setting: (value, {command: attribute of the parsed arguments}), where "" stands for all other commands.
SETTINGS = {
    "RECIPE": ("fast", {"": "recipe"}),
    "SET": ("name=it's$x$(y)", {"": "set"}),
    "ENGINE": ("torch", {"": "engine"}),
    "PRECISION": ("auto", {"": "precision"}),
    "IMAGES": (PATH, {"": "images"}),
    "DATA": (PATH, {"": "data", "data": "out", "clean": "directories"}),
    "RUN": (PATH, {"": "run", "bench": "weights"}),
    "START": (PATH, {"": "weights"}),
    "VALIDATION": (PATH, {"": "validation"}),
    "HOURS": ("0.5", {"": "hours"}),
    "ITERATIONS": ("7", {"": "iterations"}),
    "MINUTES": ("0.5", {"": "minutes"}),
    "WEIGHTS": (PATH, {"": "weights"}),
    "PROTOCOL": ("everyday", {"": "protocol"}),
    "SETS": (PATH, {"": "sets"}),
    "SCALES": ("3", {"": "scales"}),
    "LR_DIRECTORY": (PATH, {"": "lr_directory"}),
    "CHANNELS": ("rgb", {"": "channels"}),
    "PUBLISHED": ("VDSR", {"": "published"}),
    "ENSEMBLE": ("True", {"": "ensemble"}),
    "SEEDS": ("7", {"": "seeds"}),
    "OVERWRITE": ("True", {"": "overwrite"}),
    "FORCE": ("True", {"": "force"}),
    "HUORS": ("8", {}),
}
BENCH_SETTINGS = (
    "RECIPE SET ENGINE PRECISION RUN WEIGHTS PROTOCOL SETS SCALES OVERWRITE LR_DIRECTORY CHANNELS PUBLISHED ENSEMBLE"
)
ACCEPTED_SETTINGS = {
    "data": "RECIPE SET IMAGES DATA VALIDATION OVERWRITE",
    "train": "RECIPE SET ENGINE PRECISION IMAGES DATA RUN START VALIDATION HOURS ITERATIONS MINUTES",
    "bench": BENCH_SETTINGS,
    "report": f"{BENCH_SETTINGS} DATA",
    "ablation": "RECIPE SET ENGINE PRECISION IMAGES DATA VALIDATION SEEDS SETS OVERWRITE",
    "demo": "ENGINE OVERWRITE",
    "prototxt": "RECIPE SET DATA VALIDATION START OVERWRITE",
    "clean": "DATA FORCE",
    "doctor": "",
}
CALLS = {command: [command] for command in ACCEPTED_SETTINGS} | {
    "all": ["data", "train", "bench"],
    "train-stage1": ["train"],
    "stage3": ["train"] * 3,
    **{target: [] for target in ("help", "test", "lint", "faults", "speed", "docker")},
}


def flatten_values(value):
    return [item for element in value for item in flatten_values(element)] if isinstance(value, list) else [value]


@pytest.fixture
def run_make(tmp_path, monkeypatch):
    """Runs a copy of the Makefile, and returns its stderr and the parsed arguments of each `hdcn` call."""
    (tmp_path / "Makefile").write_bytes((ROOT / "Makefile").read_bytes())
    (tmp_path / PATH).mkdir()  # --sets splits a value at spaces unless it is a directory
    monkeypatch.chdir(tmp_path)
    (tmp_path / "record.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")

    def run_makefile(*arguments, **environment):
        command = ["make", "--silent", f"HDCN={sys.executable} -S record.py", *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        assert bool(result.returncode) == bool(result.stderr)
        calls = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("[")]
        return result.stderr, [build_parser().parse_args(call) for call in calls]

    return run_makefile


@pytest.mark.parametrize("target", CALLS)
def test_setting_reaches_each_command_verbatim_or_is_rejected(run_make, target):
    for name, (value, options) in SETTINGS.items():
        errors, calls = run_make(target, f"{name}={value}")
        if not any(name in ACCEPTED_SETTINGS[command].split() for command in CALLS[target]):
            assert f"takes no {name}" in errors
            assert not calls
            continue
        assert [call.command for call in calls] == CALLS[target], errors
        for call in calls:
            if (target, call.command, name) == ("all", "bench", "PRECISION"):
                assert call.precision == "fp32"
            elif name in ACCEPTED_SETTINGS[call.command].split():
                actual = getattr(call, options.get(call.command, options[""]))
                assert [str(each).removesuffix("/") for each in flatten_values(actual)] == [value]


def test_precision_from_environment_applies_to_training_only(run_make):
    _, (_, train, bench, _) = run_make("data", "train", "bench", "doctor", ENGINE="torch", PRECISION="auto")
    assert (train.engine, train.precision, bench.engine, bench.precision) == ("torch", "auto", "torch", "fp32")


def test_gpu_check_accepts_set_and_rejects_training_settings(run_make):
    assert not run_make("--dry-run", "gpu-check", "SET=batch_size=8")[0]
    assert "no HOURS" in run_make("gpu-check", "HOURS=1")[0]


def test_paths_from_environment_are_not_expanded(run_make):
    _, (bench,) = run_make("bench", RUN=PATH, HDCN_WORK=PATH)
    assert bench.weights == [f"{PATH}/"]
    assert str(bench.csv) == f"{PATH}/bench.csv"


def test_environment_variable_on_command_line_is_not_expanded(run_make):
    _, (bench,) = run_make("bench", f"HDCN_WORK={PATH}")
    assert str(bench.csv) == f"{PATH}/bench.csv"


def test_ablation_defaults_to_its_own_recipe(run_make):
    _, (data, ablation, bench) = run_make("data", "ablation", "bench")
    assert [data.recipe, ablation.recipe, bench.recipe] == ["paper", "ablation", "paper"]


@pytest.mark.parametrize("recipe", ["paper", "demo", "fast", "fast-gpu", "photo", "photo-gpu", "tune"])
def test_torch_is_installed_only_for_recipes_that_need_it(tmp_path, recipe):
    for name in "Makefile", "pyproject.toml", ".python-version":
        shutil.copy(ROOT / name, tmp_path)
    commands = subprocess.check_output(["make", "--dry-run", "train", f"RECIPE={recipe}"], cwd=tmp_path, text=True)
    assert (".[torch]" in commands) == (recipe not in ("paper", "demo"))


def test_run_named_like_pretrained_weights_is_passed_as_directory(run_make):
    _, (bench,) = run_make("bench", "RUN=paper", "WEIGHTS=theirs", "OMP_NUM_THREADS=1")
    assert bench.weights == ["paper/", "theirs"]


def test_clean_keeps_user_files_in_build_directory(run_make, tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "notes.txt").touch()
    run_make("clean")
    assert (tmp_path / "build" / "notes.txt").exists()
