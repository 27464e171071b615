import os
import subprocess
import sys

import pytest

from hdcn.errors import OutputError, OutputExistsError
from hdcn.utils import outputs
from hdcn.utils.files import lock_directory
from hdcn.utils.outputs import RECORD_NAME, check_output_paths, write_output

REWRITING_PROCESS = """
import sys, pathlib
from hdcn.utils.outputs import check_output_paths, write_output
for index in range(150):
    path = pathlib.Path(f"{sys.argv[1]}{index % 3}.txt")
    check_output_paths([path], overwrite=False)
    write_output(path, str(index))
"""


def count_record_entries(directory):
    return len((directory / RECORD_NAME).read_bytes().splitlines())


@pytest.fixture
def output_path(tmp_path):
    path = tmp_path / "tables" / "scores.csv"
    write_output(path, "ours\n")
    return path


def assert_needs_overwrite(path):
    with pytest.raises(OutputExistsError) as raised:
        check_output_paths([path], overwrite=False)
    assert raised.value.value == path
    assert raised.value.see == ("overwrite",)
    check_output_paths([path], overwrite=True)


def test_unedited_output_is_replaceable_after_its_directory_moves(output_path, tmp_path):
    path = output_path.parent.rename(tmp_path / "moved") / output_path.name
    check_output_paths([path], overwrite=False)
    write_output(path, "newer\n")
    assert path.read_text() == "newer\n"


def test_edited_output_needs_overwrite(output_path):
    output_path.write_text("ours\na row added by the user\n")
    assert_needs_overwrite(output_path)


def test_renamed_copy_of_an_output_needs_overwrite(output_path):
    assert_needs_overwrite(output_path.rename(output_path.with_name("backup.csv")))


def test_input_is_never_replaced_even_through_a_hard_link(output_path, tmp_path):
    os.link(output_path, tmp_path / "link")
    with pytest.raises(OutputExistsError) as raised:
        check_output_paths([tmp_path / "link"], overwrite=True, inputs=[output_path])
    assert raised.value.value == tmp_path / "link"


def test_directory_is_never_replaced(tmp_path):
    with pytest.raises(OutputExistsError):
        check_output_paths([tmp_path], overwrite=True)


def test_file_as_a_parent_directory_is_rejected(output_path):
    with pytest.raises(OutputError) as raised:
        check_output_paths([output_path / "nested" / "b.json"], overwrite=True)
    assert raised.value.value == output_path / "nested" / "b.json"
    with pytest.raises(OutputError), lock_directory(output_path):
        pass


@pytest.mark.parametrize("make_content", [str, lambda _: "same"], ids=["changing", "constant"])
def test_record_size_is_bounded_by_the_file_count(tmp_path, make_content):
    paths = [tmp_path / name for name in ("a.csv", "\u00e9t\u00e9\n.csv", os.fsdecode(b"caf\xe9\\.csv"))]
    for index in range(120):
        write_output(paths[index % 3], make_content(index))
        check_output_paths(paths, overwrite=False)
        assert count_record_entries(tmp_path) <= 5 * len(paths)


def test_record_drops_deleted_outputs(output_path):
    for index in range(100):
        write_output(output_path.with_name(f"{index}.csv"), "temporary")
        output_path.with_name(f"{index}.csv").unlink()
    assert count_record_entries(output_path.parent) <= 5
    check_output_paths([output_path], overwrite=False)


def test_output_stays_replaceable_after_failed_writes(output_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    for index in range(20):
        with pytest.raises(OutputError):
            write_output(output_path, str(index))
        check_output_paths([output_path], overwrite=False)
    assert output_path.read_text() == "ours\n"


def test_batch_of_outputs_hashes_a_linear_number_of_files(tmp_path, monkeypatch):
    hashed_paths = []
    hash_file = outputs.hash_file
    monkeypatch.setattr(outputs, "hash_file", lambda path: hashed_paths.append(path) or hash_file(path))
    for index in range(400):
        write_output(tmp_path / f"{index % 100}.csv", str(index))
    assert len(hashed_paths) <= 3 * 400


def test_concurrent_processes_lose_no_record_entry(tmp_path):
    processes = [subprocess.Popen([sys.executable, "-c", REWRITING_PROCESS, name], cwd=tmp_path) for name in "abcd"]
    assert [process.wait() for process in processes] == [0] * 4
    check_output_paths(tmp_path.glob("*.txt"), overwrite=False)
    assert count_record_entries(tmp_path) <= 5 * 12


def test_file_behind_a_symlinked_record_keeps_its_content(tmp_path):
    notes = "a line of notes\n" * 20
    (tmp_path / "notes").write_text(notes)
    (tmp_path / RECORD_NAME).symlink_to("notes")
    for index in range(20):
        write_output(tmp_path / "scores.csv", str(index))
    assert (tmp_path / "notes").read_text().startswith(notes)
