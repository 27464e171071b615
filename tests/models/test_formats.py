"""Weights in PyTorch's and MATLAB's file formats, written by hdcn and by other projects."""

import numpy as np
import pytest
import safetensors.torch
import scipy.io
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st

from hdcn.errors import MissingDependencyError, WeightsError
from hdcn.models.formats import encode_weights
from hdcn.models.formats.state_dict import from_state_dict, to_state_dict
from hdcn.models.loading import load_weights
from hdcn.models.provenance import Provenance
from hdcn.models.weights import Layer, to_blobs
from hdcn.nn import Net
from helpers import get_cli_error, make_small_weights, run_cli_successfully

WEIGHTS = make_small_weights((4,) * 13 + (1,))  # deep enough for "10" to sort before "2"
ZERO_BIAS_WEIGHTS = [Layer(weight, 0 * bias) for weight, bias in WEIGHTS]


def assert_weights_equal(actual, expected):
    for actual_blob, expected_blob in zip(to_blobs(actual), to_blobs(expected), strict=True):
        np.testing.assert_array_equal(actual_blob, expected_blob, strict=True)


def make_state_dict():
    return {name: torch.tensor(array) for name, array in to_state_dict(WEIGHTS).items()}


def make_vdsr_state_dict(prefix=""):
    """pytorch-vdsr defines its hidden layers before its first."""
    first, *hidden, last = (torch.tensor(layer.weight) for layer in WEIGHTS)
    layers = {f"residual_layer.{index}.conv": weight for index, weight in enumerate(hidden)}
    layers |= {"input": first, "output": last}
    return {f"{prefix}{name}.weight": weight for name, weight in layers.items()}


def save_state_dict(state_dict, path):
    (safetensors.torch.save_file if path.suffix == ".safetensors" else torch.save)(state_dict, path)
    return path


def save_mat(path, weights, biases, **other_fields):
    model = {"weight": np.empty((1, 2), object), "bias": np.empty((1, 2), object)}
    for index in range(2):
        model["weight"][0, index] = weights[index]
        model["bias"][0, index] = biases[index]
    scipy.io.savemat(path, {"model": model | other_fields})
    return path


def get_weights_error(path):
    error = get_cli_error(WeightsError, "export", "--weights", path, "-o", path.with_name("net.onnx"))
    assert error.value == path
    return error


@pytest.mark.parametrize("suffix", [".pth", ".safetensors", ".caffemodel"])
@pytest.mark.parametrize("weights", [WEIGHTS, make_small_weights((12, 3, 12))], ids=["luma", "rgb"])
def test_weights_and_provenance_survive_a_round_trip(tmp_path, suffix, weights):
    provenance = Provenance("mine", 7, averaged=True)
    (tmp_path / "w").write_bytes(encode_weights(weights, provenance, ".caffemodel"))
    path = tmp_path / f"net{suffix.upper()}"
    run_cli_successfully("export", "--weights", tmp_path / "w", "-o", path)
    assert_weights_equal(load_weights(path).weights, weights)
    assert load_weights(path).provenance == provenance


@given(st.permutations(list(to_state_dict(WEIGHTS))))
def test_numbered_keys_are_sorted_by_number(keys):
    arrays = to_state_dict(WEIGHTS)
    assert_weights_equal(from_state_dict({key: arrays[key] for key in keys}, ordered=True), WEIGHTS)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (make_vdsr_state_dict(), "w.pth"),
        (make_vdsr_state_dict("module."), "w.safetensors"),
        ({"epoch": 50, "model": make_vdsr_state_dict("module."), "optimizer": {"state": {}}}, "w.pt"),
        ({"params": make_state_dict(), "params_ema": make_vdsr_state_dict()}, "w.pth"),
        ({"state_dict": make_vdsr_state_dict(), "metrics": {"loss": torch.tensor(0.1)}}, "w.pth"),
        ({key: tensor.to_sparse() for key, tensor in make_vdsr_state_dict().items()}, "w.pth"),
        ({key: torch.nn.Parameter(tensor.double()) for key, tensor in make_vdsr_state_dict().items()}, "w.pth"),
        (
            {
                f"{name}.weight": torch.tensor(layer.weight)
                for name, layer in zip("qwertyuiopasdf", WEIGHTS, strict=True)
            },
            "w.pth",
        ),
    ],
)
def test_state_dicts_of_other_projects_are_read_in_layer_order(tmp_path, content, name):
    assert_weights_equal(load_weights(save_state_dict(content, tmp_path / name)).weights, ZERO_BIAS_WEIGHTS)


def test_bfloat16_state_dict_is_read(tmp_path):
    state_dict = {name: tensor.bfloat16() for name, tensor in make_state_dict().items()}
    torch.save(state_dict, tmp_path / "w.pth")
    np.testing.assert_allclose(load_weights(tmp_path / "w.pth").weights[3].weight, WEIGHTS[3].weight, rtol=0.01)


@pytest.mark.filterwarnings("ignore:.*(quantize|TypedStorage)")
def test_quantized_tensor_is_dequantized(tmp_path):
    state_dict = make_state_dict()
    state_dict["conv2.weight"] = torch.quantize_per_tensor(state_dict["conv2.weight"], 0.004, 0, torch.qint8)
    actual = load_weights(save_state_dict(state_dict, tmp_path / "w.pth")).weights[1].weight
    np.testing.assert_allclose(actual, WEIGHTS[1].weight, atol=0.0021)


@pytest.mark.parametrize("name", ["w.pth", "w.safetensors"])
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int64, torch.bool, torch.complex64], ids=str)
def test_tensor_that_is_not_floating_point_is_rejected_by_name(tmp_path, name, dtype):
    state_dict = make_state_dict() | {"conv2.weight": torch.ones(4, 4, 3, 3, dtype=dtype)}
    assert get_weights_error(save_state_dict(state_dict, tmp_path / name)).parameter == "conv2.weight"


@pytest.mark.parametrize(
    ("content", "name", "parameter"),
    [
        (make_state_dict() | {"norm.weight": torch.ones(4)}, "w.pth", "norm.weight"),
        (make_state_dict() | {"res_scale": 0.1}, "w.pth", "res_scale"),
        (make_state_dict() | {"conv2.bias": torch.ones(4, device="meta")}, "w.pth", "conv2.bias"),
        (make_state_dict() | {"conv2.bias": torch.ones(4).bfloat16()}, "w.safetensors", "conv2.bias"),
        (make_state_dict() | {"conv2.weight": torch.ones(4, 4, 5, 5)}, "w.pth", "conv2"),
        (make_state_dict() | {"conv2.bias": torch.ones(3)}, "w.pth", "conv2"),
        (make_state_dict() | {"conv2.bias": torch.full([4], torch.nan)}, "w.safetensors", None),
        (make_vdsr_state_dict() | {"extra.weight": torch.ones(4, 4, 3, 3)}, "w.safetensors", None),
        ({"a": make_state_dict(), "b": make_state_dict()}, "w.pth", None),
        (torch.ones(3), "w.pth", None),
        ({}, "w.safetensors", None),
        (make_state_dict(), "w.onnx", None),
    ],
)
def test_unsupported_state_dict_is_rejected(tmp_path, content, name, parameter):
    assert get_weights_error(save_state_dict(content, tmp_path / name)).parameter == parameter


@pytest.mark.parametrize("suffix", [".pth", ".safetensors", ".mat"])
@pytest.mark.parametrize("length", [0, 3000])
def test_truncated_file_is_named_in_the_error(tmp_path, suffix, length):
    path = tmp_path / f"w{suffix}"
    path.write_bytes(encode_weights(WEIGHTS, Provenance(), suffix.replace("mat", "pt"))[:length])
    assert str(path) in str(get_weights_error(path))


class PickledModel:
    """Unpickling an instance calls a function, as unpickling a complete model does."""

    call_count = 0

    @classmethod
    def count_call(cls):
        cls.call_count += 1

    def __reduce__(self):
        return PickledModel.count_call, ()


@pytest.mark.parametrize("is_zip", [True, False])
def test_pickled_model_is_rejected_without_running_it(tmp_path, is_zip):
    torch.save({"epoch": 50, "model": PickledModel()}, tmp_path / "w.pth", _use_new_zipfile_serialization=is_zip)
    get_weights_error(tmp_path / "w.pth")
    assert PickledModel.call_count == 0


def test_pth_is_not_read_with_a_pytorch_whose_weights_only_is_unsafe(tmp_path, monkeypatch):
    path = save_state_dict(make_state_dict(), tmp_path / "w.pth")
    monkeypatch.setattr(torch, "__version__", "2.5.1+cpu")
    with pytest.raises(MissingDependencyError) as raised:
        load_weights(path)
    assert raised.value.value == "torch"


def test_mat_file_computes_what_matconvnet_computes(tmp_path):
    rng = np.random.default_rng(0)
    first_weight = rng.normal(size=(3, 3, 1, 2))
    last_weight = rng.normal(size=(3, 3, 2))
    image = rng.random((6, 9))
    path = save_mat(tmp_path / "w.mat", [first_weight, last_weight], [np.array([[0.1], [0.2]]), 0.3])

    expected = image + 0.3
    for index, bias in enumerate((0.1, 0.2)):
        hidden = np.maximum(scipy.ndimage.correlate(image, first_weight[..., 0, index], mode="constant") + bias, 0)
        expected += scipy.ndimage.correlate(hidden, last_weight[..., index], mode="constant")
    actual = Net(path)(torch.tensor(image[None, None]).float())
    np.testing.assert_allclose(actual.detach()[0, 0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "other_fields", "parameter"),
    [(np.int8, {}, "model.weight"), (complex, {}, None), (float, {"prelu": np.ones(2)}, "model.prelu")],
)
def test_unsupported_mat_model_is_rejected(tmp_path, dtype, other_fields, parameter):
    weights = [np.ones((3, 3, 1, 2), dtype), np.ones((3, 3, 2))]
    path = save_mat(tmp_path / "w.mat", weights, [np.zeros(2), 0.0], **other_fields)
    assert get_weights_error(path).parameter == parameter


def test_mat_file_without_a_model_is_rejected(tmp_path):
    scipy.io.savemat(tmp_path / "w.mat", {"im_gt_y": np.zeros((6, 9))})
    assert get_weights_error(tmp_path / "w.mat").parameter == "model"
