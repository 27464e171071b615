"""Every engine against Caffe's own forward pass, and the selection of an engine."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdcn.errors import ArgumentError, MissingDependencyError, WeightsError
from hdcn.inference.engines import int8_model
from hdcn.inference.engines.choose import open_engine
from hdcn.inference.model import Model
from hdcn.models.formats import onnx_model
from hdcn.models.loading import load_weights
from hdcn.models.weights import from_blobs, infer_architecture, to_blobs
from helpers import make_small_weights, read_astronaut_image
from matlab_compat import imresize

LUMA_WEIGHTS = make_small_weights()
RGB_WEIGHTS = make_small_weights((8, 8, 8, 12))


@pytest.mark.parametrize("weights", [load_weights("hdcn").weights, RGB_WEIGHTS], ids=["hdcn", "rgb"])
def test_engines_match_caffe(caffe, weights):
    image = imresize(read_astronaut_image()[60:100, 190:220] / np.float32(255), 2)
    inputs = image.transpose(2, 0, 1)[: infer_architecture(weights).channels].copy()
    expected = open_engine(weights, "caffe", "fp32").compute_residual(inputs)
    assert np.abs(expected).max() > 0.02
    for engine in "ncnn", "numba", "onnxruntime", "torch":
        np.testing.assert_allclose(open_engine(weights, engine, "fp32").compute_residual(inputs), expected, atol=5e-5)


@pytest.mark.parametrize("engine", ["ncnn", "numba"])
@given(st.sampled_from([LUMA_WEIGHTS, RGB_WEIGHTS]), st.integers(1, 60), st.integers(1, 700))
def test_winograd_engines_match_onnxruntime_at_any_input_size(engine, weights, height, width):
    architecture = infer_architecture(weights)
    padding = 2 * architecture.input_padding
    inputs = np.random.default_rng(0).random((architecture.channels, height + padding, width + padding), np.float32)
    expected = open_engine(weights, "onnxruntime", "fp32").compute_residual(inputs)
    np.testing.assert_allclose(
        open_engine(weights, engine, "fp32").compute_residual(inputs), expected, atol=1e-5, strict=True
    )


@pytest.mark.parametrize("engine", ["ncnn", "numba", "onnxruntime", "torch"])
def test_unavailable_engine_library_is_named(disable_import, engine):
    disable_import(engine)
    with pytest.raises(MissingDependencyError) as raised:
        open_engine(LUMA_WEIGHTS, engine, "fp32")
    assert raised.value.value == engine


def test_overflowing_weights_are_rejected():
    engine = open_engine(from_blobs([blob * 1e20 for blob in to_blobs(LUMA_WEIGHTS)]), "onnxruntime", "fp32")
    with pytest.raises(WeightsError):
        engine(np.ones((4, 4), np.float32))


def test_internal_graphs_are_valid_onnx():
    ranges = [np.ones_like(layer.bias) for layer in LUMA_WEIGHTS[:-1]]
    for model in (
        onnx_model.build_residual_model(LUMA_WEIGHTS),
        onnx_model.build_activations_model(LUMA_WEIGHTS),
        int8_model.build_luma_model(LUMA_WEIGHTS, ranges, seven_bits=False),
        int8_model.build_rgb_model(RGB_WEIGHTS, ranges, seven_bits=True),
        int8_model.build_saturation_test_model()[0],
    ):
        onnx.checker.check_model(model, full_check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("engine", ["onnxruntime", "ncnn", "numba"])
def test_forked_child_upscales_and_exits(engine):
    code = f"""import os, signal, sys, numpy, hdcn
model = hdcn.Model(engine={engine!r})
model.upscale(numpy.zeros((8, 200), "u1"))
for child in range(4):
    if not os.fork():
        signal.alarm(20)
        model.upscale(numpy.zeros((8, 200), "u1"))
        del model
        sys.exit()
    assert os.wait()[1] == 0"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("weights", "cpu_flags", "precision", "expected"),
    [
        (RGB_WEIGHTS, "avx2", "auto", ("ncnn", "fp32")),
        (RGB_WEIGHTS, "avx2 avx_vnni", "auto", ("onnxruntime", "int8")),
        (RGB_WEIGHTS, "", "auto", ("onnxruntime", "int8")),
        (LUMA_WEIGHTS, "avx2 avx_vnni", "auto", ("ncnn", "fp32")),
        (LUMA_WEIGHTS, "avx2", "int8", ("onnxruntime", "int8")),
    ],
)
def test_int8_is_selected_for_rgb_networks_with_vnni_or_on_request(
    monkeypatch, weights, cpu_flags, precision, expected
):
    monkeypatch.setattr("hdcn.inference.engines.choose.read_cpu_info", lambda key: cpu_flags)
    monkeypatch.setattr("hdcn.inference.engines.int8.has_int8_dot_product", lambda: True)
    name_words = open_engine(weights, "auto", precision, long_job=False).name.split()
    assert (name_words[0], name_words[-1]) == expected


@pytest.mark.parametrize(
    ("side", "has_avx2", "expected"), [(256, True, "ncnn"), (8000, True, "numba"), (8000, False, "ncnn")]
)
def test_auto_selects_numba_for_long_jobs_with_avx2(monkeypatch, side, has_avx2, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr("hdcn.inference.engines.choose.has_cpu_feature", lambda _: has_avx2)
    upscaler = Model(precision="fp32").get_upscaler(np.dtype(np.uint8), side**2)
    assert upscaler.engine.name.split()[0] == expected


@pytest.mark.parametrize(
    ("modules", "expected"), [(["onnxruntime", "numba", "torch"], "ncnn"), (["onnxruntime", "numba", "ncnn"], "torch")]
)
def test_auto_skips_unavailable_engines(monkeypatch, disable_import, modules, expected):
    monkeypatch.setattr("hdcn.inference.engines.choose.has_cpu_feature", lambda _: True)
    monkeypatch.setattr("hdcn.inference.engines.choose.read_cpu_info", lambda _: "avx512_vnni")
    monkeypatch.setattr("hdcn.inference.engines.choose.list_nvidia_gpus", lambda: ["NVIDIA H100"])
    for module in modules:
        disable_import(module)
    assert open_engine(RGB_WEIGHTS, "auto", "auto", long_job=True).name.split()[0] == expected


def test_constant_rgb_tile_is_upscaled_without_the_network(monkeypatch):
    engine = open_engine(RGB_WEIGHTS, "ncnn", "fp32")
    monkeypatch.setattr(engine, "compute_residual", lambda _: pytest.fail("the network ran"))
    color = np.array([200, 30, 90], np.uint8)
    np.testing.assert_array_equal(engine(np.tile(color, (14, 24, 1))), np.tile(color, (20, 40, 1)))


def test_int8_is_rejected_on_other_engines():
    with pytest.raises(ArgumentError) as raised:
        open_engine(LUMA_WEIGHTS, "ncnn", "int8")
    assert (raised.value.parameter, raised.value.value) == ("precision", "int8")
