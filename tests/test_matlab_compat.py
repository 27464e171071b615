import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers import read_astronaut_image
from matlab_compat import imresize, modcrop, psnr, rgb2ycbcr, shave, ssim, ycbcr2rgb
from matlab_compat.resize import resize_rows
from reference import plain

sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_downscaling_matches_matlab_bit_for_bit(shared, scale):
    paths = sorted((shared / "goldens" / "matlab_imresize" / f"x{scale}").glob("*_HR.png"))
    assert len(paths) == 5
    for path in paths:
        hr_image, lr_image = (np.asarray(Image.open(str(path).replace("_HR", kind))) for kind in ("_HR", "_LR"))
        assert np.array_equal(shave(imresize(hr_image, 1 / scale), 2), shave(lr_image, 2))
        repeated_edges = np.pad(hr_image, [(2 * scale,) * 2] * 2 + [(0, 0)], "edge")  # as the goldens were made
        assert np.array_equal(shave(imresize(repeated_edges, 1 / scale), 2), lr_image)


@given(sizes, st.floats(0.05, 5) | sizes, st.sampled_from([(), (1,), (3,)]))
def test_any_scale_or_size_matches_reference_implementation(shape, scale, channels):
    image = np.random.default_rng(0).random(shape + channels)
    np.testing.assert_allclose(imresize(image, scale), plain.imresize(image, scale), atol=1e-12, strict=True)


@pytest.mark.parametrize("scale", [0.25, 1 / 3, 0.5, 2, 3, 4])
def test_uint8_resize_rounds_after_each_axis(scale):
    image = read_astronaut_image()[:301, :277]
    np.testing.assert_array_equal(imresize(image, scale), plain.imresize(image, scale), strict=True)


@given(sizes, sizes, st.floats(0, 0.99))
def test_resize_rows_matches_rows_of_imresize(shape, size, fraction):
    image = np.random.default_rng(0).random(shape)
    top = int(fraction * size[0])
    rows = resize_rows(lambda first, end: image[first:end], shape, size, top, size[0])
    np.testing.assert_allclose(rows, imresize(image, size)[top:], atol=1e-12)


def test_rgb2ycbcr_returns_bt601_values():
    rgb = np.array([[0, 0, 0], [255, 255, 255], [255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)
    assert rgb2ycbcr(rgb).tolist() == [[16, 128, 128], [235, 128, 128], [81, 90, 240], [145, 54, 34], [41, 240, 110]]
    assert rgb2ycbcr(rgb.astype(np.uint16) * 257)[1].tolist() == [235 * 257, 128 * 257, 128 * 257]


def test_ycbcr_conversion_round_trips():
    image = read_astronaut_image()
    np.testing.assert_allclose(ycbcr2rgb(rgb2ycbcr(image / 255)), image / 255, atol=1e-12)
    assert np.abs(ycbcr2rgb(rgb2ycbcr(image)).astype(int) - image).max() <= 2


def test_psnr_and_ssim_match_reference_implementations():
    hr_image = read_astronaut_image()[:250, :130, 1]
    sr_image = imresize(imresize(hr_image, 0.5), 2)
    assert psnr(sr_image, hr_image) == pytest.approx(plain.psnr(sr_image, hr_image), abs=1e-10)
    assert ssim(sr_image, hr_image) == pytest.approx(plain.ssim(sr_image, hr_image), abs=1e-10)
    assert ssim(sr_image / 255, hr_image / 255) == pytest.approx(ssim(sr_image, hr_image), abs=1e-10)
    assert psnr(np.zeros((4, 4)), np.full((4, 4), 0.1)) == pytest.approx(20)
    assert psnr(hr_image, hr_image) == np.inf


@pytest.mark.parametrize("metric", [psnr, ssim])
def test_floats_up_to_255_require_peak(metric):
    image = read_astronaut_image()[:40, :40, 0]
    reference = read_astronaut_image()[:40, :40, 1]
    with pytest.raises(ValueError):
        metric(image.astype(float), reference.astype(float))
    assert metric(image.astype(float), reference.astype(float), 255) == metric(image, reference)


def test_modcrop_and_shave_return_expected_regions():
    image = np.arange(77).reshape(7, 11)
    assert np.array_equal(modcrop(image, 3), image[:6, :9])
    assert np.array_equal(shave(image, 2), image[2:5, 2:9])
    assert np.array_equal(shave(image, 0), image)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: imresize(a, 0),
        lambda a: imresize(a.astype(int), 2),
        lambda a: rgb2ycbcr(a),
        lambda a: shave(a, 4),
        lambda a: ssim(a, a),
        lambda a: psnr(a, a[1:]),
        lambda a: psnr(a, a.astype(np.uint8)),
    ],
)
def test_bad_arguments_are_rejected(call):
    with pytest.raises((ValueError, TypeError)):
        call(np.zeros((8, 8)))


def test_package_does_not_import_hdcn():
    code = "import sys, matlab_compat; sys.exit('hdcn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_peak_may_be_a_numpy_integer():
    image = np.arange(256, dtype=np.uint8).reshape(16, 16)
    for metric in psnr, ssim:
        assert metric(image, image.T, image.max()) == metric(image, image.T)
