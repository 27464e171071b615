"""NVCaffe sums an Eltwise into its first bottom. Here a Python layer makes BVLC Caffe do the same."""

import re
import subprocess
from dataclasses import replace

import pytest

from hdcn.caffe_backend.net_prototxt import generate_deploy_prototxt, generate_test_prototxt, generate_train_prototxt
from hdcn.models.architecture import PHOTO
from helpers import TINY

IN_PLACE = """
import caffe
class Sum(caffe.Layer):
    def setup(self, bottom, top):
        self.signs = [int(word) for word in self.param_str.split()] or [1, 1]
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].data.shape)
    def forward(self, bottom, top):
        bottom[0].data[...] = top[0].data[...] = self.signs[0] * bottom[0].data + self.signs[1] * bottom[1].data
    def backward(self, top, propagate_down, bottom):
        for index, sign in enumerate(self.signs):
            bottom[index].diff[...] = sign * top[0].diff
"""

# Prints the largest difference between the two nets' inputs, results and gradients after a pass.
COMPARE = """
import caffe, numpy as np
results = []
for name in "usual", "in_place":
    net = caffe.Net(name, caffe.TRAIN)
    rng = np.random.RandomState(0)
    inputs = [net.blobs[name] for name in net.inputs]
    weights = [b for layer in net.params.values() for b in layer]
    for blob in inputs + weights:
        blob.data[...] = rng.normal(0, 0.2, blob.data.shape)
    outputs = list(net.forward().values())
    net.backward()
    results.append(np.concatenate([b.data for b in inputs] + outputs + [b.diff for b in weights], axis=None))
print(abs(results[0] - results[1]).max() / abs(results[0]).max())
"""


def replace_data_layers(net):
    """Return `net` with an Input layer as the source of `data` and `label`."""
    input_layer = (
        'layer { name: "in" type: "Input" top: "data" top: "label" input_param { shape { dim: [6, 1, 9, 9] }}}\n'
    )
    return input_layer + net[net.index('layer {\n  name: "conv1"') :]


def compute_in_place_difference(caffe, directory, net):
    def format_python_param(options):
        signs = " ".join(re.findall(r"coeff: (\S+)", options[0]))
        return f'python_param {{ module: "summing" layer: "Sum" param_str: "{signs}" }}'

    (directory / "summing.py").write_text(IN_PLACE)
    (directory / "usual").write_text(net)
    (directory / "in_place").write_text(
        re.sub("eltwise_param .*", format_python_param, net).replace('"Eltwise"', '"Python"')
    )
    return float(subprocess.run([caffe, "-c", COMPARE], cwd=directory, check=True, capture_output=True).stdout)


NETS = {
    "stock loss": replace_data_layers(generate_train_prototxt(TINY, [2, 2, 2], python=False)),
    "l2": replace_data_layers(generate_train_prototxt(replace(TINY, loss="l2"), None, python=False)),
    "test": replace_data_layers(generate_test_prototxt(TINY, 9)),
    "deploy": generate_deploy_prototxt(TINY.architecture),
    "photo": generate_deploy_prototxt(replace(PHOTO, hidden=(4, 4))),
}


@pytest.mark.parametrize("name", NETS)
def test_in_place_eltwise_changes_no_output_or_gradient(caffe, tmp_path, name):
    assert compute_in_place_difference(caffe, tmp_path, NETS[name]) < 1e-5


def test_in_place_eltwise_corrupts_a_net_with_data_as_first_bottom(caffe, tmp_path):
    swapped = NETS["l2"].replace('bottom: "conv4" bottom: "data"', 'bottom: "data" bottom: "conv4"')
    assert compute_in_place_difference(caffe, tmp_path, swapped) > 1e-3
