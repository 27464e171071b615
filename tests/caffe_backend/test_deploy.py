"""`DeployNet` on nets that hdcn's own engines cannot run."""

import subprocess
from contextlib import closing

import numpy as np
import pytest
import torch
from torch.nn import functional

from hdcn.caffe_backend.deploy import DeployNet
from hdcn.errors import WeightsError

INPUT = 'input: "lr" input_shape { dim: [1, 1, 8, 8] }\n'
CONVOLUTIONS = """
layer { name: "first" type: "Convolution" bottom: "lr" top: "features"
  convolution_param { num_output: 4 kernel_size: 5 pad: 2 } }
layer { name: "slope" type: "PReLU" bottom: "features" top: "features" }
layer { name: "last" type: "Convolution" bottom: "features" top: "residual"
  convolution_param { num_output: 1 kernel_size: 3 pad: 2 dilation: 2 } }
"""
SKIP_CONNECTION = """
layer { name: "add" type: "Eltwise" bottom: "residual" bottom: "lr" top: "sr" eltwise_param { coeff: [0.1, 1] } }
"""
PRELU_NET = INPUT + CONVOLUTIONS + SKIP_CONNECTION

SAVE_RANDOM_WEIGHTS = """
import caffe, numpy as np
net = caffe.Net("net.prototxt", caffe.TEST)
rng = np.random.RandomState(0)
blobs = [blob for layer in net.params.values() for blob in layer]
for blob in blobs:
    blob.data[...] = rng.normal(0, 0.3, blob.data.shape)
net.save("net.caffemodel")
np.savez("blobs.npz", *[blob.data for blob in blobs])
"""

DOUBLING_LAYER = """
import caffe
class Double(caffe.Layer):
    def setup(self, bottom, top): pass
    def reshape(self, bottom, top): top[0].reshape(*bottom[0].data.shape)
    def forward(self, bottom, top): top[0].data[...] = 2 * bottom[0].data
"""

IMAGE = np.random.default_rng(0).random((21, 30), np.float32)


@pytest.fixture(scope="module")
def caffemodel(caffe, tmp_path_factory):
    directory = tmp_path_factory.mktemp("prelu")
    (directory / "net.prototxt").write_text(PRELU_NET)
    subprocess.run([caffe, "-c", SAVE_RANDOM_WEIGHTS], cwd=directory, check=True, capture_output=True)
    return directory / "net.caffemodel"


def open_net(directory, text, caffemodel):
    path = directory / "mon réseau.prototxt"
    path.write_text(text)
    return closing(DeployNet(path, caffemodel))


def test_prelu_net_with_scaled_residual_matches_pytorch(caffemodel, tmp_path):
    weight1, bias1, slopes, weight2, bias2 = map(torch.tensor, np.load(caffemodel.with_name("blobs.npz")).values())
    features = functional.prelu(functional.conv2d(torch.tensor(IMAGE)[None, None], weight1, bias1, padding=2), slopes)
    expected = IMAGE + 0.1 * functional.conv2d(features, weight2, bias2, padding=2, dilation=2)[0, 0].numpy()
    with open_net(tmp_path, PRELU_NET, caffemodel) as net:
        actual = net.forward(IMAGE)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert net.engine_info.engine == "caffe"


def test_receptive_radius_is_the_smallest_exact_tile_overlap(caffemodel, tmp_path):
    with open_net(tmp_path, PRELU_NET, caffemodel) as net:
        expected = net.forward(IMAGE)[:, :10]
        exact_tile = net.forward(IMAGE[:, : 10 + net.receptive_radius])[:, :10]
        narrow_tile = net.forward(IMAGE[:, : 9 + net.receptive_radius])[:, :10]
    np.testing.assert_allclose(exact_tile, expected, atol=1e-5)
    assert np.abs(narrow_tile - expected).max() > 1e-3


def test_python_layer_beside_the_prototxt_runs_and_disables_tiling(caffemodel, tmp_path):
    (tmp_path / "doubling.py").write_text(DOUBLING_LAYER)
    layer = (
        'layer { name: "x" type: "Python" bottom: "sr" top: "x" python_param { module: "doubling" layer: "Double" }}'
    )
    with open_net(tmp_path, PRELU_NET, caffemodel) as net, open_net(tmp_path, PRELU_NET + layer, caffemodel) as doubled:
        np.testing.assert_allclose(doubled.forward(IMAGE), 2 * net.forward(IMAGE), atol=1e-6)
    assert doubled.receptive_radius is None


@pytest.mark.parametrize(
    ("text", "layer_name"),
    [
        (PRELU_NET.replace('"last"', '"renamed"'), "renamed"),
        (PRELU_NET.replace('name: "slope" type: "PReLU"', 'name: "relu" type: "ReLU"'), "slope"),
        (PRELU_NET.replace("num_output: 4", "num_output: 5"), "first"),
    ],
    ids=["missing", "unused", "wrong shape"],
)
def test_weights_that_do_not_fit_are_rejected_by_layer_name(caffemodel, tmp_path, text, layer_name):
    with pytest.raises(WeightsError, match=repr(layer_name)) as raised:
        open_net(tmp_path, text, caffemodel)
    assert raised.value.parameter == "weights"
    assert raised.value.value == caffemodel


@pytest.mark.parametrize("content", [b"", b"not a caffemodel"])
def test_corrupt_caffemodel_is_rejected(caffe, tmp_path, content):
    (tmp_path / "bad.caffemodel").write_bytes(content)
    with pytest.raises(WeightsError) as raised:
        open_net(tmp_path, PRELU_NET, tmp_path / "bad.caffemodel")
    assert raised.value.parameter == "weights"


@pytest.mark.parametrize(
    "text",
    [
        INPUT.replace("[1, 1,", "[1, 3,") + CONVOLUTIONS,
        INPUT + CONVOLUTIONS.replace("kernel_size: 5 pad: 2", "kernel_size: 5"),
        PRELU_NET + 'layer { name: "extra" type: "ReLU" bottom: "features" top: "extra" }',
        "layer { no_such_field: 1 }",
    ],
    ids=["RGB input", "smaller output", "two outputs", "syntax error"],
)
def test_net_of_another_signature_is_rejected(caffemodel, tmp_path, text):
    with pytest.raises(WeightsError) as raised:
        open_net(tmp_path, text, caffemodel)
    assert raised.value.parameter == "deploy"
    assert "\n" not in str(raised.value)
