"""Tiled upscaling against the definition of the cascade, for both upscalers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdcn.errors import ArgumentError
from hdcn.image_io.dihedral import apply_dihedral_transform, invert_dihedral_transform
from hdcn.inference.cascade import count_output_pixels, list_pass_sizes
from hdcn.inference.upscaler import open_upscaler
from helpers import make_small_weights, read_astronaut_image
from matlab_compat import imresize

LUMA_WEIGHTS = make_small_weights()
RGB_WEIGHTS = make_small_weights((8, 8, 8, 12))
FACE = read_astronaut_image()[80:100, 190:220]

lengths = st.integers(1, 16)
scales = st.sampled_from([2, 3, 4, 5])
tile_sizes = st.integers(3, 50)
both_networks = pytest.mark.parametrize("weights", [LUMA_WEIGHTS, RGB_WEIGHTS], ids=["luma", "rgb"])


@pytest.mark.parametrize(("scale", "pass_count"), [(2, 1), (3, 2), (4, 2), (5, 3), (8, 3)])
def test_cascade_stops_at_the_first_sufficient_power_of_two(scale, pass_count):
    assert list_pass_sizes((1, 3), (scale, 3 * scale)) == [(2, 6), (4, 12), (8, 24)][:pass_count]


@given(lengths, lengths, scales, tile_sizes)
def test_tiled_luma_upscaler_matches_the_untiled_cascade(height, width, scale, tile):
    upscaler = open_upscaler(LUMA_WEIGHTS, "onnxruntime", "fp32", tile)
    lr_image = np.random.default_rng(0).random((height, width), np.float32)
    output_size = (height * scale, width * scale)
    expected = lr_image
    while len(expected) < height * scale:
        expected = imresize(expected, 2)
        expected += upscaler.engine.compute_residual(expected[None])[0]

    pixel_counts = []
    actual = upscaler.upscale_y_channel(lr_image, output_size, pixel_counts.append)
    np.testing.assert_allclose(actual, imresize(expected, output_size), atol=1e-5)
    assert sum(pixel_counts) == count_output_pixels(lr_image.shape, output_size)


@given(st.integers(2, 16), lengths, scales, tile_sizes)
def test_tiled_rgb_upscaler_matches_the_untiled_cascade(height, width, scale, tile):
    upscaler = open_upscaler(RGB_WEIGHTS, "onnxruntime", "fp32", tile)
    lr_image = np.random.default_rng(0).uniform(0.3, 0.7, (height, width, 3)).astype(np.float32)
    output_size = (height * scale, width * scale)
    expected = lr_image
    while len(expected) < height * scale:
        padded = np.pad(expected, [(2, 2), (2, 2), (0, 0)], "edge")
        subpixels = upscaler.engine.compute_residual(padded.transpose(2, 0, 1).copy()).reshape(
            3, 2, 2, *expected.shape[:2]
        )
        expected = imresize(padded, 2)[4:-4, 4:-4]
        expected = (expected + subpixels.transpose(3, 1, 4, 2, 0).reshape(expected.shape)).clip(0, 1)

    pixel_counts = []
    actual = upscaler.upscale_image(lr_image, output_size, pixel_counts.append)
    np.testing.assert_allclose(actual, imresize(expected, output_size).clip(0, 1), atol=1e-5)
    assert sum(pixel_counts) == count_output_pixels(lr_image.shape[:2], output_size)


def test_single_pass_runs_the_network_once_on_the_full_bicubic_upscale():
    upscaler = open_upscaler(LUMA_WEIGHTS, "ncnn", "fp32", single_pass=True)
    lr_image = FACE[..., 0] / np.float32(255)
    expected = upscaler.engine(imresize(lr_image, 3))
    np.testing.assert_allclose(upscaler.upscale_y_channel(lr_image, (60, 90)), expected, atol=1e-5)


def test_single_pass_is_rejected_for_an_rgb_network():
    with pytest.raises(ArgumentError) as raised:
        open_upscaler(RGB_WEIGHTS, "ncnn", "fp32", single_pass=True)
    assert raised.value.parameter == "single_pass"


@both_networks
@pytest.mark.parametrize("ensemble", [True, False])
def test_only_the_ensemble_is_equivariant_to_rotation(weights, ensemble):
    upscaler = open_upscaler(weights, "ncnn", "fp32")
    lr_image = np.random.default_rng(0).random((9, 9, 3), np.float32)
    rotated_after = np.rot90(upscaler.upscale_image(lr_image, (18, 18), ensemble=ensemble))
    rotated_before = upscaler.upscale_image(np.rot90(lr_image), (18, 18), ensemble=ensemble)
    assert np.allclose(rotated_after, rotated_before, atol=1e-5) == ensemble


@both_networks
def test_y_channel_ensemble_is_the_mean_over_the_dihedral_transforms(weights):
    upscaler = open_upscaler(weights, "ncnn", "fp32", tile=10)
    lr_image = np.random.default_rng(0).uniform(0.3, 0.7, (9, 13)).astype(np.float32)
    outputs = []
    for index in range(8):
        transformed = apply_dihedral_transform(lr_image, index)
        output_size = (2 * transformed.shape[0], 2 * transformed.shape[1])
        outputs.append(invert_dihedral_transform(upscaler.upscale_y_channel(transformed, output_size), index))
    actual = upscaler.upscale_y_channel(lr_image, (18, 26), ensemble=True)
    np.testing.assert_allclose(actual, np.mean(outputs, axis=0), atol=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_rgb_upscaler_treats_gray_like_three_equal_channels(precision):
    upscaler = open_upscaler(RGB_WEIGHTS, "onnxruntime", precision)
    gray = FACE[..., :1]
    expected = upscaler.upscale_image(gray, (60, 90)).repeat(3, axis=2)
    np.testing.assert_array_equal(upscaler.upscale_image(gray.repeat(3, axis=2), (60, 90)), expected)


def test_rgb_upscaler_scales_12_bit_data_to_the_16_bit_range():
    upscaler = open_upscaler(RGB_WEIGHTS, "ncnn", "fp32")
    image = FACE * np.uint16(12)
    expected = upscaler.upscale_image(image * 16, (40, 60)) / 16
    np.testing.assert_allclose(upscaler.upscale_image(image, (40, 60)), expected, atol=0.51)


@pytest.mark.parametrize("parallel", [True, False])
def test_progress_callback_error_cancels_within_a_tile(parallel):
    pixel_counts = []

    def interrupt(pixel_count):
        pixel_counts.append(pixel_count)
        if len(pixel_counts) > 4:
            raise KeyboardInterrupt

    upscaler = open_upscaler(RGB_WEIGHTS, "ncnn", "fp32", parallel=parallel)
    with pytest.raises(KeyboardInterrupt):
        upscaler.upscale_image(read_astronaut_image()[:300, :300], (600, 600), interrupt)
    assert not any(pixel_counts)


@pytest.mark.parametrize("dtype", [">u2", ">f4"])
def test_dark_image_keeps_its_byte_order(dtype):
    image = (FACE * (12.0 if dtype == ">u2" else 1 / 4000)).astype(dtype)
    assert open_upscaler(RGB_WEIGHTS, "ncnn", "fp32").upscale_image(image, (40, 60)).dtype == dtype


@both_networks
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_float_alpha_stays_fully_opaque_and_fully_transparent(weights, dtype):
    image = np.zeros((12, 12, 2), dtype)
    image[:, :6] = 1
    alpha = open_upscaler(weights, "ncnn", "fp32").upscale_image(image, (36, 36))[..., 1]
    assert alpha[:, :12].min() >= 1 - 1e-6
    assert not alpha[:, 24:].any()
