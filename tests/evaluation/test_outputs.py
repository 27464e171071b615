"""The files that scores are written to."""

import csv
import os
import shutil
import subprocess

import pytest

from hdcn.errors import ArgumentError, OutputExistsError
from hdcn.evaluation.results import ModelInfo, Row, ScoreSettings, read_published_rows
from hdcn.evaluation.tables import format_latex, format_markdown
from helpers import get_cli_error, run_cli_successfully

FIGURES = {"[a]_b|c\n&": (31.0, 0.80), "tie": (31.004, 0.90), "third": (30.0, 0.70), "last": (29.0, 0.85)}
HOSTILE_ROWS = [Row(name, "100%", 2, *figures, pictures=5) for name, figures in FIGURES.items()]


@pytest.fixture
def bench_command(small_model, validation):
    return ["bench", "--weights", small_model, "--sets", validation, "--scales=2"]


def make_paper_rows():
    settings = ScoreSettings("paper", "rounded")
    model = ModelInfo("work/runs/paper/snapshots/iter_9.caffemodel", "0", "paper", 9, "cascade", "engine")
    rows = [
        Row(name, dataset, scale, 30, 0.9, settings=settings, model=model if name != "bicubic" else None)
        for scale in (2, 4)
        for dataset in ("Set5", "data/my_set/HR")
        for name in ("bicubic", "model", "model+")
    ]
    return rows + [row for row in read_published_rows() if (row.method, row.set, row.scale) == ("A+", "Set5", 2)]


@pytest.mark.parametrize("option", ["--json", "--csv", "--per-picture", "--markdown", "--latex"])
def test_unedited_output_is_replaced_and_edited_output_is_not(bench_command, tmp_path, option):
    path = tmp_path / "out"
    for _ in range(2):
        run_cli_successfully(*bench_command, option, path)
    edited = path.read_bytes() + b"Other,day,2,41.00\n"
    path.write_bytes(edited)
    error = get_cli_error(OutputExistsError, *bench_command, option, path)
    assert (error.value, error.see) == (path, ("overwrite",))
    assert path.read_bytes() == edited
    run_cli_successfully(*bench_command, option, path, "--overwrite")
    assert path.read_bytes() != edited


def test_input_pipe_or_other_output_is_never_replaced(bench_command, small_model, validation, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in small_model, validation / "face.png", tmp_path / "pipe":
        assert get_cli_error(OutputExistsError, *bench_command, "--csv", path, "--overwrite").value == path
    error = get_cli_error(ArgumentError, *bench_command, "--csv", tmp_path / "a", "--json", tmp_path / "a")
    assert (error.parameter, error.value) == ("outputs", tmp_path / "a")


def test_csv_keeps_its_columns_and_a_dataset_name_stays_text(small_model, validation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(validation, "=SUM(1,2)")
    run_cli_successfully("bench", "--weights", small_model, "--sets", "=SUM(1,2)", "--scales=2", "--csv=b.csv")
    records = list(csv.DictReader((tmp_path / "b.csv").read_text().splitlines()))
    assert {record["set"] for record in records} == {"'=SUM(1,2)"}
    assert list(records[0])[:7] == ["method", "set", "scale", "psnr", "ssim", "source", "pictures"]
    assert {"weights", "sha256", "recipe", "iteration", "passes", "engine", "protocol", "peak"} <= records[0].keys()


def test_markdown_marks_the_best_two_and_escapes_names():
    assert format_markdown(HOSTILE_ROWS, []).splitlines()[-4:] == [
        r"| \[a\]\_b\|c \& (measured) | **31.00** / 0.8000 |",
        "| tie (measured) | **31.00** / **0.9000** |",
        "| third (measured) | *30.00* / 0.7000 |",
        "| last (measured) | 29.00 / *0.8500* |",
    ]


def test_latex_marks_the_best_two_and_escapes_names():
    latex = format_latex(HOSTILE_ROWS, ["a\n\\input{b}"])
    assert r"{[}a{]}\_b\textbar{}c \& & $\times$2 & \textbf{31.00} / 0.8000 \\" in latex
    assert r"Method & Scale & 100\% \\" in latex
    assert r"\underline{30.00}" in latex
    assert "\n% a \\input{b}\n" in latex


def test_latex_is_one_table_over_all_scales_with_printable_names():
    latex = format_latex(make_paper_rows(), [])
    names = [line.split(" & ")[0] for line in latex.splitlines() if r"$\times$" in line]
    assert names == [
        "Bicubic",
        r"A+$^\dagger$",
        "HDCN (paper)",
        "HDCN (paper)+",
        "Bicubic",
        "HDCN (paper)",
        "HDCN (paper)+",
    ]
    assert latex.count(r"\begin{tabular}") == 1
    assert r"Method & Scale & Set5 & my\_set \\" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex with booktabs")
def test_latex_compiles(tmp_path):
    (tmp_path / "table.tex").write_text(format_latex(make_paper_rows() + HOSTILE_ROWS, ["a\n\\input{b}"]))
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "main.tex").write_text(document)
    subprocess.run(["pdflatex", "-halt-on-error", "main.tex"], cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)
    assert (tmp_path / "main.pdf").stat().st_size
