"""Reading caffemodels: each one is run as it is wired, or rejected with the name of the layer at fault."""

import subprocess

import numpy as np
import pytest
import torch

from hdcn.caffe_backend.net_prototxt import generate_deploy_prototxt
from hdcn.errors import ArgumentError, WeightsError
from hdcn.models.architecture import Architecture
from hdcn.models.formats.caffe import MESSAGES, NonFiniteError, encode_caffemodel, read_caffemodel
from hdcn.models.loading import load_weights
from hdcn.models.provenance import Provenance
from hdcn.nn import Net
from helpers import get_cli_error, make_small_weights

LUMA_WEIGHTS = make_small_weights()
RGB_WEIGHTS = make_small_weights((8, 8, 12))

# Saves each NAME.prototxt with random weights as NAME.caffemodel, and its first input and its output as NAME.npz.
SAVE_NETS = """import caffe, glob, numpy
numpy.random.seed(0)
for path in glob.glob("*.prototxt"):
    name = path[:-9]
    net = caffe.Net(path, caffe.TEST)
    for blob in sum(map(list, net.params.values()), [net.blobs["data"]]):
        blob.data[...] = numpy.random.normal(0, 0.5, blob.data.shape)
    net.save(name + ".caffemodel")
    data = net.blobs["data"].data.copy()
    net.forward()
    numpy.savez(name, data=data, output=net.blobs[{"no_sum": "conv2"}.get(name, "output")].data)"""

# Writes v1.caffemodel: scaled_residual.caffemodel in the V1 format, by Caffe's own schema.
CONVERT_TO_V1 = """from caffe.proto import caffe_pb2 as pb
source = pb.NetParameter.FromString(open("scaled_residual.caffemodel", "rb").read())
net = pb.NetParameter(input=["data"])
for layer in source.layer[1:]:
    old = net.layers.add(name=layer.name, bottom=layer.bottom, top=layer.top, blobs=layer.blobs)
    old.type = pb.V1LayerParameter.LayerType.Value(layer.type.upper())
    old.convolution_param.MergeFrom(layer.convolution_param)
    old.eltwise_param.MergeFrom(layer.eltwise_param)
    for blob in old.blobs:
        blob.num, blob.channels, blob.height, blob.width = ([1, 1, 1] + list(blob.shape.dim))[-4:]
        blob.ClearField("shape")
open("v1.caffemodel", "wb").write(net.SerializeToString())"""


def make_layer(name, layer_type, bottoms, top=None, options=""):
    connections = "".join(f'bottom: "{bottom}" ' for bottom in bottoms.split())
    return f'layer {{ name: "{name}" type: "{layer_type}" {connections} top: "{top or name}" {options} }}\n'


def make_convolution(name, bottom, options):
    return make_layer(name, "Convolution", bottom, options=f"convolution_param {{ kernel_size: 3 {options} }}")


def make_input(name):
    return make_layer(name, "Input", "", options="input_param { shape { dim: 1 dim: 1 dim: 6 dim: 7 } }")


def make_sum(bottoms, options=""):
    return make_layer("sum", "Eltwise", bottoms, "output", f"eltwise_param {{ {options} }}")


def make_prototxt(**overrides):
    layers = {
        "input": make_input("data"),
        "conv1": make_convolution("conv1", "data", "num_output: 2 pad: 1"),
        "relu": make_layer("relu", "ReLU", "conv1", "conv1"),
        "conv2": make_convolution("conv2", "conv1", "num_output: 1 pad: 1"),
        "sum": make_sum("conv2 data"),
    }
    return "".join((layers | overrides).values())


SUPPORTED_NETS = {
    "plain": make_prototxt(),
    "scaled_residual": make_prototxt(sum=make_sum("conv2 data", "coeff: 0.1 coeff: 1")),
    "subtracted_residual": make_prototxt(sum=make_sum("data conv2", "coeff: 1 coeff: -1")),
    "no_bias": make_prototxt(conv1=make_convolution("conv1", "data", "num_output: 2 pad: 1 bias_term: false")),
    "pad_pair": make_prototxt(conv1=make_convolution("conv1", "data", "num_output: 2 pad_h: 1 pad_w: 1")),
    "dropout": make_prototxt(
        relu=make_layer("relu", "ReLU", "conv1", "conv1") + make_layer("dropout", "Dropout", "conv1", "conv1")
    ),
    "stock_loss": make_prototxt(
        label=make_input("label"),
        error=make_layer("error", "Eltwise", "output label"),
        loss=make_layer("loss", "Reduction", "error", options="loss_weight: 1"),
    ),
}
# Each net, with the layer at fault.
UNSUPPORTED_NETS = {
    "scaled_skip": (make_prototxt(sum=make_sum("conv2 data", "coeff: 1 coeff: 0.5")), "sum"),
    "product": (make_prototxt(sum=make_sum("conv2 data", "operation: PROD")), "sum"),
    "three_terms": (make_prototxt(sum=make_sum("conv2 data data")), "sum"),
    "no_skip": (make_prototxt(sum=make_sum("conv2 conv2")), "sum"),
    "no_sum": (make_prototxt(sum=""), "conv2"),
    "no_relu": (make_prototxt(relu=""), "conv2"),
    "bypassed_relu": (make_prototxt(relu=make_layer("relu", "ReLU", "conv1")), "relu"),
    "leaky": (
        make_prototxt(relu=make_layer("relu", "ReLU", "conv1", "conv1", "relu_param {negative_slope: 1}")),
        "relu",
    ),
    "tanh": (make_prototxt(relu=make_layer("tanh", "TanH", "conv1", "conv1")), "tanh"),
    "prelu": (make_prototxt(relu=make_layer("prelu", "PReLU", "conv1", "conv1")), "prelu"),
    "last_relu": (make_prototxt(sum=make_layer("last", "ReLU", "conv2", "conv2") + make_sum("conv2 data")), "last"),
    "output_sigmoid": (make_prototxt(last=make_layer("sigmoid", "Sigmoid", "output", "output")), "sigmoid"),
    "input_shift": (
        make_prototxt(input=make_input("raw") + make_layer("shift", "Power", "raw", "data", "power_param {shift: -1}")),
        "shift",
    ),
    "unpadded": (
        make_prototxt(
            conv1=make_convolution("conv1", "data", "num_output: 2"),
            conv2=make_convolution("conv2", "conv1", "num_output: 1 pad: 2"),
        ),
        "conv1",
    ),
    "dilated": (make_prototxt(conv2=make_convolution("conv2", "conv1", "num_output: 1 pad: 2 dilation: 2")), "conv2"),
}


@pytest.fixture(scope="module")
def saved_nets(caffe, tmp_path_factory):
    """A directory of caffemodels that real Caffe wrote."""
    directory = tmp_path_factory.mktemp("nets")
    prototxts = SUPPORTED_NETS | {name: prototxt for name, (prototxt, _) in UNSUPPORTED_NETS.items()}
    for name, prototxt in prototxts.items():
        (directory / f"{name}.prototxt").write_text(prototxt)
    subprocess.run([caffe, "-c", f"{SAVE_NETS}\n{CONVERT_TO_V1}"], cwd=directory, check=True, capture_output=True)
    (directory / "v1.npz").hardlink_to(directory / "scaled_residual.npz")
    return directory


def edit_caffemodel(edit, weights=LUMA_WEIGHTS):
    net = MESSAGES["Net"].FromString(encode_caffemodel(weights))
    edit(net)
    return net.SerializeToString()


def use_5x5_kernel(net):
    net.layer[0].blobs[0].CopyFrom(MESSAGES["Blob"](shape={"dim": [8, 1, 5, 5]}, data=[0] * 200))


@pytest.mark.parametrize("name", [*SUPPORTED_NETS, "v1"])
def test_supported_caffemodel_computes_what_caffe_computes(saved_nets, name):
    arrays = np.load(saved_nets / f"{name}.npz")
    actual = Net(saved_nets / f"{name}.caffemodel")(torch.tensor(arrays["data"])).detach()
    np.testing.assert_allclose(actual, arrays["output"], atol=1e-5)


@pytest.mark.parametrize("name", UNSUPPORTED_NETS)
def test_unsupported_caffemodel_is_rejected_by_layer_name(saved_nets, name):
    path = saved_nets / f"{name}.caffemodel"
    with pytest.raises(WeightsError) as raised:
        load_weights(path)
    assert (raised.value.parameter, raised.value.value) == (UNSUPPORTED_NETS[name][1], path)


def test_rgb_caffemodel_saved_by_caffe_is_read(caffe, tmp_path):
    (tmp_path / "net.prototxt").write_text(generate_deploy_prototxt(Architecture((8, 8), 3, 2)))
    (tmp_path / "ours").write_bytes(encode_caffemodel(RGB_WEIGHTS))
    code = 'import caffe; caffe.Net("net.prototxt", "ours", caffe.TEST).save("saved")'
    subprocess.run([caffe, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    assert encode_caffemodel(read_caffemodel(tmp_path / "saved")[0]) == encode_caffemodel(RGB_WEIGHTS)


@pytest.mark.parametrize(
    ("content", "layer_name"),
    [
        pytest.param(b"", None, id="empty"),
        pytest.param(encode_caffemodel(LUMA_WEIGHTS)[:3000], None, id="truncated"),
        pytest.param(edit_caffemodel(lambda net: net.layer.pop()), "conv3", id="no last layer"),
        pytest.param(edit_caffemodel(lambda net: net.layer.pop(), RGB_WEIGHTS), None, id="no shuffle"),
        pytest.param(b"\x89PNG\r\n\x1a\n", None, id="png"),
        pytest.param(edit_caffemodel(lambda net: setattr(net.layer[1], "type", b"Deconvolution")), "conv2", id="type"),
        pytest.param(
            edit_caffemodel(lambda net: net.layer[1].convolution_param.stride.append(2)), "conv2", id="stride"
        ),
        pytest.param(edit_caffemodel(lambda net: net.layer[1].bottom.append(b"conv1")), "conv1", id="partly wired"),
        pytest.param(edit_caffemodel(lambda net: net.layer.add(name=b"tanh", type=b"TanH")), "tanh", id="extra layer"),
        pytest.param(edit_caffemodel(lambda net: net.layers.add(layer=b"")), None, id="v0"),
        pytest.param(edit_caffemodel(use_5x5_kernel), "conv1", id="kernel size"),
    ],
)
def test_corrupt_caffemodel_is_rejected(tmp_path, content, layer_name):
    path = tmp_path / "w.caffemodel"
    path.write_bytes(content)
    error = get_cli_error(WeightsError, "export", "--weights", path, "-o", tmp_path / "net.onnx")
    assert (error.parameter, error.value) == (layer_name, path)


def test_caffemodel_with_nan_is_rejected(tmp_path):
    first_layer, *other_layers = LUMA_WEIGHTS
    (tmp_path / "w").write_bytes(encode_caffemodel([first_layer._replace(bias=np.full(8, np.nan)), *other_layers]))
    with pytest.raises(NonFiniteError):
        load_weights(tmp_path / "w")


@pytest.mark.parametrize("field", ["raw_data", "double_data"])
def test_nvcaffe_and_double_precision_blobs_are_read(tmp_path, field):
    def move_values(net):
        for blob in (blob for layer in net.layer for blob in layer.blobs):
            if field == "raw_data":
                blob.raw_data = np.array(blob.data, "<f4").tobytes()
                blob.raw_data_type = 1
            else:
                blob.double_data.extend(blob.data)
            blob.ClearField("data")

    (tmp_path / "w").write_bytes(edit_caffemodel(move_values))
    assert encode_caffemodel(read_caffemodel(tmp_path / "w")[0]) == encode_caffemodel(LUMA_WEIGHTS)


@pytest.mark.parametrize(
    ("net_name", "expected"),
    [
        (Provenance("mine", 3, from_earlier=True).encode(), Provenance("mine", 3, from_earlier=True)),
        ("HDCN, paper recipe, iteration 12", Provenance("paper", 12)),
        (
            "HDCN, my-own recipe with changes, iteration 7, averaged",
            Provenance("my-own", 7, changed=True, averaged=True),
        ),
        ("VDSR", Provenance()),
        ('{"hdcn": {"recipe": 1}}', Provenance()),
    ],
)
def test_provenance_is_read_from_the_net_name(tmp_path, net_name, expected):
    (tmp_path / "w").write_bytes(edit_caffemodel(lambda net: setattr(net, "name", net_name.encode())))
    assert load_weights(tmp_path / "w").provenance == expected


def test_name_of_both_a_pretrained_model_and_a_file_is_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hdcn").write_bytes(encode_caffemodel(LUMA_WEIGHTS))
    assert get_cli_error(ArgumentError, "export", "--weights=hdcn").value == "hdcn"
    assert len(load_weights("./hdcn").weights) == len(LUMA_WEIGHTS)


def test_missing_weights_file_is_rejected(tmp_path):
    assert get_cli_error(WeightsError, "export", "--weights", tmp_path / "missing").value == tmp_path / "missing"


@pytest.mark.parametrize("name", ["hdcn", "paper", "photo"])
def test_pretrained_model_is_labeled_with_its_name(name):
    assert load_weights(name).name == name
