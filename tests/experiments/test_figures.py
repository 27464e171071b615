import shutil

import numpy as np
import pytest
from PIL import Image

import hdcn
from hdcn.caffe_backend.net_prototxt import generate_deploy_prototxt
from hdcn.errors import ArgumentError, DatasetError, OutputExistsError
from hdcn.experiments.figures import Box, draw_overview, find_detailed_box, write_figure
from hdcn.models.weights import infer_architecture
from helpers import get_cli_error, make_small_weights, run_cli, run_cli_successfully


@pytest.fixture
def command(validation, small_model, tmp_path):
    image = validation / "face.png"
    return ["figure", "--image", image, "--scale=3", "--weights", small_model, "-o", tmp_path / "figure.png"]


def read_psnrs(output):
    return {line.rpartition(": ")[0]: float(line.split()[-3]) for line in output.splitlines()[1:-1]}


def test_figure_shows_the_images_and_scores_of_bench(validation, small_model, tmp_path):
    scores = hdcn.bench(small_model, sets=validation, scales=3, save=tmp_path / "saved")
    box = Box(5, 10, 30, 20)
    comparison = write_figure(
        validation / "face.png",
        3,
        tmp_path / "figure.png",
        weights={"ours": small_model},
        results={"external": tmp_path / "saved" / "bicubic"},
        box=box,
    )
    assert [panel.name for panel in comparison.panels] == ["ground truth", "bicubic", "external", "ours"]
    expected_psnrs = [scores.rows[index].psnr for index in (0, 0, 1)]
    assert [panel.score.psnr for panel in comparison.panels[1:]] == pytest.approx(expected_psnrs, abs=0.005)
    saved_image = Image.open(next((tmp_path / "saved" / "model").rglob("face.png")))
    assert np.array_equal(comparison.panels[-1].image, saved_image)

    rows, columns = np.nonzero((draw_overview(comparison, 640) != comparison.panels[0].image).any(axis=2))
    assert (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1) == box


def test_default_box_is_on_the_detail():
    image = np.full((120, 160), 128, np.uint8)
    image[60:100, 100:140] = np.random.default_rng(0).integers(0, 256, (40, 40))
    assert find_detailed_box(image, 40) == Box(100, 60, 40, 40)


@pytest.mark.parametrize(("name", "signature"), [("f.png", b"\x89PNG"), ("f.PDF", b"%PDF")])
def test_figure_format_follows_the_suffix_and_names_stay_text(command, small_model, tmp_path, name, signature):
    run_cli_successfully(*command, "--weights", rf"$\bad{{$={small_model}", "-o", tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(signature)


def test_figure_runs_a_deploy_prototxt_in_caffe(caffe, command, tmp_path):
    deploy = tmp_path / "deploy.prototxt"
    prototxt = generate_deploy_prototxt(infer_architecture(make_small_weights()))
    deploy.write_text(prototxt)
    expected = read_psnrs(run_cli_successfully(*command).out)
    assert read_psnrs(run_cli_successfully(*command, "--deploy", deploy).out) == pytest.approx(expected, abs=0.011)
    deploy.write_text(prototxt.replace("operation: SUM", "operation: SUM coeff: 0.5 coeff: 1"))
    assert read_psnrs(run_cli_successfully(*command, "--deploy", deploy).out)["model"] != expected["model"]


@pytest.mark.parametrize(
    ("option", "error_type", "parameter"),
    [
        ("--box=0,0,64,10", ArgumentError, "box"),  # the image is 63 pixels wide when cropped for x3
        ("--box=5,5,0,10", ArgumentError, "box"),
        ("--out=figure.jpg", ArgumentError, "out"),
        ("--image=missing.png", DatasetError, "image"),
    ],
)
def test_figure_rejects_an_invalid_option(command, tmp_path, option, error_type, parameter):
    assert get_cli_error(error_type, *command, option).parameter == parameter
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("option", ["--box=1,2,3", "--scale=2,3"])
def test_figure_rejects_a_malformed_option(command, option):
    assert run_cli(*command, option).status == 2


def test_figure_replaces_only_its_own_output(command, validation, tmp_path):
    for _ in range(2):
        run_cli_successfully(*command)
    (tmp_path / "figure.png").write_text("mine")
    assert get_cli_error(OutputExistsError, *command).value == tmp_path / "figure.png"
    image = validation / "face.png"
    assert get_cli_error(OutputExistsError, *command, "--overwrite", "-o", image).value == image


def copy_face(validation, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(validation / "face.png", path)


@pytest.mark.parametrize("name", ["LR/face.png", "LR_bicubic/X4/facex4.png", "BIx4/face.png", "a/face_SRF_2_LR.png"])
def test_figure_rejects_an_lr_image_as_bench_does(command, validation, tmp_path, name):
    path = copy_face(validation, tmp_path / name)
    assert get_cli_error(DatasetError, "bench", "--sets", path.parent).parameter == "role"
    error = get_cli_error(DatasetError, *command, "--image", path)
    assert (error.parameter, error.value) == ("role", path)
    assert not (tmp_path / "figure.png").exists()


@pytest.mark.parametrize(("hr_name", "name"), [("face.png", "face_x2.png"), ("face_GT.png", "face_bicubic.png")])
def test_figure_warns_of_an_image_named_after_a_ground_truth(command, validation, tmp_path, hr_name, name):
    hr_path, path, _ = (copy_face(validation, tmp_path / "a" / each) for each in (hr_name, name, "unpaired_LR.png"))
    assert str(path) in run_cli_successfully(*command, "--image", path).err
    assert str(hr_path) not in run_cli_successfully(*command, "--image", hr_path).err
