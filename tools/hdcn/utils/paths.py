"""Default directories."""

import os
from pathlib import Path

StrPath = str | os.PathLike[str]

SAMPLES_DIRECTORY = Path(__file__).parents[1] / "samples"


def get_work_directory() -> Path:
    """Return the parent of shards, runs and reports: HDCN_WORK, or else `work`."""
    return Path(os.environ.get("HDCN_WORK") or "work")


def get_cache_directory() -> Path:
    """Return the parent of Caffe, downloaded datasets and cached scores: HDCN_CACHE, or else ~/.cache/hdcn."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hdcn"
    return Path(os.environ.get("HDCN_CACHE") or default).absolute()
