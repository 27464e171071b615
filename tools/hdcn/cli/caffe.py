"""Run the stock `caffe` executable, as in `hdcn caffe train --solver FILE`, or pycaffe's Python."""

import argparse
import os
import sys
from argparse import Namespace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    parser.add_argument(
        "action",
        choices=("train", "test", "time", "device_query", "python"),
        help="a command of the `caffe` executable, or `python` for an interpreter with caffe and charbonnier",
    )
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to Caffe or Python unchanged")


def run_command(args: Namespace) -> None:
    """Replace this process with Caffe or its Python."""
    from hdcn.caffe_backend.install import make_caffe_environment, resolve_caffe_executable, resolve_caffe_python

    if args.action == "python":
        command = [str(resolve_caffe_python()), *args.arguments]
    else:
        command = [str(resolve_caffe_executable()), args.action, *args.arguments]
    sys.stderr.flush()
    os.execve(command[0], command, make_caffe_environment())
