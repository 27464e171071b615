"""Installs hdcn into the checkout's .venv, on the Python of .python-version, fetched from conda-forge if necessary.

This script runs on the machine's own Python, 3.10 or later, so it uses only the standard library.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
RATTLER_REQUIREMENT = "py-rattler>=0.30,<0.31"
OWNERSHIP_MARKER = ".created-by-hdcn"

_IS_WINDOWS = os.name == "nt"


def get_venv_python(venv_directory: Path) -> Path:
    """Return the path of a virtual environment's interpreter."""
    return venv_directory / ("Scripts/python.exe" if _IS_WINDOWS else "bin/python")


def is_required_python(python: str | Path, module: str) -> bool:
    """Return whether `python` runs, is PYTHON_VERSION and can import `module`."""
    script = f"import sys, {module}; print('%d.%d' % sys.version_info[:2])"
    try:
        return subprocess.run([python, "-c", script], capture_output=True, text=True).stdout.strip() == PYTHON_VERSION
    except OSError:
        return False


def find_installed_python() -> str | None:
    """Return this interpreter or one on PATH that is PYTHON_VERSION and can create a virtual environment, or None."""
    for python in sys.executable, f"python{PYTHON_VERSION}":
        if is_required_python(python, "ensurepip"):
            return python
    return None


def fetch_python(prefix: Path) -> Path:
    """Install PYTHON_VERSION from conda-forge into `prefix`, and return its interpreter."""
    print(f"Python {PYTHON_VERSION} is not installed: fetching it from conda-forge into {prefix}", flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        # Debian packages pip and ensurepip separately, and either may be absent.
        pip_python = Path(sys.executable)
        if importlib.util.find_spec("pip") is None:
            subprocess.run([sys.executable, "-m", "venv", temporary_directory], check=True)
            pip_python = get_venv_python(Path(temporary_directory))
        library_directory = str(Path(temporary_directory) / "rattler")
        pip_options = ["--quiet", "--no-user", "--only-binary=:all:", "--target", library_directory]
        environment = os.environ | {"PYTHONPATH": library_directory, "PIP_ROOT_USER_ACTION": "ignore"}
        pip_command = [str(pip_python), "-m", "pip", "install", *pip_options, RATTLER_REQUIREMENT]
        subprocess.run(pip_command, env=environment, check=True)
        fetch_command = [sys.executable, str(ROOT / "tools" / "fetch_python.py"), str(prefix), PYTHON_VERSION]
        subprocess.run(fetch_command, env=environment, check=True)
    return prefix / ("python.exe" if _IS_WINDOWS else "bin/python")


def remove_stale_venv(venv_directory: Path) -> None:
    """Delete `venv_directory` if this script created it. Otherwise rename it, so that nothing is lost."""
    if (venv_directory / OWNERSHIP_MARKER).exists() and not venv_directory.is_symlink():
        shutil.rmtree(venv_directory)
        return
    backup_paths = (venv_directory.with_name(f"{venv_directory.name}.old{index}") for index in count(1))
    backup_path = next(path for path in backup_paths if not os.path.lexists(path))
    venv_directory.rename(backup_path)
    print(f"{venv_directory} has no working Python {PYTHON_VERSION}: renamed it to {backup_path.name}", flush=True)


def create_venv(venv_directory: Path) -> Path:
    """Make `venv_directory` a PYTHON_VERSION environment with pip unless it is one, and return its interpreter."""
    python = get_venv_python(venv_directory)
    if is_required_python(python, "pip"):
        return python
    if os.path.lexists(venv_directory):
        remove_stale_venv(venv_directory)
    venv_directory.mkdir()
    (venv_directory / OWNERSHIP_MARKER).touch()
    base_python = find_installed_python() or fetch_python(venv_directory / "python")
    subprocess.run([base_python, "-m", "venv", venv_directory], check=True)
    return python


def main() -> None:
    """Create .venv and install the checkout into it, as an editable package."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("extras", nargs="*", metavar="EXTRA", help="extras to install, such as heic (default: none)")
    extras = parser.parse_args().extras
    requirement = f".[{','.join(extras)}]" if extras else "."
    try:
        python = create_venv(ROOT / ".venv")
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--editable", requirement], cwd=ROOT, check=True)
    except subprocess.CalledProcessError as error:
        sys.exit(f"cannot install hdcn: `{' '.join(map(str, error.cmd))}` exited with status {error.returncode}")
    except OSError as error:
        sys.exit(f"cannot install hdcn: {error}")
    print(f"installed {python.with_name('hdcn')}")


if __name__ == "__main__":
    main()
