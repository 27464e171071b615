import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from hdcn.caffe_backend import install
from hdcn.data.shard_builder import build_shards
from hdcn.errors import HdcnError
from hdcn.models.formats.caffe import encode_caffemodel
from helpers import ROOT, TINY, TRAINING_IMAGES, make_small_weights

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["TRITON_INTERPRET"] = "1"  # runs GPU kernels on the CPU; Triton reads it on import


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """Tests share the installed Caffe, and nothing else of the user's."""
    try:
        os.environ["HDCN_CAFFE"] = str(install.resolve_caffe_python())
    except HdcnError:
        if os.environ.get("CI"):
            raise
    for name in "HDCN_DATASETS", "MAKEFLAGS", "MAKELEVEL", "RECIPE":
        os.environ.pop(name, None)
    os.environ |= {
        "HDCN_CACHE": str(tmp_path_factory.mktemp("cache")),
        "HDCN_WORK": str(tmp_path_factory.mktemp("work")),
        "HDCN_MIRROR": "file:///no-downloads-in-tests",
        "CUDA_VISIBLE_DEVICES": "",
    }


@pytest.fixture(scope="session")
def caffe(environment):
    """The Python of real Caffe."""
    if "HDCN_CAFFE" not in os.environ:
        pytest.skip("Caffe cannot be installed here: run `hdcn doctor --require caffe` for the reason")
    return Path(os.environ["HDCN_CAFFE"])


@pytest.fixture(params=["caffe", "torch"])
def engine(request):
    if request.param == "caffe":
        request.getfixturevalue("caffe")
    return request.param


@pytest.fixture(scope="session")
def shared():
    directory = Path(os.environ.get("HDCN_SHARED", ROOT.parent / "shared"))
    if not (directory / "datasets").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"needs the public datasets and MATLAB's goldens in {directory}"
        )
    return directory


@pytest.fixture
def datasets(shared, monkeypatch):
    monkeypatch.setenv("HDCN_DATASETS", str(shared / "datasets"))
    return shared / "datasets"


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    return build_shards(TINY, [TRAINING_IMAGES], tmp_path_factory.mktemp("shards"))


@pytest.fixture(scope="session")
def validation(tmp_path_factory):
    from PIL import Image

    from helpers import read_astronaut_image

    directory = tmp_path_factory.mktemp("validation")
    Image.fromarray(read_astronaut_image()[60:124, 180:244]).save(directory / "face.png")
    return directory


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "small.caffemodel"
    path.write_bytes(encode_caffemodel(make_small_weights()))
    return path


@pytest.fixture(params=["missing", "ImportError", "OSError"])
def disable_import(request, monkeypatch, tmp_path_factory):
    """A function that makes a top-level module missing, or else installed but raising an error on import."""

    def disable_module(name):
        monkeypatch.setitem(sys.modules, name, None)
        if request.param != "missing":
            del sys.modules[name]
            directory = tmp_path_factory.mktemp("broken")
            (directory / f"{name}.py").write_text(f"raise {request.param}('first line\\nsecond line')")
            monkeypatch.syspath_prepend(directory)

    return disable_module
