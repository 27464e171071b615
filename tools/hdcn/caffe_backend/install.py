"""Locates Caffe: the build that HDCN_CAFFE names, or conda-forge's BVLC 1.0, installed on first use."""

import asyncio
import hashlib
import os
import platform
import shutil
import sys
from pathlib import Path

from hdcn.errors import EngineError
from hdcn.utils.dependencies import require_module
from hdcn.utils.files import lock_directory
from hdcn.utils.paths import get_cache_directory
from hdcn.utils.progress import logger

LAYERS_DIRECTORY = Path(__file__).with_name("layers")

# Exact builds, installed without a solver: the caffe package does not pin the OpenCV it needs, so a solved
# environment cannot import it.
_PINS = Path(__file__).with_name("pins.txt").read_text().split()


def get_custom_caffe() -> str | None:
    """Return HDCN_CAFFE, the user's own Python with pycaffe, or None if it is unset."""
    return os.environ.get("HDCN_CAFFE") or None


def get_install_prefix() -> Path:
    """Return the directory of the conda-forge environment, whether or not it is installed."""
    return get_cache_directory() / f"caffe-{hashlib.sha256(' '.join(_PINS).encode()).hexdigest()[:8]}"


def is_installed() -> bool:
    """Return whether the conda-forge environment is complete."""
    return (get_install_prefix() / ".installed").exists()


def check_platform() -> None:
    """Raise EngineError unless conda-forge has a build of Caffe for this platform."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        name = f"{platform.system()} on {platform.machine()}"
        raise EngineError(
            f"there is no prebuilt Caffe for {name}: use the torch engine, or name your own build with HDCN_CAFFE",
            "engine",
            parameter="platform",
            value=name,
        )


def resolve_caffe_python() -> Path:
    """Return a Python that can import caffe, installing one if necessary. Raises EngineError if there is none."""
    custom_python = get_custom_caffe()
    if custom_python:
        path = shutil.which(custom_python)
        if not path:
            raise EngineError(
                f"HDCN_CAFFE must be a Python that can import caffe, and {custom_python} is not an executable",
                parameter="HDCN_CAFFE",
                value=custom_python,
            )
        return Path(path).absolute()
    check_platform()
    if not is_installed():
        with lock_directory(get_cache_directory() / "installing", wait=True):
            if not is_installed():
                _install_caffe()
    return get_install_prefix() / "bin" / "python"


def get_python_command() -> list[str]:
    """Return the command that starts Caffe's Python. Our Python 3.6 ignores PYTHONPATH and the user's packages."""
    isolation_flags = [] if get_custom_caffe() else ["-E", "-s"]
    return [str(resolve_caffe_python()), "-B", *isolation_flags]


def make_caffe_environment() -> dict[str, str]:
    """Return environment variables with which Caffe imports Python layers from the working directory, then ours."""
    # The `caffe` executable looks for its Python's libraries beside the first `python` on PATH, and aborts if that is
    # another one.
    executable_paths = [str(resolve_caffe_python().resolve().parent), os.environ.get("PATH", os.defpath)]
    module_paths = filter(None, [os.curdir, os.environ.get("PYTHONPATH"), str(LAYERS_DIRECTORY)])
    return os.environ | {"PATH": os.pathsep.join(executable_paths), "PYTHONPATH": os.pathsep.join(module_paths)}


def resolve_caffe_executable() -> Path:
    """Return the stock `caffe` executable. Raises EngineError if there is none."""
    path = shutil.which("caffe", path=make_caffe_environment()["PATH"])
    if not path:
        raise EngineError(
            f"there is no `caffe` executable beside {resolve_caffe_python()} or on PATH",
            parameter="HDCN_CAFFE",
            value=get_custom_caffe(),
        )
    return Path(path)


def _install_caffe() -> None:
    require_module("rattler", "installing Caffe", "py-rattler")
    prefix = get_install_prefix()
    logger.info(f"installing Caffe 1.0 from conda-forge into {prefix} (230 MB to download, once)")
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        asyncio.run(_install_pins())
    except Exception as error:  # rattler's errors share no other base class
        message = f"cannot install Caffe: {error}; run again, or set HDCN_CAFFE to your own"
        raise EngineError(message, value=prefix) from error
    (prefix / ".installed").touch()


async def _install_pins() -> None:
    import rattler

    download_directory = get_cache_directory() / "installing" / "downloads"
    specs = ["{} =={} {}".format(*pin.split("=")) for pin in _PINS]
    gateway = rattler.Gateway(download_directory)
    subdirs = await gateway.query(["conda-forge"], ["linux-64", "noarch"], specs, recursive=False)
    records = {
        f"{record.name.normalized}={record.version}={record.build}": record for subdir in subdirs for record in subdir
    }
    missing_pins = set(_PINS) - set(records)
    if missing_pins:
        raise LookupError(f"conda-forge does not offer {', '.join(sorted(missing_pins))}")
    pinned_records = [records[pin] for pin in _PINS]
    await rattler.install(pinned_records, get_install_prefix(), cache_dir=download_directory, show_progress=False)
    shutil.rmtree(download_directory)
