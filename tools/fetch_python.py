"""`python fetch_python.py PREFIX VERSION [PACKAGE ...]` installs that Python from conda-forge into PREFIX.

It needs py-rattler. CONDA_OVERRIDE_GLIBC selects builds for an older system than this one.
"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

import rattler


async def install_python(prefix: str, version: str, packages: list[str], download_directory: Path) -> None:
    """Install CPython `version` (MAJOR.MINOR, not the free-threaded build) and `packages` into `prefix`."""
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {version}.* *_cp{version.replace('.', '')}", *packages],
        gateway=rattler.Gateway(download_directory),
        virtual_packages=rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env()),
    )
    await rattler.install(records, prefix, cache_dir=download_directory, show_progress=False)


def main(prefix: str, version: str, *packages: str) -> int:
    """Return the exit status."""
    try:
        with tempfile.TemporaryDirectory() as download_directory:
            asyncio.run(install_python(prefix, version, list(packages), Path(download_directory)))
    except Exception as error:  # rattler's errors share no other base class
        print(f"cannot fetch Python {version} from conda-forge: {error}", file=sys.stderr, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # rattler's threads can still be running, and can crash interpreter shutdown
