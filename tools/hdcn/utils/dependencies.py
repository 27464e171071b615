"""Checks for optional libraries. An installed one may still fail to import, as Numba does beside a newer NumPy."""

import importlib.util

from hdcn.errors import MissingDependencyError


def is_installed(module: str) -> bool:
    """Return whether the top-level `module` exists, without the time that importing it takes."""
    return importlib.util.find_spec(module) is not None


def is_importable(module: str) -> bool:
    """Import the top-level `module`, and return whether that succeeded. Use it to decide on a fallback."""
    return _find_import_error(module) is None


def require_module(module: str, purpose: str, package: str | None = None) -> None:
    """Import the top-level `module`, or raise MissingDependencyError. `package` is its name for pip, if it differs."""
    package = package or module
    if not is_installed(module):
        raise MissingDependencyError(f"{purpose} needs {package}: pip install {package}", value=module)
    error = _find_import_error(module)
    if error:
        message = f"{purpose} needs {package}, which cannot be imported: {' '.join(str(error).split())}"
        raise MissingDependencyError(message, value=module) from error


def _find_import_error(module: str) -> Exception | None:
    try:
        importlib.import_module(module)
    except MemoryError:
        raise
    except Exception as error:  # a missing shared library raises OSError, and another NumPy ABI raises ValueError
        return error
    return None
