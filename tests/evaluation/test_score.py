"""`hdcn score`, and the metrics."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import hdcn
from hdcn.errors import ArgumentError, DatasetError
from hdcn.evaluation.metrics import compute_score, psnr, ssim
from hdcn.image_io.y_channel import convert_to_y_channel
from helpers import get_cli_error, read_astronaut_image, run_cli, run_cli_successfully
from matlab_compat import imresize
from reference import plain

HR_IMAGE = read_astronaut_image()[60:127, 180:250]
CROPPED = HR_IMAGE[:64, :68]
SR_IMAGE = imresize(imresize(CROPPED, 1 / 4), 4)
RESULT_NAME = "results/baby_x4_SwinIR.png"
HR_NAME = "originals/baby_GT.bmp"


def write_images(directory, images):
    for name, pixels in images.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / name)


def expand_gray(pixels):
    return np.dstack([pixels] * 3)


@pytest.fixture
def root(tmp_path_factory):
    """Unlike tmp_path, its name does not repeat the labels in the test's name."""
    return tmp_path_factory.mktemp("score")


@pytest.fixture
def directories(root):
    write_images(root, {RESULT_NAME: SR_IMAGE, HR_NAME: HR_IMAGE})
    return root / "results", root / "originals"


# From BasicSR 1.4.2's calculate_psnr and calculate_ssim on these two images.
@pytest.mark.parametrize(
    ("channels", "border", "expected"),
    [("luminance", 4, (27.40392, 0.794286)), ("rgb", 4, (25.66643, 0.772690)), ("luminance", 0, (27.13717, 0.785664))],
)
def test_score_and_metrics_agree_with_basicsr(directories, root, channels, border, expected):
    options = f"--channels={channels}", f"--border={border}", "--json", root / "s.json"
    output = run_cli_successfully("score", *directories, "--scale=4", *options).out
    (row,) = json.loads((root / "s.json").read_text())
    assert (row["psnr"], row["ssim"]) == pytest.approx(expected, abs=2e-5)
    assert (row["method"], row["scale"], row["channels"], row["border"]) == ("results", 4, channels, border)
    assert {"luminance": "unrounded Y", "rgb": "RGB"}[channels] in output
    actual = [metric(SR_IMAGE, CROPPED, channels=channels, border=border) for metric in (psnr, ssim)]
    assert actual == [row["psnr"], row["ssim"]]


@pytest.mark.parametrize("options", [{}, {"channels": "rounded"}, {"channels": "luminance"}, {"channels": "rgb"}])
def test_score_and_bench_agree_by_default_and_on_all_channels(directories, options):
    results, originals = directories
    expected = hdcn.bench([], sets=originals, scales=4, results={"results": results}, **options).pictures[-1]
    with ThreadPoolExecutor() as pool:
        assert pool.submit(hdcn.score, *directories, 4, **options).result().pictures == [expected]


@pytest.mark.parametrize(("name", "pixels"), [(RESULT_NAME, SR_IMAGE), (HR_NAME, HR_IMAGE)])
def test_either_side_of_a_color_pair_may_be_stored_as_y(directories, root, name, pixels):
    expected = hdcn.score(*directories, 4).rows
    write_images(root, {name: convert_to_y_channel(pixels)})
    assert hdcn.score(*directories, 4).rows == expected
    assert get_cli_error(DatasetError, "score", *directories, "--scale=4", "--channels=rgb").parameter == "channels"


@pytest.mark.parametrize("channels", ["rounded", "luminance", "rgb"])
@pytest.mark.parametrize("expanded_name", [RESULT_NAME, HR_NAME])
@pytest.mark.parametrize("contrast", [0.8, 1, 1.4])
def test_gray_image_scores_the_same_from_one_channel_or_three(directories, root, expanded_name, contrast, channels):
    """At contrasts other than 1, converting one side to Y would raise the score."""
    hr_image = HR_IMAGE[..., 0] // 2 + 64
    sr_image = (128 + contrast * (SR_IMAGE[..., 0] / 2 - 64)).astype(np.uint8)
    images = {RESULT_NAME: sr_image, HR_NAME: hr_image}
    write_images(root, images | {expanded_name: expand_gray(images[expanded_name])})
    actual = hdcn.score(*directories, 4, channels=channels).rows[0].psnr
    assert actual == pytest.approx(psnr(sr_image, hr_image[:64, :68], border=4), abs=1e-9)


def test_gray_scene_in_a_dataset_of_y_files_is_compared_as_y(directories, root):
    hr_image, sr_image = (expand_gray(pixels[..., 0]) for pixels in (CROPPED, SR_IMAGE))
    write_images(root, {"originals/fog.png": hr_image, "results/fog.png": sr_image})
    expected = hdcn.score(*directories, 4).pictures
    write_images(root, {"originals/fog.png": convert_to_y_channel(hr_image), HR_NAME: convert_to_y_channel(HR_IMAGE)})
    assert hdcn.score(*directories, 4).pictures == expected


@pytest.mark.parametrize(
    ("name", "pixels", "parameter", "path"),
    [
        ("originals/bird.png", HR_IMAGE, "result", "originals/bird.png"),
        ("results/babyx4.png", SR_IMAGE, "results", HR_NAME),
        (RESULT_NAME, HR_IMAGE, "size", RESULT_NAME),
        (RESULT_NAME, SR_IMAGE[5:-5, 5:-5], "size", RESULT_NAME),
        (RESULT_NAME, SR_IMAGE[..., 0].astype(np.uint16), "bit_depth", RESULT_NAME),
        (RESULT_NAME, np.asarray(Image.fromarray(SR_IMAGE).convert("L")), "range", RESULT_NAME),
    ],
)
def test_unsuitable_result_raises_with_its_path(directories, root, name, pixels, parameter, path):
    write_images(root, {name: pixels})
    error = get_cli_error(DatasetError, "score", *directories, "--scale=4")
    assert (error.parameter, error.value) == (parameter, root / path)


def test_unrounded_y_of_a_y_channel_file_is_reported_as_rounded(directories, root):
    assert not any("channels=" in warning for warning in hdcn.score(*directories, 4, channels="luminance").remarks)
    expected = hdcn.score(*directories, 4)
    write_images(root, {RESULT_NAME: convert_to_y_channel(SR_IMAGE)})
    actual = hdcn.score(*directories, 4, channels="luminance")
    assert actual.pictures == expected.pictures
    assert any("channels=luminance" in warning for warning in actual.remarks)


def test_empty_path_is_not_the_working_directory(directories, monkeypatch):
    monkeypatch.chdir(directories[0])
    assert run_cli("score", "", directories[1], "--scale=4").status == 2


def test_result_with_shaved_border_scores_the_same(directories, root):
    expected = hdcn.score(*directories, 4).rows
    write_images(root, {RESULT_NAME: SR_IMAGE[4:-4, 4:-4]})
    assert hdcn.score(*directories, 4).rows == expected
    assert get_cli_error(DatasetError, "score", *directories, "--scale=4", "--border=0").parameter == "size"


def test_result_for_another_scale_is_named_and_not_scored(directories, root):
    expected = hdcn.score(*directories, 4).rows
    write_images(root, {"results/baby_x2_SwinIR.png": HR_IMAGE})
    scores = hdcn.score(*directories, 4)
    assert scores.rows == expected
    assert "baby_x2_SwinIR.png" in scores.remarks[-1]


@pytest.mark.parametrize(
    ("results", "originals"), [("SR", "HR"), ("SR/x4", "HR"), ("SR", "HR/x4"), ("", ""), ("SR", "")]
)
def test_rcan_layout_selects_the_files_of_the_scale(root, results, originals):
    write_images(root, {"HR/x4/a_HR_x4.png": CROPPED, "SR/x4/a_RCAN_x4.png": SR_IMAGE})
    write_images(root, {"HR/x2/a_HR_x2.png": HR_IMAGE, "SR/x2/a_RCAN_x2.png": HR_IMAGE})
    assert hdcn.score(root / results, root / originals, 4).rows[0].psnr == psnr(SR_IMAGE, CROPPED, border=4)


def test_selfexsr_layout_has_results_beside_the_pairs(root):
    images = {"HR": CROPPED, "LR": CROPPED[::4, ::4], "Mine": SR_IMAGE}
    write_images(root, {f"img_001_SRF_4_{name}.png": pixels for name, pixels in images.items()})
    expected = psnr(SR_IMAGE, CROPPED, border=4)
    scores = hdcn.score(root, root, 4)
    assert scores.rows[0].psnr == expected
    assert any("SRF_4_HR.png" in note and "SRF_4_Mine.png" in note for note in scores.notes)
    write_images(root, {"img_001_SRF_4_Other.png": ~SR_IMAGE})
    assert get_cli_error(DatasetError, "score", root, root, "--scale=4").parameter == "results"
    row = hdcn.score(root / "*_Mine.png", root, 4).rows[0]
    assert (row.method, row.psnr) == ("Mine", expected)


def test_result_of_a_neighboring_dataset_is_not_used(root):
    write_images(root, {"day/0.png": CROPPED, "night/0.png": ~CROPPED, "out/day/0.png": SR_IMAGE})
    assert hdcn.score(root / "out", root / "day", 4).rows[0].psnr == psnr(SR_IMAGE, CROPPED, border=4)
    assert get_cli_error(DatasetError, "score", root / "out", root / "night", "--scale=4").value == root / "night/0.png"


@pytest.mark.parametrize(("shift", "warning_count"), [(0, 0), (3, 1)])
def test_result_below_the_baseline_gets_a_warning(directories, root, shift, warning_count):
    write_images(root, {RESULT_NAME: np.roll(SR_IMAGE // 2 + CROPPED // 2, shift, axis=1)})
    results, originals = directories
    for scores in hdcn.score(*directories, 4), hdcn.bench([], sets=originals, scales=4, results={"results": results}):
        assert len(scores.remarks) == warning_count
        assert all("results gains nothing on bicubic" in remark for remark in scores.remarks)


def test_copy_of_the_ground_truth_gets_a_warning(directories, root):
    shutil.copytree(directories[1], root / "copy")
    scores = hdcn.score(root / "copy", directories[1], 1)
    assert scores.rows[0].psnr == np.inf
    assert "baby_GT.bmp" in scores.remarks[0]


@given(st.integers(11, 220), st.integers(11, 40))
def test_ssim_with_opencv_matches_the_definition(height, width):
    image, reference = np.random.default_rng(0).integers(0, 256, (2, height, width), np.uint8)
    assert compute_score(image, reference, 0).ssim == pytest.approx(plain.ssim(image, reference), abs=1e-10)


def test_ssim_is_the_same_without_opencv(directories, monkeypatch):
    expected = hdcn.score(*directories, 4).rows[0].ssim
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert hdcn.score(*directories, 4).rows[0].ssim == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("metric", [psnr, ssim])
def test_metrics_of_floats_equal_those_of_integers(metric):
    expected = metric(SR_IMAGE, CROPPED, channels="luminance")
    assert metric(SR_IMAGE / 255, CROPPED / 255) == pytest.approx(expected)


@pytest.mark.parametrize("metric", [psnr, ssim])
@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("image", "a.png"),
        ("image", SR_IMAGE[1:]),
        ("image", SR_IMAGE / 255),
        ("image", SR_IMAGE.transpose(2, 0, 1)),
        ("reference", CROPPED.astype(float)),
        ("reference", CROPPED.astype(int)),
        ("channels", "y"),
        ("border", 32),
        ("border", 1.5),
        ("peak", "255"),
        ("peak", 1),
        ("peak", 65535),
        ("border", True),
    ],
)
def test_metrics_reject_invalid_arguments(metric, parameter, value):
    with pytest.raises(ArgumentError) as raised:
        metric(**{"image": SR_IMAGE, "reference": CROPPED} | {parameter: value})
    assert raised.value.parameter == parameter


@pytest.mark.parametrize("parameter", ["results", "originals", "scale", "channels", "border", "peak", "outputs"])
def test_score_rejects_an_argument_of_the_wrong_type(directories, parameter):
    with pytest.raises(ArgumentError) as raised:
        hdcn.score(**{"results": directories[0], "originals": directories[1], "scale": 4} | {parameter: SR_IMAGE[0, 0]})
    assert raised.value.parameter == parameter
