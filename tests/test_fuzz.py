import json
import os
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT, TINY, TINY_FAST, make_train_arguments, run_cli_successfully

CASE_COUNT = 1000


@pytest.fixture(scope="module")
def valid_files(shards, validation, tmp_path_factory):
    directory = tmp_path_factory.mktemp("valid_files")
    shutil.copytree(shards.directory, directory / "data")
    for recipe in TINY, TINY_FAST:
        run_cli_successfully(
            *make_train_arguments(recipe, "torch", shards, validation, directory / recipe.name), "--iterations=1"
        )
    (directory / "recipe.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in TINY.as_dict().items()))
    return directory


def run_fuzzer(valid_files, directory, name):
    shutil.copytree(valid_files, directory, dirs_exist_ok=True)
    command = [sys.executable, ROOT / "tests" / "fuzz.py", directory / name, str(CASE_COUNT)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert result.returncode == 0, result.stderr[-1500:]
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    "name",
    [
        "paper/snapshots/iter_1.caffemodel",
        "paper/snapshots/iter_1.solverstate",
        "fast/snapshots/iter_1.npz",
        "paper/run.json",
        "data/manifest.json",
        "recipe.toml",
    ],
)
def test_corrupt_file_is_accepted_or_raises_hdcn_error(valid_files, tmp_path, name):
    outcomes = run_fuzzer(valid_files, tmp_path, name)
    assert sum(outcomes.values()) == CASE_COUNT
    assert outcomes["rejected"] > CASE_COUNT / 4


def test_corrupt_log_never_prevents_opening_a_run(valid_files, tmp_path):
    assert run_fuzzer(valid_files, tmp_path, "paper/log.csv") == {"accepted": CASE_COUNT}
