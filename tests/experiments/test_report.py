"""The HTML report: its sources, its exhibits, and the page in a real browser."""

import base64
import io
import json
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.keys import Keys

import hdcn
from hdcn.data.shard_builder import build_shards
from hdcn.data.shard_reader import Shards
from hdcn.errors import ArgumentError, CheckpointError, DatasetError, OutputExistsError
from hdcn.evaluation.methods import ModelMethod
from hdcn.experiments import records
from hdcn.experiments.findings import collect_findings
from hdcn.experiments.report_images import select_example_patches
from hdcn.image_io.y_channel import read_y_channel
from hdcn.models.loading import load_weights
from hdcn.recipes.loader import get_default_data_directory
from hdcn.training.run_directory import RunDirectory
from helpers import ROOT, TINY, TRAINING_IMAGES, get_cli_error, read_astronaut_image, run_cli_successfully

HOSTILE_NAME = "<img src=x onerror=\"document.title='run'\"> & co.png"


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in "headless", "disable-gpu", "disable-background-networking", "disable-component-update", "disable-sync":
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def command(validation, tmp_path, monkeypatch):
    monkeypatch.setenv("HDCN_WORK", str(tmp_path))
    return ["report", "--sets", validation, "--scales=2"]


@pytest.fixture
def render_report(command, tmp_path):
    def render(*options):
        run_cli_successfully(*command, *options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return render


@pytest.fixture
def upscaled_samples(monkeypatch):
    """The samples that any model upscales."""
    samples = []
    upscale = ModelMethod.upscale

    def record_sample(method, sample):
        samples.append(sample)
        return upscale(method, sample)

    monkeypatch.setattr(ModelMethod, "upscale", record_sample)
    return samples


def list_stage_crops(page):
    return re.findall(r"<figcaption>after stage (\d)", page)


def test_default_report_has_the_recorded_exhibits_of_the_paper_model(render_report):
    page = render_report()
    run = RunDirectory(ROOT / "runs" / "paper")
    assert f"{run.data['patches'][0]:,}" in page
    for row in run.log:
        assert row.iteration not in run.recipe.stage_ends or f"{row.psnr:.2f} dB" in page
    assert list_stage_crops(page)[-1] == "3"
    assert "<code>make" not in page
    assert page.index("Claims and verdicts") < page.index("Table 2") < page.index("SHA-256")


def test_weights_of_unknown_origin_get_no_records(small_model, tmp_path, monkeypatch):
    monkeypatch.setenv("HDCN_WORK", str(tmp_path))
    experiment = records.find_experiment({"model": load_weights(small_model)})
    assert experiment[2:] == (None, None, None, [])
    assert {verdict.outcome for verdict in collect_findings(experiment, []).verdicts} == {"not tested"}


def test_run_given_as_weights_shows_its_stages_and_best_checkpoint(ablation, render_report):
    run = RunDirectory(ablation / "gradual-0")
    page = render_report("--weights", run.directory)
    assert list_stage_crops(page) == ["1", "2", "3"]
    assert f"best checkpoint is {run.checkpoints.get_weights_path(run.find_best().iteration)}" in page


def test_missing_checkpoint_is_distinguished_from_an_unfinished_stage(ablation, render_report, tmp_path):
    run = RunDirectory(shutil.copytree(ablation / "gradual-0", tmp_path / "moved"))
    run.checkpoints.get_weights_path(TINY.stage_ends[0]).unlink()
    page = render_report("--run", run.directory)
    assert list_stage_crops(page) == ["2", "3"]
    assert re.findall(r"no checkpoint for stage (\d)", page) == ["1"]
    assert "has not reached" not in page


def test_unfinished_run_names_its_next_stage(shards, validation, render_report, tmp_path):
    settings = {name: value for name, value in TINY.as_dict().items() if name != "base"}
    paths = {"data": shards.directory, "validation": validation, "run": tmp_path / "run"}
    hdcn.train(settings=settings, engine="torch", stage=1, **paths)
    page = render_report("--run", tmp_path / "run")
    assert list_stage_crops(page) == ["1"]
    assert re.findall(r"has not reached the end of stage (\d)", page) == ["2"]


def test_shards_of_another_experiment_are_skipped_or_rejected(ablation, shards, command, tmp_path):
    models = {"model": load_weights(ablation / "gradual-0")}
    directory = get_default_data_directory(TINY)
    build_shards(replace(TINY, part1_delta_o=1.0), [TRAINING_IMAGES], directory)
    assert records.find_experiment(models).shards is None
    error = get_cli_error(DatasetError, *command, "--run", ablation / "gradual-0", "--data", directory)
    assert error.value == directory

    (tmp_path / "fewer").mkdir()
    shutil.copy(TRAINING_IMAGES / "chelsea.png", tmp_path / "fewer")
    build_shards(TINY, [tmp_path / "fewer"], directory)
    assert records.find_experiment(models).shards is None
    build_shards(TINY, [TRAINING_IMAGES], directory)
    assert records.find_experiment(models).shards.sizes == shards.sizes


def test_ablation_of_another_network_is_skipped_or_rejected(ablation, command, tmp_path):
    directory = tmp_path / "ablation"
    directory.mkdir()
    shutil.copy(ablation / "ablation.json", directory)
    assert records.find_experiment({"model": load_weights(ablation / "l2-0")}).ablation.directory == directory
    found = records.find_experiment({"model": load_weights("paper")}).ablation
    assert found is None or found.directory == ROOT / "runs" / "ablation"
    assert get_cli_error(ArgumentError, *command, "--ablation", directory).value == directory


def test_ablation_on_other_images_is_skipped(ablation, command, tmp_path):
    record = json.loads((ablation / "ablation.json").read_text())
    record["data"] |= {"fingerprint": "0", "source": "0"}
    (tmp_path / "ablation").mkdir()
    (tmp_path / "ablation" / "ablation.json").write_text(json.dumps(record))
    assert records.find_experiment({"model": load_weights(ablation / "l2-0")}).ablation is None


def test_run_must_be_that_of_the_weights(ablation, command):
    error = get_cli_error(ArgumentError, *command, "--run", ablation / "gradual-0", "--weights", ablation / "gradual-1")
    assert error.value == ablation / "gradual-0"


def test_cascade_verdict_comes_from_the_record_of_one_model_run_both_ways(
    small_model, validation, tmp_path, monkeypatch
):
    monkeypatch.setattr(records, "RECORDS_DIRECTORY", tmp_path)

    def judge_cascade():
        return collect_findings(records.find_experiment({"model": load_weights("paper")}), []).verdicts[-2]

    assert judge_cascade().outcome == "not tested"
    rows = hdcn.bench(
        small_model, sets=validation, scales=4, passes="both", outputs={"json": tmp_path / "cascade.json"}
    ).rows
    assert judge_cascade().outcome == ("supported" if rows[1].psnr > rows[2].psnr else "contradicted")
    assert f"{rows[1].psnr - rows[2].psnr:+.3f}" in judge_cascade().measurement


@pytest.mark.parametrize(
    ("option", "error_type"), [("data", DatasetError), ("ablation", CheckpointError), ("run", CheckpointError)]
)
def test_named_directory_must_exist(small_model, command, tmp_path, option, error_type):
    error = get_cli_error(error_type, *command, "--weights", small_model, f"--{option}", tmp_path / "missing")
    assert error.value == tmp_path / "missing"


def test_report_rejects_a_pdf_path(command, tmp_path):
    assert get_cli_error(ArgumentError, *command, "--out", tmp_path / "x.pdf").parameter == "out"
    assert not list(tmp_path.iterdir())


def test_report_replaces_only_an_unedited_report(small_model, command, render_report, tmp_path):
    for _ in range(2):
        page = render_report("--weights", small_model)
    (tmp_path / "report.html").write_text(page + "<p>my note", encoding="utf-8")
    assert get_cli_error(OutputExistsError, *command, "--weights", small_model).value == tmp_path / "report.html"


def test_example_patches_share_a_high_delta_o_and_differ_in_delta_r(shards):
    part1_patches, other_patches = select_example_patches(shards)
    assert len(part1_patches) == len(other_patches) == 3
    stored_deltas = np.array(shards.read_deltas()).T
    for patch in part1_patches + other_patches:
        assert patch.delta_o >= 1.2
        assert np.abs(stored_deltas - patch[1:]).max(axis=1).min() < 0.01
    assert min(patch.delta_r for patch in part1_patches) >= 1.2 > max(patch.delta_r for patch in other_patches)


def test_example_patches_of_a_manifest_come_from_the_training_dataset(datasets):
    groups = select_example_patches(Shards(ROOT / "runs" / "paper-data"))
    assert [[patch.image.shape for patch in group] for group in groups] == [[(51, 102)] * 3] * 2


def test_paper_figures_upscale_only_their_own_images(datasets, small_model, upscaled_samples, tmp_path):
    run_cli_successfully("report", "--weights", small_model, "--sets=Set5", "--scales=2", "--out", tmp_path / "r.html")
    sources = [sample.source for sample in upscaled_samples if sample.source.hr_path.parent.name != "Set5"]
    assert [(source.hr_path.stem[:7], source.scale) for source in sources] == [("ppt3", 3), ("img_055", 4), ("3096", 8)]


def test_paper_figures_download_no_other_image_and_survive_a_failed_download(
    shared, small_model, tmp_path, monkeypatch
):
    monkeypatch.setenv("HDCN_CACHE", str(tmp_path))
    directory = tmp_path / "datasets"
    shutil.copytree(shared / "datasets" / "Set5", directory / "Set5")
    (directory / "Set14").mkdir()
    shutil.copy(shared / "datasets" / "Set14" / "ppt3.bmp", directory / "Set14")  # the tests' mirror has no files
    run_cli_successfully("report", "--weights", small_model, "--sets=Set5", "--scales=2", "--out", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert re.findall(r"<figcaption>(\S+), x\d", page) == ["ppt3.bmp"]
    assert page.count("is unavailable") == 2


def test_figure_shows_the_scored_image_which_is_upscaled_once(
    small_model, validation, render_report, upscaled_samples, tmp_path, monkeypatch
):
    monkeypatch.setenv("HDCN_CACHE", str(tmp_path / "cache"))
    pages = []
    for expected_count in 1, 2:  # the second report has cached scores, and only its figure needs the model
        pages.append(render_report("--weights", small_model))
        assert len(upscaled_samples) == expected_count
    assert pages[0] == pages[1]
    hdcn.bench(small_model, sets=validation, scales=2, save=tmp_path / "saved")
    encoded = re.search(r'<img alt="model" src="data:image/png;base64,([^"]*)', pages[0])[1]
    saved_path = next((tmp_path / "saved" / "model").rglob("face.png"))
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(encoded))), Image.open(saved_path))


@pytest.mark.parametrize("kind", ["everyday", "16-bit pairs", "Y-channel results"])
def test_external_method_is_shown_beside_the_model(ablation, tmp_path, kind):
    face = read_astronaut_image()[60:124, 180:244]
    gray_16_bits = face[..., 0].astype(np.uint16) * 16
    files = (
        {"HR/a.png": gray_16_bits, "LR/a.png": gray_16_bits[::2, ::2]} if kind == "16-bit pairs" else {"a.png": face}
    )
    for name, pixels in files.items():
        (tmp_path / "set" / name).parent.mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / "set" / name)
    options = ["--weights", ablation / "gradual-0", "--sets", tmp_path / "set", "--scales=2"]
    options += ["--protocol=everyday"] * (kind == "everyday")
    run_cli_successfully("bench", *options, "--save", tmp_path / "saved")
    results = tmp_path / "saved" / "bicubic"
    if kind == "Y-channel results":
        path = next(results.rglob("a.png"))
        Image.fromarray(read_y_channel(path)).save(path)
    run_cli_successfully("report", *options, f"--results=External={results}", "--out", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert re.search(r"<figcaption>External\n\d\d\.\d\d / 0", page)
    assert page.count('class="layer"') == 4


def test_page_is_self_contained_and_escapes_names(browser, ablation, shards, validation, tmp_path):
    directory = tmp_path / "<b>mine"
    directory.mkdir()
    shutil.copy(validation / "face.png", directory / HOSTILE_NAME)
    inputs = ["--run", ablation / "gradual-0", "--data", shards.directory, "--ablation", ablation]
    run_cli_successfully("report", *inputs, "--sets", directory, "--scales=2,3", "--out", tmp_path / "r.html")
    browser.get((tmp_path / "r.html").as_uri())
    text = browser.find_element("tag name", "body").text
    for expected in HOSTILE_NAME, "<b>mine", f"{shards.sizes[0]:,}", "after stage 3", "2 seeds":
        assert expected in text
    assert browser.title != "run"
    assert browser.execute_script("return [...document.images].every(i => i.naturalWidth && i.src.startsWith('data:'))")

    browser.find_element("tag name", "summary").click()
    baseline_image = browser.find_element("css selector", ".stack img + img")
    width = baseline_image.size["width"]
    clip_path = baseline_image.value_of_css_property("clip-path")
    browser.find_element("class name", "split").send_keys(Keys.HOME)
    assert baseline_image.value_of_css_property("clip-path") != clip_path
    browser.find_element("class name", "zoom").send_keys(Keys.END)
    assert baseline_image.size["width"] == 8 * width
