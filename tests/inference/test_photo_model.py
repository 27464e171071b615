"""The quality of the pretrained photo model, as its model card states it."""

from functools import partial

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import minimum_filter

import hdcn
from hdcn.data.degradations import EVERYDAY_DEGRADATIONS
from hdcn.models.architecture import PHOTO
from hdcn.models.loading import load_weights
from hdcn.recipes.loader import load_recipe
from hdcn.training.run_directory import RunDirectory
from hdcn.utils.paths import SAMPLES_DIRECTORY
from helpers import ROOT, read_astronaut_image
from reference.hard_cases import CASES, compute_gain_over_lanczos, make_degraded_pair
from reference.vnni import simulate_vnni

PHOTOS = [
    read_astronaut_image()[40:200, 150:310],
    read_astronaut_image()[300:460, 100:260],
    np.asarray(Image.open(SAMPLES_DIRECTORY / "train" / "chelsea.png").convert("RGB"))[60:220, 100:260],
]
FP32_MODEL = hdcn.Model(precision="fp32")
INT8_MODEL = hdcn.Model(engine="onnxruntime")

# Cases that the current weights fail. The marks are strict, so better weights must remove them.
BELOW_LANCZOS = {("no anti-aliasing", 4)}
known_shortfall = pytest.mark.xfail(strict=True, reason="the pretrained weights score below Lanczos")

both_precisions = pytest.mark.parametrize("model", [FP32_MODEL, INT8_MODEL], ids=["fp32", "int8"])


def test_photo_weights_are_the_last_checkpoint_of_the_committed_run():
    run = RunDirectory(ROOT / "runs" / "photo")
    loaded = load_weights("photo")
    assert (run.recipe, run.start) == (load_recipe("photo-gpu"), None)
    assert (loaded.architecture, loaded.provenance) == (PHOTO, run.make_provenance(run.recipe.iterations))


def test_photo_is_the_default_model():
    lr_image = PHOTOS[0][:24, :24]
    assert np.array_equal(hdcn.upscale(lr_image), hdcn.Model("photo").upscale(lr_image))
    assert not np.array_equal(hdcn.upscale(lr_image), hdcn.Model("hdcn").upscale(lr_image))


@pytest.mark.parametrize("degradation", EVERYDAY_DEGRADATIONS, ids=str)
def test_photo_model_beats_lanczos_on_everyday_degradations_in_both_precisions(degradation):
    make_pair = partial(make_degraded_pair, degradation)
    fp32_gain = compute_gain_over_lanczos(FP32_MODEL, make_pair, PHOTOS, 2)
    assert fp32_gain > 0.65
    assert compute_gain_over_lanczos(INT8_MODEL, make_pair, PHOTOS, 2) > fp32_gain - 0.2


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("case", CASES)
def test_photo_model_is_no_worse_than_lanczos_on_hard_cases(request, case, scale):
    gain = compute_gain_over_lanczos(FP32_MODEL, CASES[case], PHOTOS, scale)
    assert gain > -0.15
    if (case, scale) in BELOW_LANCZOS:
        request.applymarker(known_shortfall)
    assert gain > 0


@pytest.mark.parametrize("weights", ["photo", "hdcn"])
def test_int8_falls_back_to_fp32_for_1_bit_text(weights):
    text, _ = CASES["1-bit text"](PHOTOS[0], 2)
    fp32_model = hdcn.Model(weights, precision="fp32")
    int8_model = hdcn.Model(weights, precision="int8")
    for lr_image in text, ~text:
        assert np.abs(int8_model.upscale(lr_image) / 1 - fp32_model.upscale(lr_image)).max() <= 1


def test_1_bit_text_has_no_ghost_strokes():
    text, _ = CASES["1-bit text"](PHOTOS[0], 2)
    far_from_ink = minimum_filter(text.repeat(2, axis=0).repeat(2, axis=1), (3, 3, 1)) == 255
    for ink in ~FP32_MODEL.upscale(text), FP32_MODEL.upscale(~text):
        assert (ink[far_from_ink] > 40).mean() < 0.001


def assert_int8_is_near_fp32(int8_model, case, max_error):
    for lr_image, _ in (CASES[case](photo, 2) for photo in PHOTOS):
        errors = np.abs(int8_model.upscale(lr_image) / 1 - FP32_MODEL.upscale(lr_image))
        assert errors.max() <= max_error
        assert errors.mean() < 1


@pytest.mark.parametrize("case", CASES)
def test_int8_is_near_fp32_on_hard_cases(case):
    max_error = 32 if case == "pixel art" else 24  # pixel art reaches 25 with AVX2's 7-bit weights
    assert_int8_is_near_fp32(INT8_MODEL, case, max_error)


@pytest.mark.parametrize("case", CASES)
def test_vnni_int8_is_near_fp32_on_hard_cases(case):
    with simulate_vnni():
        assert_int8_is_near_fp32(hdcn.Model(engine="onnxruntime"), case, 16)


@both_precisions
def test_every_flat_color_stays_flat_up_to_the_border(model):
    corners = 255 * np.indices((2, 2, 2)).reshape(3, -1).T
    for color in [*corners, *np.random.default_rng(0).integers(256, size=(60, 3))]:
        assert (model.upscale(np.full((9, 9, 3), color, np.uint8), 4) == color).all()
    assert (model.upscale(np.full((9, 9, 3), (1234, 40000, 65535), np.uint16)) == (1234, 40000, 65535)).all()


@both_precisions
@pytest.mark.parametrize("slope", [0.05, 0.3, 1.5])
def test_gradient_has_no_banding(model, slope):
    def make_ramp(scale):
        positions = (np.arange(96 * scale) + 0.5) / scale
        return (40 + slope * np.add.outer(0.3 * positions, positions)[..., None] * [1, 0.8, 0.6]) + [0, 20, 50]

    lr_image = np.rint(make_ramp(1)).astype(np.uint8)
    errors = (model.upscale(lr_image) - make_ramp(2))[4:-4, 4:-4]
    assert np.abs(errors).max() < 2
    assert errors.std() < 1.5 * (lr_image - make_ramp(1)).std()


@both_precisions
def test_gray_beside_color_stays_gray(model):
    image = PHOTOS[0].copy()
    image[:, :100] = image[:, :100, 1:2]
    tint = np.ptp(model.upscale(image)[:, :170], axis=2)
    assert tint.mean() < 0.7


@pytest.mark.parametrize("weights", ["photo", "hdcn"])
@pytest.mark.parametrize("colors", [(76, 150), (30, 230), (0, 200), ((220, 10, 10), (10, 220, 10))], ids=str)
def test_default_precision_matches_fp32_on_dithered_input(weights, colors):
    is_odd = (np.indices((48, 48)).sum(axis=0) % 2)[..., None]
    checkerboard = np.where(is_odd, *colors).astype(np.uint8)
    actual = hdcn.Model(weights, engine="onnxruntime").upscale(checkerboard)
    np.testing.assert_allclose(actual, hdcn.Model(weights, precision="fp32").upscale(checkerboard), atol=1)


def test_photo_without_dithering_runs_in_int8():
    assert not np.array_equal(
        INT8_MODEL.upscale(PHOTOS[0]), hdcn.Model(engine="onnxruntime", precision="fp32").upscale(PHOTOS[0])
    )
