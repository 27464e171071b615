"""Checks that the dependencies have wheels for each supported system, without installing them."""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


def list_manylinux_tags(glibc_minor_version: int, machine: str) -> list[str]:
    """Return the platform tags of the wheels that run on glibc 2.`glibc_minor_version`."""
    tags = [f"manylinux_2_{minor}_{machine}" for minor in range(glibc_minor_version, 16, -1)]
    return [*tags, f"manylinux2014_{machine}"]


def list_dependencies(system: str, machine: str) -> list[str]:
    """Return the dependencies for a `sys_platform` and `platform_machine`. pip would use this machine's instead."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = map(Requirement, project["dependencies"] + project["optional-dependencies"]["heic"])
    environment = {"sys_platform": system, "platform_machine": machine}
    return [
        f"{requirement.name}{requirement.specifier}"
        for requirement in requirements
        if requirement.marker is None or requirement.marker.evaluate(environment)
    ]


def check_wheels(system_name: str, requirements: list[str], platform_tags: list[str]) -> None:
    """Exit with an error unless pip resolves `requirements` to wheels for `platform_tags`."""
    python_version = (ROOT / ".python-version").read_text().strip()
    with tempfile.TemporaryDirectory() as target_directory:
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--ignore-installed"]
        command += ["--only-binary=:all:", f"--target={target_directory}", f"--python-version={python_version}"]
        command += [f"--platform={tag}" for tag in platform_tags]
        if subprocess.run([*command, *requirements]).returncode:
            sys.exit(f"wheels are missing for {system_name}")
    print(f"wheels resolve: {system_name}", flush=True)


if __name__ == "__main__":
    check_wheels("Windows", list_dependencies("win32", "AMD64"), ["win_amd64"])
    check_wheels("macOS on Arm", list_dependencies("darwin", "arm64"), ["macosx_14_0_arm64"])
    check_wheels("macOS on Intel", list_dependencies("darwin", "x86_64"), ["macosx_14_0_x86_64"])
    check_wheels("Linux on Arm", list_dependencies("linux", "aarch64"), list_manylinux_tags(28, "aarch64"))
    image_requirements = ["--requirement", str(ROOT / "tools" / "docker" / "requirements.txt")]
    check_wheels("the image's Caffe base (glibc 2.27)", image_requirements, list_manylinux_tags(27, "x86_64"))
    check_wheels("the image's modern base (glibc 2.41)", image_requirements, list_manylinux_tags(41, "x86_64"))
