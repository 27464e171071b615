"""Installation, without the network. .ci/run tests fetching Python from conda-forge."""

import runpy
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

from helpers import ROOT

INSTALLER = runpy.run_path(str(ROOT / "tools" / "install.py"))
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
TRAINING_SOURCES = [ROOT / "tools" / "hdcn", ROOT / "matlab_compat", ROOT / "hdcn.py"]
TRAINING_SOURCES += [ROOT / "benchmarks" / "gpu.py", ROOT / "benchmarks" / "plain_network.py"]


def make_stale_venv(directory):
    (directory / "lib" / "python3.11").mkdir(parents=True)
    (directory / "bin").mkdir()
    (directory / "bin" / "python").write_text("#!/bin/sh\necho 3.11\n")
    (directory / "bin" / "python").chmod(0o755)
    (directory / "notes.txt").write_text("user data")
    return directory


def find_python_312_errors(*paths):
    """Ruff reports newer syntax, and names that only the deferred annotations of 3.14 would resolve."""
    options = ["--isolated", "--no-cache", "--quiet", "--target-version=py312", "--select=F821,TC004"]
    result = subprocess.run([sys.executable, "-m", "ruff", "check", *options, *paths], capture_output=True, text=True)
    assert not result.stderr
    return result.stdout


def test_stale_venv_of_user_is_renamed_and_replacement_is_reused(tmp_path):
    venv_directory = make_stale_venv(tmp_path / ".venv")
    (tmp_path / ".venv.old1").write_text("earlier backup")
    python = INSTALLER["create_venv"](venv_directory)
    assert subprocess.check_output([python, "--version"], text=True).startswith(f"Python {PYTHON_VERSION}.")
    assert (tmp_path / ".venv.old1").read_text() == "earlier backup"
    assert (tmp_path / ".venv.old2" / "notes.txt").read_text() == "user data"

    (venv_directory / "added.txt").touch()
    INSTALLER["create_venv"](venv_directory)
    assert (venv_directory / "added.txt").exists()


def test_stale_venv_of_installer_is_deleted(tmp_path):
    venv_directory = make_stale_venv(tmp_path / ".venv")
    (venv_directory / INSTALLER["OWNERSHIP_MARKER"]).touch()
    INSTALLER["remove_stale_venv"](venv_directory)
    assert not list(tmp_path.iterdir())


def test_target_of_symlinked_stale_venv_is_kept(tmp_path):
    target = make_stale_venv(tmp_path / "other")
    (target / INSTALLER["OWNERSHIP_MARKER"]).touch()
    (tmp_path / ".venv").symlink_to(target)
    INSTALLER["remove_stale_venv"](tmp_path / ".venv")
    assert not (tmp_path / ".venv").exists()
    assert (target / "notes.txt").exists()


@pytest.mark.parametrize(
    ("version", "interpreter", "reinstalls"),
    [(PYTHON_VERSION, sys.executable, False), ("3.11", sys.executable, True), (PYTHON_VERSION, "deleted", True)],
    ids=["current", "other version", "deleted interpreter"],
)
def test_make_reinstalls_stale_venv_despite_new_stamp_file(tmp_path, version, interpreter, reinstalls):
    for name in "Makefile", "pyproject.toml", ".python-version":
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".venv" / "lib" / f"python{version}").mkdir(parents=True)
    (tmp_path / ".venv" / "bin").mkdir()
    (tmp_path / ".venv" / "bin" / "python").symlink_to(interpreter)
    (tmp_path / ".venv" / ".hdcn").touch()
    commands = subprocess.check_output(["make", "--dry-run", "demo"], cwd=tmp_path, text=True)
    assert ("tools/install.py" in commands) == reinstalls


def test_installer_and_package_require_same_python_and_rattler():
    assert PROJECT["requires-python"] == f">={PYTHON_VERSION}"
    assert INSTALLER["RATTLER_REQUIREMENT"] in [dependency.partition(";")[0] for dependency in PROJECT["dependencies"]]


def test_training_code_is_valid_on_python_312():
    assert find_python_312_errors(*TRAINING_SOURCES) == ""


@pytest.mark.parametrize(
    "source",
    [
        "try: pass\nexcept OSError, ValueError: pass",
        "type Pair[T = int] = tuple[T, T]",
        "class Node:\n    def copy(self) -> Node: ...",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import torch\ndef forward(x: torch.Tensor): ...",
    ],
    ids=["except without parentheses", "type default", "forward reference", "annotation imported for type checking"],
)
def test_python_312_check_detects_newer_code(tmp_path, source):
    (tmp_path / "module.py").write_text(source)
    assert find_python_312_errors(tmp_path / "module.py")


def test_wheel_contains_every_file_of_the_packages(tmp_path):
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path)
    expected = set()
    for package in "tools/hdcn", "matlab_compat":
        copy = shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        expected |= {path.relative_to(copy.parent).as_posix() for path in copy.rglob("*") if path.is_file()}
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", "wheel", *options, "."], cwd=tmp_path, check=True)
    (wheel_path,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel_path) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
