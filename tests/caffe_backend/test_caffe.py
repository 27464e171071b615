"""The generated nets, the loss layers and the trainer, in real Caffe."""

import json
import os
import platform
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

from hdcn.caffe_backend import install, process
from hdcn.caffe_backend.net_prototxt import generate_loss_layers, generate_train_prototxt
from hdcn.caffe_backend.solver_prototxt import generate_solver_prototxt
from hdcn.caffe_backend.trainer import NET_FILE, SOLVER_FILE, CaffeTrainer
from hdcn.data.batch_sampler import StagedBatchSampler
from hdcn.data.shard_format import DATA_UNIT, LABEL_UNIT
from hdcn.errors import EngineError, OutputExistsError, RecipeError
from hdcn.models import losses
from hdcn.models.checkpoint import Checkpoint
from hdcn.models.formats.caffe import encode_caffemodel, read_caffemodel
from hdcn.models.loading import PRETRAINED
from hdcn.models.weights import to_blobs
from hdcn.nn import Net
from helpers import (
    HDCN_COMMAND,
    ROOT,
    TINY,
    flatten_checkpoint,
    get_cli_error,
    make_train_arguments,
    run_cli_successfully,
)

LOSS_INPUTS = 'layer { name: "in" type: "Input" top: "output" top: "label" input_param { shape { dim: [3, 1, 2, 2] }}}'

PRINT_LOSS_AND_GRADIENTS = """
import caffe, json, numpy as np
net = caffe.Net("net.prototxt", caffe.TRAIN)
output, label, loss = (net.blobs[name] for name in ("output", "label", "loss"))
output.data[...], label.data[...] = np.random.RandomState(0).rand(2, 3, 1, 2, 2)
output.data.flat[0] = label.data.flat[0]
net.forward()
net.backward()
result = dict(loss=float(loss.data.sum()), error=(output.data - label.data).ravel().tolist(), numeric=[],
              output=output.diff.ravel().tolist(), label=label.diff.ravel().tolist())
for index in range(12):
    losses = []
    for step in 0.004, -0.008:
        output.data.flat[index] += step
        losses.append(float(net.forward()["loss"].sum()))
    output.data.flat[index] += 0.004
    result["numeric"].append((losses[0] - losses[1]) / 0.008)
print(json.dumps(result))
"""

# Makes the CPU Caffe accept a GPU. A CUDA Caffe without code for the GPU aborts at its first kernel, as `abort` does.
FAKE_CUDA = """
import caffe, os
def abort(*arguments):
    os.write(2, b"F20240102 03:04:05.678901 42 im2col.cu:61] Check failed: no kernel image is available\\n")
    os._exit(134)
caffe.set_device = caffe.set_mode_gpu = lambda *arguments: None
"""

LOG_STEP_CALLS = """
import caffe, os
def step(solver, count, step=caffe._caffe.Solver.step):
    os.write(2, b"step(%d)" % count)
    step(solver, count)
caffe._caffe.Solver.step = step
"""


def run_pycaffe(directory, code):
    """Return the standard output of `hdcn caffe python -c code`."""
    environment = os.environ | {"PYTHONPATH": f"{ROOT / 'tools'}{os.pathsep}{ROOT}", "PYTHONDONTWRITEBYTECODE": "1"}
    command = [*HDCN_COMMAND, "caffe", "python", "-c", code]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


def run_loss_layers(directory, recipe, *, python):
    layers = generate_loss_layers(recipe, python=python, loss_weight=2.5)
    (directory / "net.prototxt").write_text("\n".join(["force_backward: true", LOSS_INPUTS, *layers]))
    return json.loads(run_pycaffe(directory, PRINT_LOSS_AND_GRADIENTS))


def open_trainer(shards, directory, recipe=TINY):
    return closing(CaffeTrainer(recipe, shards, Checkpoint(0, recipe.make_initial_weights(), []), directory))


@pytest.fixture
def patch_worker(tmp_path, monkeypatch):
    """A function that sets code for Caffe's Python to run at startup."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return (tmp_path / "sitecustomize.py").write_text


def test_charbonnier_layer_matches_finite_differences_and_stock_layers(caffe, tmp_path):
    recipe = replace(TINY, batch_size=3, xi=0.1)
    results = [run_loss_layers(tmp_path, recipe, python=python) for python in (True, False)]
    for result in results:
        assert result["loss"] == pytest.approx(np.hypot(result["error"], 0.1).sum() / 3, rel=1e-6)
        assert result["output"] == pytest.approx(2.5 * np.array(result["numeric"]), abs=1e-3)
        assert result["label"] == pytest.approx(-np.array(result["output"]))
    assert results[0]["output"] == pytest.approx(results[1]["output"], rel=1e-5)


@pytest.mark.parametrize("name", ["charbonnier", "l2", "l1", "quartic"])
def test_loss_and_gradient_match_the_shared_definition(caffe, tmp_path, monkeypatch, name):
    monkeypatch.setitem(losses.LOSSES, "quartic", lambda xi: [losses.Power(2), losses.Power(2, scale=3)])
    recipe = replace(TINY, batch_size=3, xi=0.1)
    object.__setattr__(recipe, "loss", name)  # the field's choices were fixed at import
    result = run_loss_layers(tmp_path, recipe, python=True)
    errors = torch.tensor(result["error"]).reshape(3, 1, 2, 2).requires_grad_()
    expected_loss = losses.compute_loss(name, 0.1, errors, 3)
    expected_loss.backward()
    assert result["loss"] == pytest.approx(expected_loss.item(), rel=1e-5)
    assert result["output"] == pytest.approx(2.5 * errors.grad.numpy().ravel(), rel=1e-4, abs=1e-7)


def test_loss_without_a_caffe_layer_is_rejected(monkeypatch):
    monkeypatch.setitem(losses.LOSSES, "l2", lambda xi: [losses.PatchMean()])
    with pytest.raises(RecipeError) as raised:
        generate_loss_layers(replace(TINY, loss="l2"), python=True)
    assert (raised.value.parameter, raised.value.value) == ("loss", "l2")


def test_each_trial_gives_stock_caffe_other_initial_weights(caffe, tmp_path):
    (tmp_path / "net").write_text(generate_train_prototxt(TINY, None, python=False))
    for trial in range(3):
        (tmp_path / str(trial)).write_text(generate_solver_prototxt(replace(TINY, trial=trial), "net", 1))
    code = "import caffe\nfor name in '012': print(caffe.get_solver(name).net.params['conv1'][0].data.sum())"
    assert len(set(run_pycaffe(tmp_path, code).split())) == 3


@pytest.mark.parametrize("name", ["hdcn", "paper"])
def test_committed_deploy_net_loads_the_pretrained_weights(caffe, name):
    path = PRETRAINED[name]
    code = f"""import caffe
net = caffe.Net("deploy.prototxt", {str(path)!r}, caffe.TEST)
print(*(abs(layer[0].data).sum() for layer in net.params.values()))"""
    sums = [float(word) for word in run_pycaffe(ROOT / "prototxt", code).split()]
    assert sums == pytest.approx([np.abs(layer.weight).sum() for layer in read_caffemodel(path)[0]], rel=1e-4)


def test_caffe_python_prefers_the_layer_in_the_working_directory(caffe, tmp_path):
    (tmp_path / "charbonnier.py").write_text("EDITED = 7")
    assert run_pycaffe(tmp_path, "import charbonnier; print(charbonnier.EDITED)") == "7\n"


def test_abort_raises_one_line_with_the_cause_and_the_log(caffe, tmp_path):
    worker = process.CaffeProcess(tmp_path, tmp_path / "caffe.log")
    with pytest.raises(EngineError, match=r"^.*missing\.prototxt.*$") as raised:
        worker.call("open_solver", "missing.prototxt", "")
    assert raised.value.value == tmp_path / "caffe.log"


def test_worker_outlives_the_thread_that_started_it(caffe, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(process.CaffeProcess, tmp_path, tmp_path / "caffe.log").result()
    (tmp_path / "net").write_text(generate_train_prototxt(TINY, None, python=False))
    worker.call("open_net", "net", arrays=to_blobs(TINY.make_initial_weights()))
    assert worker.call("get_build_info")[0]["version"] == worker.version


def test_gpu_is_used_only_after_it_has_run_a_net(caffe, shards, tmp_path, monkeypatch, patch_worker):
    monkeypatch.setattr(process, "list_nvidia_gpus", lambda: ["NVIDIA H100"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    patch_worker(FAKE_CUDA)
    with open_trainer(shards, tmp_path) as trainer:
        assert trainer.engine_info.device == "GPU (NVIDIA H100)"
        assert trainer.train(1) > 0
    patch_worker(FAKE_CUDA + "caffe.Net.forward = caffe._caffe.Solver.step = abort")
    with pytest.raises(EngineError, match="no kernel image") as raised:
        open_trainer(shards, tmp_path)
    assert (raised.value.parameter, raised.value.value) == ("device", "NVIDIA H100")
    assert raised.value.see == ("engine",)


def test_nvcaffe_without_a_gpu_is_rejected(caffe, shards, tmp_path, patch_worker):
    patch_worker("import caffe; caffe.__version__ = '0.17.3'")
    with pytest.raises(EngineError) as raised:
        open_trainer(shards, tmp_path)
    assert raised.value.parameter == "HDCN_CAFFE"


@pytest.mark.parametrize("python", [True, False])
def test_many_steps_in_one_call_equal_single_steps(caffe, shards, tmp_path, patch_worker, python):
    with open_trainer(shards, tmp_path) as trainer:
        step_losses = [trainer.train(1) for _ in range(8)]
        expected = flatten_checkpoint(trainer.get_checkpoint())
        expected_norms = trainer.compute_norms()
    patch_worker(LOG_STEP_CALLS + ("" if python else "caffe.layer_type_list = list"))
    with open_trainer(shards, tmp_path) as trainer:
        assert trainer.train(8) == pytest.approx(np.mean(step_losses), rel=1e-5)
        assert trainer.compute_norms() == pytest.approx(expected_norms, rel=1e-4)
        np.testing.assert_allclose(flatten_checkpoint(trainer.get_checkpoint()), expected, atol=1e-6)
    assert re.findall(r"step\((\d)\)", (tmp_path / "caffe.log").read_text()) == (["8"] if python else ["1"] * 8)


def test_gradient_norm_is_of_the_last_step_before_clipping(caffe, shards, tmp_path):
    with open_trainer(shards, tmp_path) as trainer:
        assert trainer.compute_norms()[1] is None
        trainer.train(2)
        (tmp_path / "before.caffemodel").write_bytes(encode_caffemodel(trainer.get_checkpoint().weights))
        trainer.train(1)
        weight_norm, gradient_norm = trainer.compute_norms()
        final_blobs = to_blobs(trainer.get_checkpoint().weights)
    net = Net(tmp_path / "before.caffemodel")
    inputs, labels = (
        torch.tensor(array[:, None]) for array in shards.read(StagedBatchSampler(TINY, shards.sizes).get_indices(2))
    )
    errors = net(inputs * DATA_UNIT) - labels * LABEL_UNIT
    losses.compute_loss(TINY.loss, TINY.xi, errors, TINY.batch_size).backward()
    expected_norm = torch.cat([parameter.grad.ravel() for parameter in net.parameters()]).norm().item()
    assert expected_norm > 10 * TINY.clip_gradients
    assert gradient_norm == pytest.approx(expected_norm, rel=1e-3)
    assert weight_norm == pytest.approx(np.linalg.norm(np.concatenate(final_blobs, axis=None)), rel=1e-5)


def test_run_directory_keeps_the_net_and_solver_and_an_edit_is_rejected(caffe, shards, validation, tmp_path):
    arguments = make_train_arguments(TINY, "caffe", shards, validation, tmp_path)
    run_cli_successfully(*arguments, "--iterations=2")
    assert f'net: "{NET_FILE}"' in (tmp_path / SOLVER_FILE).read_text()
    edited_net = (tmp_path / NET_FILE).read_text().replace("ReLU", "PReLU")
    (tmp_path / NET_FILE).write_text(edited_net)
    assert get_cli_error(OutputExistsError, *arguments).value == tmp_path / NET_FILE
    assert (tmp_path / NET_FILE).read_text() == edited_net


def test_gpu_that_the_engine_cannot_use_stops_training(engine, shards, validation, tmp_path, monkeypatch):
    for module in "hdcn.caffe_backend.process", "hdcn.torch_backend.device":
        monkeypatch.setattr(f"{module}.list_nvidia_gpus", lambda: ["NVIDIA H100"])
    error = get_cli_error(EngineError, *make_train_arguments(TINY, engine, shards, validation, tmp_path))
    assert "NVIDIA H100" in str(error)
    assert "CUDA_VISIBLE_DEVICES=" in str(error)


def test_platform_without_prebuilt_caffe_is_rejected(monkeypatch):
    monkeypatch.delenv("HDCN_CAFFE", raising=False)
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    with pytest.raises(EngineError) as raised:
        install.resolve_caffe_python()
    assert raised.value.parameter == "platform"
    assert raised.value.see == ("engine",)
