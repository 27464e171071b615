"""The client of the worker process, in which pycaffe runs."""

import os
import re
import signal
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from hdcn.caffe_backend.install import LAYERS_DIRECTORY, get_custom_caffe, get_python_command
from hdcn.caffe_backend.net_prototxt import generate_deploy_prototxt
from hdcn.caffe_backend.worker import wire
from hdcn.errors import EngineError
from hdcn.models.architecture import Architecture
from hdcn.utils.arrays import Array
from hdcn.utils.files import make_directory
from hdcn.utils.machine import EngineInfo, get_cpu_name, list_nvidia_gpus

_WORKER_SCRIPT = LAYERS_DIRECTORY.with_name("worker") / "worker.py"


class CaffeProcess:
    """A worker that runs in `directory` and appends to `log_path`; with `quiet`, only warnings and errors.

    It answers one request at a time. `close()` kills it, as does garbage collection.
    """

    def __init__(self, directory: Path, log_path: Path, *, quiet: bool = False) -> None:
        self.device = f"CPU ({get_cpu_name()})"
        self._log_path = log_path
        command = [*get_python_command(), str(_WORKER_SCRIPT)]
        if threading.current_thread() is threading.main_thread():  # Linux takes the starting thread for the parent
            command.append("--die-with-parent")
        paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in paths if path)}
        if quiet:
            environment.setdefault("GLOG_minloglevel", "1")
        make_directory(log_path.parent)
        with log_path.open("ab") as log_file:
            self._log_offset = log_file.tell()
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                cwd=directory,
                env=environment,
                start_new_session=True,
            )
        self.close = weakref.finalize(self, _kill_process, self._process)
        build_info, _ = self.call("get_build_info")
        self.version: str = build_info["version"]
        self.has_python_layers: bool = build_info["python_layers"]

    @property
    def engine_info(self) -> EngineInfo:
        """Caffe's version and device."""
        return EngineInfo("caffe", self.version, self.device, "fp32")

    def call(self, method: str, *arguments: str, arrays: Sequence[Array] = ()) -> tuple[Any, list[Array]]:
        """Run a method of `worker.Worker`, and return its value and its read-only float32 arrays.

        Raises:
            EngineError: Caffe aborted. The message has the cause, and `value` is the path of the log.
        """
        assert self._process.stdin
        assert self._process.stdout
        try:
            wire.send_message(self._process.stdin, [method, *arguments], arrays)
            return wire.receive_message(self._process.stdout)
        except (EOFError, BrokenPipeError):
            cause = self._read_failure_cause()
            self.close()
            raise EngineError(f"Caffe failed: {cause} (full log: {self._log_path})", value=self._log_path) from None

    def _read_failure_cause(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        with self._log_path.open("rb") as file:
            file.seek(self._log_offset)
            log = file.read().decode(errors="replace")
        syntax_errors = re.findall(r"Error parsing text-format .*", log)
        fatal_messages = re.findall(r"^F\d+ .*?\] (.*)", log, re.MULTILINE)
        exceptions = re.findall(r"^[\w.]+Error.*|what\(\):.*", log, re.MULTILINE)
        causes = syntax_errors or fatal_messages or exceptions
        if causes:
            return causes[-1].strip()
        if self._process.returncode == -signal.SIGKILL:
            return "it was killed, probably because it ran out of memory"
        return f"it exited with status {self._process.returncode}"


def start_caffe(directory: Path, log_path: Path, *, require_gpu: bool) -> CaffeProcess:
    """Start a worker in `directory`, on the GPU if this Caffe can use one.

    Raises:
        EngineError: Caffe does not start; or, with `require_gpu`, the machine has a GPU that Caffe cannot use.
    """
    gpus = list_nvidia_gpus()
    problem = "the Caffe from conda-forge is CPU-only"
    if get_custom_caffe() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        caffe = CaffeProcess(directory, log_path, quiet=True)  # the INFO lines of a whole schedule would fill 200 MB
        try:
            _probe_gpu(caffe)
        except EngineError as error:
            problem = str(error)
        else:
            caffe.device = f"GPU ({gpus[0] if gpus else 'unnamed'})"
            return caffe
    if gpus and require_gpu:
        unset = "unset HDCN_CAFFE and " if get_custom_caffe() else ""
        raise EngineError(
            f"there is a {gpus[0]}, but {problem}. Use the torch engine, or set HDCN_CAFFE to the Python of a CUDA "
            f"Caffe built for that GPU; or {unset}set CUDA_VISIBLE_DEVICES= to spend months on the CPU",
            "engine",
            parameter="device",
            value=gpus[0],
        )
    caffe = CaffeProcess(directory, log_path)
    if caffe.version.startswith("0."):  # NVCaffe's version numbers; BVLC's start at 1.0
        caffe.close()
        raise EngineError(
            f"NVIDIA's Caffe {caffe.version} has no CPU mode, and no GPU that it can use: unset HDCN_CAFFE",
            parameter="HDCN_CAFFE",
            value=get_custom_caffe(),
        )
    return caffe


def _probe_gpu(caffe: CaffeProcess) -> None:
    """Select the GPU and run a net on it: a Caffe built for another GPU aborts only at its first kernel."""
    caffe.call("use_gpu")
    with tempfile.TemporaryDirectory() as directory:
        prototxt = Path(directory, "probe.prototxt")
        prototxt.write_text(generate_deploy_prototxt(Architecture(hidden=())))
        caffe.call("open_net", str(prototxt), arrays=[np.ones((1, 1, 3, 3)), np.ones(1)])
    caffe.call("forward", "output", arrays=[np.ones((1, 1, 8, 8))])


def _kill_process(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(BrokenPipeError), process:  # closes the pipes and waits
        pass
