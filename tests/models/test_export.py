"""Exported models, run by other programs, and `hdcn.nn.Net`."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch

from hdcn.errors import ArgumentError, OutputExistsError
from hdcn.inference.engines.choose import open_engine
from hdcn.models.architecture import HDCN, Architecture
from hdcn.models.formats.caffe import encode_caffemodel
from hdcn.models.loading import load_weights
from hdcn.models.weights import infer_architecture
from hdcn.nn import Net
from helpers import get_cli_error, make_small_weights, run_cli_successfully

RUN_STOCK_CAFFE = """import caffe, numpy
net = caffe.Net("deploy.prototxt", "deploy.caffemodel", caffe.TEST)
inputs = numpy.load("in.npy")
net.blobs["data"].reshape(*inputs.shape)
numpy.save("out.npy", net.forward(data=inputs)["output"])"""


class Sample(NamedTuple):
    """The arrays are NCHW batches of one image."""

    weights_path: Path
    architecture: Architecture
    inputs: np.ndarray
    padded_inputs: np.ndarray
    expected: np.ndarray


@pytest.fixture(params=[1, 12], ids=["luma", "rgb"])
def sample(request, tmp_path):
    weights = make_small_weights((8, 8, request.param))
    architecture = infer_architecture(weights)
    path = tmp_path / "w.caffemodel"
    path.write_bytes(encode_caffemodel(weights))
    image = np.random.default_rng(0).uniform(0.3, 0.7, (9, 13, architecture.channels)).astype(np.float32)
    padded = np.pad(image, [(architecture.input_padding,) * 2] * 2 + [(0, 0)], "edge")
    expected = np.atleast_3d(open_engine(weights, "ncnn", "fp32")(padded.squeeze()))
    return Sample(path, architecture, *(pixels.transpose(2, 0, 1)[None] for pixels in (image, padded, expected)))


def test_onnx_export_matches_the_engines_at_any_size(sample, tmp_path):
    run_cli_successfully("export", "--weights", sample.weights_path, "-o", tmp_path / "net.onnx")
    onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    [actual] = session.run(["output"], {"input": sample.inputs})
    np.testing.assert_allclose(actual, sample.expected, atol=1e-5, strict=True)

    channel_count = sample.architecture.channels
    factor = sample.architecture.upscale_factor
    [actual] = session.run(["output"], {"input": np.zeros((2, channel_count, 7, 3), "f")})
    assert actual.shape == (2, channel_count, 7 * factor, 3 * factor)


@pytest.mark.parametrize("name", ["net.pth", "net.safetensors"])
def test_net_loads_an_export_and_matches_the_engines(sample, tmp_path, name):
    path = tmp_path / name
    run_cli_successfully("export", "--weights", sample.weights_path, "-o", path)
    net = Net(path)
    np.testing.assert_allclose(net(torch.tensor(sample.inputs)).detach(), sample.expected, atol=1e-5)
    net.conv1.reset_parameters()
    net.load_state_dict(torch.load(path) if name == "net.pth" else safetensors.torch.load_file(path))
    np.testing.assert_allclose(net(torch.tensor(sample.inputs)).detach(), sample.expected, atol=1e-5)


def test_stock_caffe_matches_the_engines(caffe, sample, tmp_path):
    run_cli_successfully("prototxt", "--weights", sample.weights_path, "--out", tmp_path)
    np.save(tmp_path / "in.npy", sample.padded_inputs)
    subprocess.run([caffe, "-c", RUN_STOCK_CAFFE], cwd=tmp_path, check=True, capture_output=True)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), sample.expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", ["net.onnx", "net.pth", "net.safetensors", "net.caffemodel"])
def test_export_replaces_only_an_unedited_export(small_model, tmp_path, name):
    path = tmp_path / name
    command = ("export", "--weights", small_model, "-o", path)
    run_cli_successfully(*command)
    run_cli_successfully(*command)
    path.write_text("mine")
    assert get_cli_error(OutputExistsError, *command).see == ("overwrite",)
    assert path.read_text() == "mine"
    run_cli_successfully(*command, "--overwrite")


def test_export_never_replaces_a_directory_or_its_input(small_model, tmp_path):
    for path in tmp_path, small_model:
        error = get_cli_error(OutputExistsError, "export", "--weights", small_model, "-o", path, "--overwrite")
        assert error.value == path


def test_export_rejects_an_unknown_suffix(small_model, tmp_path):
    error = get_cli_error(ArgumentError, "export", "--weights", small_model, "-o", tmp_path / "net.tflite")
    assert (error.parameter, error.value) == ("suffix", ".tflite")


@pytest.mark.parametrize(
    ("options", "hidden"), [({"depth": 3, "width": 5}, (5, 5)), ({"depth": 2}, (64,)), ({"width": 4}, (4,) * 24)]
)
def test_untrained_net_has_the_requested_shape_and_loads_as_weights(tmp_path, options, hidden):
    torch.save(Net(**options).state_dict(), tmp_path / "net.pth")
    assert load_weights(tmp_path / "net.pth").architecture == Architecture(hidden)


def test_untrained_net_has_he_initialization():
    torch.manual_seed(0)
    net = Net(depth=25)
    assert net.architecture == HDCN
    assert net.conv2.weight.std().item() == pytest.approx((2 / (9 * 64)) ** 0.5, rel=0.02)
    assert not net.conv2.bias.any()


def test_net_calls_its_convolution_modules(small_model):
    net = Net(small_model).double()
    activations = []
    net.conv1.register_forward_hook(lambda module, inputs, output: activations.append(output))
    net(torch.ones(1, 1, 5, 5, dtype=torch.float64)).sum().backward()
    assert activations[0].min() < 0  # the ReLU did not modify it in place
    assert net.conv1.weight.grad.any()


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"weights": 25}, "weights"),
        ({"weights": "hdcn", "depth": 3}, "weights"),
        ({"depth": 1}, "depth"),
        ({"depth": "3"}, "depth"),
        ({"width": 0}, "width"),
        ({"width": 2.5}, "width"),
    ],
)
def test_invalid_net_argument_is_rejected(options, parameter):
    with pytest.raises(ArgumentError) as raised:
        Net(**options)
    assert (raised.value.parameter, raised.value.value) == (parameter, options[parameter])


def test_net_rejects_a_numpy_input(small_model):
    with pytest.raises(ArgumentError) as raised:
        Net(small_model)(np.zeros((1, 1, 4, 4)))
    assert raised.value.parameter == "images"
