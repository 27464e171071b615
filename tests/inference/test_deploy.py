"""Upscaling with a user's own deploy prototxt, in real Caffe."""

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import correlate

import hdcn
from hdcn.errors import ArgumentError, WeightsError
from hdcn.inference.upscaler import open_deploy_upscaler
from hdcn.models.formats.caffe import MESSAGES
from helpers import get_cli_error, read_astronaut_image, run_cli_successfully
from matlab_compat import imresize

FACE = read_astronaut_image()[80:100, 190:220]
KERNELS = np.random.default_rng(0).normal(0, 0.5, (2, 3, 3)).astype(np.float32)
SLOPE = 0.25
PROTOTXT = """
layer { name: "in" type: "Input" top: "y" input_param { shape { dim: 1 dim: 1 dim: 8 dim: 8 } } }
layer { name: "a" type: "Convolution" bottom: "y" top: "a"
        convolution_param { num_output: 1 kernel_size: 3 pad: 1 bias_term: false } }
layer { name: "prelu" type: "PReLU" bottom: "a" top: "a" }
layer { name: "b" type: "Convolution" bottom: "a" top: "b"
        convolution_param { num_output: 1 kernel_size: 3 pad: 1 bias_term: false } }
layer { name: "sum" type: "Eltwise" bottom: "b" bottom: "y" top: "sr" eltwise_param { coeff: 0.1 coeff: 1 } }
"""
NORMALIZATION_LAYER = 'layer { name: "mvn" type: "MVN" bottom: "sr" top: "normalized" }'


@pytest.fixture
def prototxt(tmp_path):
    path = tmp_path / "deploy.prototxt"
    path.write_text(PROTOTXT)
    return path


@pytest.fixture
def caffemodel(tmp_path):
    net = MESSAGES["Net"]()
    for name, layer_type, blob in (
        (b"a", b"Convolution", KERNELS[0, None, None]),
        (b"prelu", b"PReLU", np.array([SLOPE])),
        (b"b", b"Convolution", KERNELS[1, None, None]),
    ):
        net.layer.add(name=name, type=layer_type, blobs=[{"shape": {"dim": blob.shape}, "data": blob.ravel().tolist()}])
    path = tmp_path / "prelu.caffemodel"
    path.write_bytes(net.SerializeToString())
    return path


def run_reference_pass(y_channel):
    bicubic_input = imresize(y_channel, 2)
    hidden = correlate(bicubic_input, KERNELS[0], mode="constant")
    return bicubic_input + 0.1 * correlate(np.where(hidden > 0, hidden, SLOPE * hidden), KERNELS[1], mode="constant")


@pytest.mark.parametrize("tile", [None, 25])
def test_prelu_model_matches_its_definition(caffe, prototxt, caffemodel, tile):
    lr_image = FACE[..., 0] / np.float32(255)
    expected = imresize(run_reference_pass(run_reference_pass(lr_image)), (60, 90))
    actual = open_deploy_upscaler(prototxt, caffemodel, tile=tile).upscale_y_channel(lr_image, (60, 90))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_command_and_model_give_the_same_image(caffe, prototxt, caffemodel, tmp_path):
    Image.fromarray(FACE).save(tmp_path / "a.png")
    run_cli_successfully("upscale", tmp_path / "a.png", "--weights", caffemodel, "--deploy", prototxt)
    expected = hdcn.Model(str(caffemodel), deploy=str(prototxt)).upscale(FACE)
    np.testing.assert_array_equal(Image.open(tmp_path / "a_x2.png"), expected)


def test_net_with_a_global_layer_is_not_tiled(caffe, prototxt, caffemodel):
    prototxt.write_text(PROTOTXT + NORMALIZATION_LAYER)
    lr_image = read_astronaut_image()[:130, :260, 0] / np.float32(255)
    expected = run_reference_pass(lr_image)
    actual = open_deploy_upscaler(prototxt, caffemodel).upscale_y_channel(lr_image, expected.shape)
    np.testing.assert_allclose(actual, (expected - expected.mean()) / expected.std(), atol=1e-2)
    with pytest.raises(ArgumentError) as raised:
        hdcn.Model(caffemodel, deploy=prototxt, tile=50)
    assert (raised.value.parameter, raised.value.value) == ("tile", 50)


@pytest.mark.parametrize(("parameter", "value"), [("weights", None), ("engine", "ncnn"), ("precision", "int8")])
def test_setting_that_deploy_cannot_honor_is_rejected(prototxt, caffemodel, parameter, value):
    with pytest.raises(ArgumentError) as raised:
        hdcn.Model(**{"weights": caffemodel, parameter: value}, deploy=prototxt)
    assert (raised.value.parameter, raised.value.value) == (parameter, value)


def test_prelu_model_without_deploy_is_rejected_with_a_hint(caffemodel):
    error = get_cli_error(WeightsError, "upscale", "a.png", "--weights", caffemodel)
    assert (error.parameter, error.see) == ("prelu", ("deploy",))
