import json
import shutil
from dataclasses import replace

import pytest

import hdcn
from hdcn.errors import DatasetError
from hdcn.experiments import records
from hdcn.experiments.reproduction_page import PAGE_NAME, generate_reproduction_files
from hdcn.models.loading import load_weights
from helpers import ROOT


@pytest.fixture
def records_directory(tmp_path, monkeypatch):
    directory = shutil.copytree(ROOT / "runs", tmp_path / "runs")
    monkeypatch.setattr(records, "RECORDS_DIRECTORY", directory)
    return directory


def test_committed_page_matches_the_records():
    """If this fails, run `python -m hdcn.experiments.reproduction_page`."""
    files = generate_reproduction_files()
    assert (ROOT / "docs" / PAGE_NAME).read_text(encoding="utf-8") == files[PAGE_NAME].decode()
    committed_plots = {f"reproduction/{path.name}" for path in (ROOT / "docs" / "reproduction").iterdir()}
    assert committed_plots == set(files) - {PAGE_NAME}


def test_recorded_run_and_shards_belong_to_the_pretrained_paper_model():
    experiment = records.find_experiment({"paper": load_weights("paper")}, use_work_directory=False)
    assert experiment.run.directory == ROOT / "runs" / "paper"
    assert experiment.shards.delta_histogram.counts.sum() == experiment.shards.counts["patches"]
    assert bool(experiment.ablation) == (ROOT / "runs" / "ablation").exists()


def test_page_changes_with_a_log_that_only_a_plot_shows(records_directory):
    expected = generate_reproduction_files()[PAGE_NAME]
    path = records_directory / "paper" / "log.csv"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:2] + lines[3:]))
    assert generate_reproduction_files()[PAGE_NAME] != expected


def test_page_shows_recorded_scores_and_rejects_those_of_other_weights(records_directory, validation, small_model):
    path = records_directory / "paper" / "scores.json"
    options = {"sets": validation, "scales": 2, "outputs": {"json": path}, "overwrite": True}
    row = hdcn.bench("paper", **options).rows[1]
    assert records.read_score_rows(path)[1] == replace(row, settings=replace(row.settings, border=2))
    assert f"{row.psnr:.2f}" in generate_reproduction_files()[PAGE_NAME].decode()
    hdcn.bench(small_model, **options)
    with pytest.raises(DatasetError) as raised:
        generate_reproduction_files()
    assert raised.value.value == path


def test_page_rejects_a_run_of_other_weights(records_directory):
    path = records_directory / "paper" / "run.json"
    record = json.loads(path.read_text())
    record["recipe"]["depth"] = 20
    path.write_text(json.dumps(record))
    with pytest.raises(DatasetError) as raised:
        generate_reproduction_files()
    assert raised.value.value == path.parent
