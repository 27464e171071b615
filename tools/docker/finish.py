"""The image's last build step: install the CPU Caffe if this variant uses it, and check that pycaffe exists."""

import os
import subprocess
from pathlib import Path

from hdcn.caffe_backend.install import resolve_caffe_python

caffe_python = os.environ.pop("HDCN_CAFFE", None)
if caffe_python:
    if caffe_python == "/opt/caffe-python":
        os.environ["HDCN_CACHE"] = "/opt/caffe"
        Path(caffe_python).symlink_to(resolve_caffe_python())
    # Found without being imported: a CUDA build needs the driver, which is absent while building.
    script = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('caffe'))"
    subprocess.run([caffe_python, "-c", script], check=True)
