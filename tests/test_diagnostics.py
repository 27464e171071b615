import sys

from hdcn.errors import ArgumentError, EngineError
from helpers import get_cli_error, run_cli_successfully


def test_doctor_trains_with_the_required_engine(engine):
    result = run_cli_successfully("doctor", "--require", engine)
    assert f"trains: {engine}" in result.out
    assert "patches" not in result.err


def test_doctor_fails_if_the_required_gpu_is_missing(engine):
    assert get_cli_error(EngineError, "doctor", "--require", engine, "--gpu").parameter == "device"


def test_doctor_rejects_gpu_without_an_engine():
    assert get_cli_error(ArgumentError, "doctor", "--gpu").parameter == "require"


def test_doctor_detects_a_wrong_gradient(monkeypatch):
    from hdcn.torch_backend.caffe_solver import CaffeSolverTrainer

    def apply_permuted_gradient(trainer, gradient, learning_rate, apply_update=CaffeSolverTrainer._apply_update):
        gradient[:576] = gradient[:576].flip(0)  # the first layer's weight
        apply_update(trainer, gradient, learning_rate)

    assert "trains" in run_cli_successfully("doctor", "--require=torch", "--precision=auto").out
    monkeypatch.setattr(CaffeSolverTrainer, "_apply_update", apply_permuted_gradient)
    assert get_cli_error(EngineError, "doctor", "--require=torch").parameter == "gradient"


def test_doctor_names_a_python_without_caffe(monkeypatch):
    monkeypatch.setenv("HDCN_CAFFE", sys.executable)  # the project's own, which has NumPy
    out = run_cli_successfully("doctor").out
    assert "No module named 'caffe'" in out
    assert "upscale: works" in out
