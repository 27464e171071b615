"""Locates the public datasets, and downloads them from pinned commits."""

import csv
import hashlib
import math
import os
import time
import urllib.parse
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hdcn.errors import DatasetError
from hdcn.utils.dependencies import require_module
from hdcn.utils.files import hash_file, lock_directory, write_atomically
from hdcn.utils.parallel import map_in_threads, raise_if_cancelled
from hdcn.utils.paths import get_cache_directory
from hdcn.utils.progress import ProgressCallback, ProgressTracker, logger

if TYPE_CHECKING:
    from urllib3 import Retry

VALIDATION_SET = "Val20"
TEST_SETS = ("Set5", "Set14", "B100", "Urban100")
PHOTO_VALIDATION_SET = "Val12"
EVERYDAY_SETS = ("Kodak", "Screens")

_DEFAULT_MIRROR = "https://raw.githubusercontent.com"
_THREAD_COUNT = 4
_TIMEOUT_SECONDS = 30
_MAX_RETRY_DELAY_SECONDS = 900
_RETRY_STATUSES = (429, 500, 502, 503, 504)


class RemoteFile(NamedTuple):
    """One row of sources.tsv."""

    dataset: str
    file_name: str
    location: str  # repository/commit/path
    size: int
    sha256: str


@cache
def list_remote_files() -> list[RemoteFile]:
    """Return the files of all public datasets."""
    with Path(__file__).with_name("sources.tsv").open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return [
        RemoteFile(row["set"], row["file"], "{repo}/{commit}/{path}".format(**row), int(row["bytes"]), row["sha256"])
        for row in rows
    ]


def resolve_dataset_directory(name: str, progress: ProgressCallback | None = None) -> Path:
    """Return the directory of the public dataset `name` (in HDCN_DATASETS, or else downloaded), or `name` as a path.

    Raises:
        DatasetError: `name` is neither, HDCN_DATASETS lacks it, or the download fails.
    """
    remote_files = [file for file in list_remote_files() if file.dataset == name]
    if not remote_files:
        if not Path(name).is_dir():
            names = ", ".join((*TEST_SETS, *EVERYDAY_SETS, VALIDATION_SET, PHOTO_VALIDATION_SET))
            raise DatasetError(f"{name} is neither a directory nor one of {names}", parameter="dataset", value=name)
        return Path(name)
    root = os.environ.get("HDCN_DATASETS")
    if root:
        if not Path(root, name).is_dir():
            message = f"HDCN_DATASETS is {root}, which has no directory {name}"
            raise DatasetError(message, parameter="HDCN_DATASETS", value=Path(root, name))
        return Path(root, name)
    directory = get_cache_directory() / "datasets" / name
    download_files(remote_files, directory, progress)
    return directory


def download_files(files: list[RemoteFile], directory: Path, progress: ProgressCallback | None = None) -> None:
    """Download those of `files` that are missing or corrupt. Each is written only if its checksum is right.

    Raises:
        DatasetError: A file cannot be downloaded. `value` is its URL, and the files so far are kept.
    """
    with lock_directory(directory, wait=True):
        missing_files = [file for file in files if not _is_downloaded(file, directory)]
        if not missing_files:
            return
        require_module("urllib3", f"downloading {directory.name}")
        megabytes = sum(file.size for file in missing_files) / 1e6
        logger.info(f"fetching {len(missing_files)} images of {directory.name} ({megabytes:.0f} MB)")
        tracker = ProgressTracker(progress, f"fetching {directory.name}", len(missing_files), "image")
        with map_in_threads(partial(_download_file, directory), missing_files, _THREAD_COUNT) as results:
            for _ in results:
                tracker.add()


def _is_downloaded(file: RemoteFile, directory: Path) -> bool:
    path = directory / file.file_name
    return path.exists() and hash_file(path) == file.sha256


def _download_file(directory: Path, file: RemoteFile) -> None:
    url = f"{os.environ.get('HDCN_MIRROR', _DEFAULT_MIRROR).rstrip('/')}/{urllib.parse.quote(file.location)}"
    write_atomically(directory / file.file_name, _fetch_with_retries(url, file))


def _fetch_with_retries(url: str, file: RemoteFile) -> bytes:
    """urllib3 gives the retry policy. urllib makes the request, because it honors proxy variables and file: URLs."""
    from http.client import HTTPException

    from urllib3 import Retry
    from urllib3.exceptions import MaxRetryError

    retry = Retry(total=9, other=2, status_forcelist=_RETRY_STATUSES, backoff_factor=0.5)
    while True:
        try:
            return _fetch_file(url, file)
        except (OSError, ValueError, HTTPException) as error:
            try:
                retry, delay = _record_failure(retry, error)
            except MaxRetryError:
                delay = math.inf
            if delay > _MAX_RETRY_DELAY_SECONDS:
                message = f"cannot download {url} ({error}); run again later to resume, or set HDCN_DATASETS to a copy"
                raise DatasetError(message, parameter="url", value=url) from error
        if delay >= 5:
            logger.info(f"the server is busy: requesting {url} again in {delay:.0f} seconds")
        _sleep_cancellably(delay)


def _record_failure(retry: "Retry", error: Exception) -> tuple["Retry", float]:
    """Return the next state and the seconds until the next attempt, which are infinite after a permanent error."""
    from urllib.error import HTTPError

    from urllib3 import HTTPResponse
    from urllib3.exceptions import InvalidHeader

    if not isinstance(error, HTTPError):
        retry = retry.increment("GET", error=error)
        return retry, retry.get_backoff_time()
    if not retry.is_retry("GET", error.code):
        return retry, math.inf
    response = HTTPResponse(headers=dict(error.headers), status=error.code)
    retry = retry.increment("GET", response=response)
    try:
        return retry, retry.get_retry_after(response) or retry.get_backoff_time()
    except InvalidHeader:
        return retry, retry.get_backoff_time()


def _fetch_file(url: str, file: RemoteFile) -> bytes:
    from urllib.request import urlopen

    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        content = response.read(file.size + 1)
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise ValueError("wrong checksum")
    return content


def _sleep_cancellably(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    raise_if_cancelled()
    while time.monotonic() < deadline:
        time.sleep(0.05)
        raise_if_cancelled()
