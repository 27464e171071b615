import subprocess
import sys

import pytest

from hdcn.utils.files import PARTIAL_SUFFIX, lock_directory, write_via_temporary_file

KILLED_WRITER = """
import os, sys, pathlib
from hdcn.utils.files import write_via_temporary_file
with write_via_temporary_file(pathlib.Path(sys.argv[1])) as partial_path:
    partial_path.write_text("incomplete")
    os._exit(0)
"""


def test_lock_directory_removes_only_the_partial_files_of_ended_writers(tmp_path):
    directory = tmp_path / "nested"
    directory.mkdir()
    subprocess.run([sys.executable, "-c", KILLED_WRITER, directory / "killed.png"], check=True)
    with write_via_temporary_file(directory / "live.png") as partial_path:
        partial_path.write_text("complete")
        assert len(list(directory.glob(f"*{PARTIAL_SUFFIX}"))) == 2
        with lock_directory(tmp_path):
            assert list(directory.glob(f"*{PARTIAL_SUFFIX}")) == [partial_path]
    assert {path.name: path.read_text() for path in directory.iterdir()} == {"live.png": "complete"}


def test_failed_write_keeps_the_previous_file_and_leaves_no_other(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text("previous")
    with pytest.raises(KeyboardInterrupt), write_via_temporary_file(path) as partial_path:
        partial_path.write_text("incomplete")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"scores.csv": "previous"}
