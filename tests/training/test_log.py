"""log.csv, TensorBoard events and curves, and that a run's state does not depend on them."""

import json
import os
import shutil
import struct
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_hex
from PIL import Image

from hdcn.errors import ArgumentError, OutputExistsError
from hdcn.models.loading import load_weights
from hdcn.models.weights import to_blobs
from hdcn.training.log import LogRow, read_log, write_log
from hdcn.training.plots import create_curves_figure
from hdcn.training.run_directory import RunDirectory
from helpers import TINY, TINY_FAST, get_cli_error, make_train_arguments, run_cli_successfully

LOSSLESS_EDITS = {
    "blank lines": lambda lines: [text for line in lines for text in ("", line, ",,,")],
    "sorted descending": lambda lines: [lines[0], *reversed(lines[1:])],
    "repeated row": lambda lines: [*lines, lines[1]],
    "quoted, BOM and CRLF": lambda lines: [
        "\ufeff" * (line == lines[0]) + '"' + line.replace(",", '","') + '"\r' for line in lines
    ],
    "semicolons and decimal commas": lambda lines: [line.replace(",", ";").replace(".", ",") for line in lines],
    "reordered columns": lambda lines: ["\t".join(reversed(line.split(","))) for line in lines],
}
LOSSY_EDITS = {
    "emptied": lambda lines: [],
    "header only": lambda lines: lines[:1],
    "rounded": lambda lines: [
        ",".join(cell[:4] if "." in cell else cell for cell in line.split(",")) for line in lines
    ],
    "not a log": lambda lines: ["my notes"],
}


def edit_log(run_directory, edit):
    path = run_directory / "log.csv"
    path.write_text("\n".join(edit(path.read_text().splitlines())), encoding="utf-8")


@pytest.fixture(scope="module")
def finished_run(shards, validation, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    run_cli_successfully(*make_train_arguments(TINY, "torch", shards, validation, directory))
    return RunDirectory(directory)


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run.directory, tmp_path / "run")


def test_run_json_has_the_status_time_and_best_checkpoint(finished_run):
    record = json.loads((finished_run.directory / "run.json").read_text())
    rows, _ = read_log(finished_run.directory / "log.csv")
    assert record["status"] == "done"
    assert record["seconds"] == rows[-1].seconds
    assert record["best"] == max(rows, key=lambda row: row.psnr or 0).iteration


@pytest.mark.parametrize("edit", LOSSLESS_EDITS)
def test_log_saved_by_a_spreadsheet_reads_as_the_same_rows(finished_run, run_copy, edit):
    edit_log(run_copy, LOSSLESS_EDITS[edit])
    assert RunDirectory(run_copy).log == finished_run.log
    assert read_log(run_copy / "log.csv")[1]


@pytest.mark.parametrize("edit", [*LOSSY_EDITS, "sorted descending", "deleted"])
def test_best_checkpoint_survives_any_change_to_the_log(shards, validation, small_model, tmp_path, monkeypatch, edit):
    scores = iter([5.0, 1.0, 9.125, *[2.0] * 10])
    monkeypatch.setattr("hdcn.evaluation.validation.Validator.score", lambda *_: (next(scores), 0.0))
    args = make_train_arguments(replace(TINY, validate_every=1), "torch", shards, validation, tmp_path)
    run_cli_successfully(*args, "--weights", small_model, "--iterations=5")
    if edit == "deleted":
        (tmp_path / "log.csv").unlink()
    else:
        edit_log(tmp_path, (LOSSY_EDITS | LOSSLESS_EDITS)[edit])
    run_cli_successfully(*args, "--weights", small_model)
    run = RunDirectory(tmp_path)
    assert run.checkpoints.list_iterations() == [2, 4, 8, 11, 12]
    assert run.get_result().gain == 4.125
    assert load_weights(tmp_path).path == run.checkpoints.get_weights_path(2)


def test_run_with_a_budget_in_minutes_stays_done_without_its_log(validation, tmp_path):
    args = make_train_arguments(replace(TINY_FAST, budget_minutes=0.002), "torch", None, validation, tmp_path)
    run_cli_successfully(*args)
    (tmp_path / "log.csv").unlink()
    assert RunDirectory(tmp_path).get_result().status == "done"


def test_users_notes_in_the_log_are_kept_in_a_backup(shards, validation, tmp_path):
    args = make_train_arguments(TINY, "torch", shards, validation, tmp_path)
    run_cli_successfully(*args, "--iterations=2")
    edit_log(tmp_path, lambda lines: [line + ",note" for line in lines])
    edited_content = (tmp_path / "log.csv").read_bytes()
    run_cli_successfully(*args, "--iterations=2")
    assert [path.read_bytes() for path in tmp_path.glob("log.backup*.csv")] == [edited_content]
    assert [row.iteration for row in RunDirectory(tmp_path).log] == [1, 2, 3, 4]


FLOATS = st.floats(allow_nan=False)


@given(st.lists(st.builds(LogRow, st.integers(0, 10**9), FLOATS, FLOATS, *[st.none() | FLOATS] * 5), max_size=5))
def test_log_round_trips_exactly(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_log(path, rows)
    assert read_log(path) == (rows, True)


def test_both_engines_log_the_same_weight_and_gradient_norms(caffe, shards, validation, tmp_path):
    recipe = replace(TINY, trial=3)  # no ReLU input is within rounding error of 0, where the engines could differ
    norms = {}
    for engine in "caffe", "torch":
        run_cli_successfully(*make_train_arguments(recipe, engine, shards, validation, tmp_path / engine))
        norms[engine] = np.array([(row.weight_norm, row.gradient_norm) for row in RunDirectory(tmp_path / engine).log])
    np.testing.assert_allclose(norms["caffe"], norms["torch"], rtol=1e-3)
    assert norms["caffe"][:, 1].min() > 2 * recipe.clip_gradients
    parameters = np.concatenate(to_blobs(load_weights(tmp_path / "caffe").weights), axis=None)
    assert norms["caffe"][-1, 0] == pytest.approx(np.linalg.norm(parameters), rel=1e-5)


def test_tensorboard_events_hold_the_values_of_the_log(finished_run):
    event_module = pytest.importorskip("tensorboardX.proto.event_pb2")
    compute_checksum = pytest.importorskip("tensorboardX.record_writer").masked_crc32c
    [path] = finished_run.directory.glob("tensorboard/events.out.tfevents.*")
    content = path.read_bytes()
    events = []
    scalars = {}
    while content:  # each record is its length, a checksum, the event and a checksum
        length, length_checksum = struct.unpack_from("<QI", content)
        data, data_checksum = struct.unpack_from(f"<{length}sI", content, 12)
        assert (length_checksum, data_checksum) == (compute_checksum(content[:8]), compute_checksum(data))
        event = event_module.Event.FromString(data)
        events.append(event)
        for value in event.summary.value:
            scalars.setdefault(value.tag, {})[event.step] = value.simple_value
        content = content[16 + length :]
    assert events[0].file_version == "brain.Event:2"
    assert (events[1].step, events[1].session_log.status) == (1, event_module.SessionLog.START)
    assert all(event.wall_time > 0 for event in events)
    log = finished_run.log
    assert scalars["train/loss"] == pytest.approx({row.iteration: row.loss for row in log})
    assert scalars["train/gradient_norm"] == pytest.approx({row.iteration: row.gradient_norm for row in log})
    assert scalars["validation/psnr"] == pytest.approx({row.iteration: row.psnr for row in log if row.psnr})


def test_curves_plot_the_norms_and_mark_the_stage_ends_reached(finished_run):
    log = finished_run.log[:9]
    figure = create_curves_figure({"run": log}, stage_ends=[TINY.stage_ends])
    for axes, column in zip(figure.axes[3:], ("weight_norm", "gradient_norm"), strict=True):
        curve, *stage_marks = axes.get_lines()
        assert list(curve.get_ydata()) == [getattr(row, column) for row in log]
        assert [mark.get_xdata()[0] for mark in stage_marks] == [4, 8]


def test_stage_ends_of_different_schedules_have_the_colors_of_their_curves(finished_run):
    figure = create_curves_figure({"a": finished_run.log, "b": finished_run.log}, stage_ends=[[4, 8], [6, 99]])
    first, second, *marks = figure.axes[1].get_lines()
    expected = [(4, to_hex(first.get_color())), (8, to_hex(first.get_color())), (6, to_hex(second.get_color()))]
    assert [(mark.get_xdata()[0], to_hex(mark.get_color())) for mark in marks] == expected


def test_curves_name_a_log_with_unreadable_lines(run_copy, tmp_path):
    edit_log(run_copy, lambda lines: [*lines, "13,#VALUE!"])
    assert str(run_copy / "log.csv") in run_cli_successfully("curves", run_copy, "-o", tmp_path / "a.svg").err


def test_curves_of_a_log_without_norms_have_three_panels():
    assert len(create_curves_figure({"run": [LogRow(1, 0.1, 0.1, 2.0, 30.0, 29.0)]}).axes) == 3


def test_curves_label_each_run_with_its_literal_name(finished_run, tmp_path):
    labels = {"_first": "_first", r"$\second$": r"$\second$", os.fsdecode(b"caf\xe9"): r"caf\udce9"}
    runs = [shutil.copytree(finished_run.directory, tmp_path / name) for name in labels]
    edit_log(runs[0], LOSSLESS_EDITS["repeated row"])
    run_cli_successfully("curves", *runs, "-o", tmp_path / "all.svg")
    for label in *labels.values(), "bicubic":
        assert f"<!-- {label} -->" in (tmp_path / "all.svg").read_text()


def test_curves_format_follows_the_suffix(finished_run, tmp_path):
    for name in "curves.PNG", "curves.pdf":
        run_cli_successfully("curves", finished_run.directory, "-o", tmp_path / name)
    with Image.open(tmp_path / "curves.PNG") as image:
        assert image.format == "PNG"
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")
    error = get_cli_error(ArgumentError, "curves", finished_run.directory, "-o", tmp_path / "curves.txt")
    assert (error.parameter, error.value) == ("out", tmp_path / "curves.txt")


def test_curves_replace_their_own_output_but_not_an_edited_one(finished_run, tmp_path):
    path = tmp_path / "curves.svg"
    for _ in range(2):
        run_cli_successfully("curves", finished_run.directory, "-o", path)
    path.write_text(path.read_text() + "<!-- edited -->")
    assert get_cli_error(OutputExistsError, "curves", finished_run.directory, "-o", path).value == path
