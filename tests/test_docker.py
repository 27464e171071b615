"""What is built, and what the entry point runs. tools/docker/try_without_docker.sh builds and runs the image itself."""

import os
import re
import runpy
import subprocess
import tomllib

import pytest

from hdcn.cli import COMMANDS
from helpers import ROOT

ENTRY = runpy.run_path(str(ROOT / "tools" / "docker" / "entry.py"))

NVIDIA_SMI = """#!/bin/sh
case $1 in
*name) echo '{}' ;;
*driver_version) echo '{}' ;;
*compute_cap) echo '{}' | grep . || {{ echo 'Field "compute_cap" is not a valid field to query.'; exit 2; }} ;;
esac
"""


@pytest.fixture
def make_docker(tmp_path):
    def run_make_docker(gpu, *settings):
        (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI.format(*gpu) if gpu else "#!/bin/sh\nexit 9\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "DOCKER": "echo"}
        return subprocess.run(["make", "docker", *settings], cwd=ROOT, env=environment, text=True, capture_output=True)

    return run_make_docker


def parse_build_arguments(result):
    assert result.returncode == 0, result.stderr
    return dict(re.findall(r"--build-arg (\w+)=(\S+)", result.stdout))


@pytest.mark.parametrize(
    ("gpu", "variant", "wheel"),
    [
        (None, "cpu", None),
        (("GeForce GTX 970", "470.82.01", ""), "caffe", None),
        (("Quadro RTX 3000", "470.82.01", ""), "caffe", None),
        (("Tesla T4", "550.54.15", "7.5"), "caffe", None),
        (("NVIDIA H100", "580.65.06", "9.0"), "torch", None),
        (("NVIDIA A100", "535.104.05", "8.0"), "torch", "torch==2.14.1+cu126"),
        (("NVIDIA GeForce RTX 5090", "570.86.16", "12.0"), "torch", "torch==2.11.0+cu128"),
    ],
)
def test_variant_matches_gpu_and_torch_wheel_matches_driver(make_docker, gpu, variant, wheel):
    arguments = parse_build_arguments(make_docker(gpu, "PIP_EXTRA_INDEX_URL=index"))
    assert arguments["VARIANT"] == variant
    assert arguments.get("TORCH") == wheel
    assert ("set PIP_EXTRA_INDEX_URL" in make_docker(gpu).stderr) == bool(wheel)


@pytest.mark.parametrize("name", ["A100-SXM4-40GB", "NVIDIA RTX A6000", "NVIDIA GeForce RTX 3090"])
def test_ampere_gpu_with_driver_below_525_is_rejected(make_docker, name):
    result = make_docker((name, "470.82.01", ""))
    assert result.returncode
    assert "525" in result.stderr


def test_every_build_argument_is_forwarded(make_docker):
    expected = {name: name.lower() for name in re.findall(r"^ARG (\w+)", (ROOT / "Dockerfile").read_text(), re.M)}
    assert parse_build_arguments(make_docker(None, *map("=".join, expected.items()))) == expected


def test_image_pins_every_dependency():
    def parse_names(lines):
        return {re.match(r"[\w-]+", line)[0] for line in lines if not line.startswith("#")}

    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert parse_names((ROOT / "tools" / "docker" / "requirements.txt").read_text().splitlines()) == parse_names(
        dependencies
    )


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        ("train-stage1 stage2 MINUTES=30", "make HDCN=hdcn train-stage1 stage2 MINUTES=30"),
        ("RECIPE=demo", "make HDCN=hdcn RECIPE=demo all"),
        ("make bench", "make HDCN=hdcn bench"),
        ("upscale a=b.jpg", "hdcn upscale a=b.jpg"),
        ("hdcn bench", "hdcn bench"),
        ("train --stage 1", "hdcn train --engine=torch --stage 1"),
    ],
)
def test_entry_point_dispatches_to_make_or_hdcn(monkeypatch, arguments, command):
    monkeypatch.setenv("ENGINE", "torch")
    monkeypatch.delenv("PRECISION", raising=False)
    assert ENTRY["build_command"](arguments.split()) == command.split()


def test_every_command_that_entry_point_sends_to_make_has_a_target():
    subprocess.run(
        ["make", "--dry-run", "HDCN=hdcn", *set(COMMANDS) - ENTRY["COMMANDS_WITHOUT_TARGET"]], cwd=ROOT, check=True
    )
