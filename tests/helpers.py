"""Helpers that tests share."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from hdcn.cli import build_parser, dispatch_command, main
from hdcn.models.weights import Layer, to_blobs
from hdcn.recipes.loader import FAST, PAPER
from hdcn.utils.paths import SAMPLES_DIRECTORY

ROOT = Path(__file__).parents[1]
TRAINING_IMAGES = SAMPLES_DIRECTORY / "train"
HDCN_COMMAND = [sys.executable, "-m", "hdcn"]

# Stages end at iterations 4, 8 and 12, and the learning rate decays at 6.
TINY = replace(
    PAPER,
    depth=4,
    width=8,
    batch_size=6,
    patch_size=15,
    stride=24,
    variants=2,
    iterations_per_epoch=2,
    stage1_end=2,
    stage2_end=4,
    stage3_end=6,
    decay_every_epochs=3,
    validate_every=1000,
)
TINY_FAST = replace(
    FAST,
    depth=4,
    width=8,
    batch_size=4,
    patch_size=16,
    budget_megapixels=0.02,
    reductions=1,
    warmup=2,
    refresh_every=3,
    cascade_share=0.25,
    validate_every=1000,
)


class Result(NamedTuple):
    status: int
    out: str
    err: str


def run_cli(*args):
    """Run the command in this process."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err):
        try:
            status = main([str(arg) for arg in args])
        except SystemExit as stop:
            status = stop.code
    return Result(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def run_cli_successfully(*args):
    result = run_cli(*args)
    assert result.status == 0, result.err
    return result


def get_cli_error_line(*args):
    """Run a command that must fail, and return the last line of its standard error, which must start with "hdcn"."""
    result = run_cli(*args)
    assert result.status not in (0, None), result.err
    line = result.err.splitlines()[-1]
    assert line.startswith("hdcn")
    return line


def get_cli_error(error_type, *args):
    """Run the command in this process and return the `error_type` that it raises, to assert on its attributes."""
    with pytest.raises(error_type) as raised:
        dispatch_command(build_parser().parse_args([str(arg) for arg in args]))
    assert "\n" not in str(raised.value)
    return raised.value


def start_cli_process(*args, **options):
    return subprocess.Popen([*HDCN_COMMAND, *map(str, args)], stderr=subprocess.PIPE, text=True, **options)


def make_recipe_options(recipe):
    base = FAST if recipe.name == "fast" else PAPER
    changes = [f"--set={key}={value}".lower() for key, value in asdict(recipe).items() if value != getattr(base, key)]
    return ["--recipe", base.name, *changes]


def make_train_arguments(recipe, engine, shards, validation, run):
    data = ["--images", TRAINING_IMAGES] if recipe.name == "fast" else ["--data", shards.directory]
    return ["train", *make_recipe_options(recipe), "--engine", engine, *data, "--validation", validation, "--run", run]


def read_astronaut_image():
    return np.asarray(Image.open(SAMPLES_DIRECTORY / "test" / "astronaut.png"))


def make_small_weights(widths=(8, 8, 8, 1), seed=0):
    """A last width of 12 makes a photo net."""
    rng = np.random.default_rng(seed)
    return [
        Layer(
            rng.normal(0, 0.1, (out_channels, in_channels, 3, 3)).astype("f"),
            rng.normal(0, 0.02, out_channels).astype("f"),
        )
        for in_channels, out_channels in pairwise((3 if widths[-1] == 12 else 1, *widths))
    ]


def flatten_checkpoint(checkpoint):
    return np.concatenate(to_blobs(checkpoint.weights) + checkpoint.optimizer_state, axis=None)


def assert_checkpoints_close(actual, expected):
    *actual_blobs, actual_bias = to_blobs(actual.weights)
    *expected_blobs, expected_bias = to_blobs(expected.weights)
    for a, b in zip(actual_blobs + actual.optimizer_state, expected_blobs + expected.optimizer_state, strict=True):
        assert np.linalg.norm(a - b) <= 1e-4 * np.linalg.norm(b)
    # The last bias is one number, and passes through zero. 1e-8 is less than fp32's rounding of a mid-gray pixel.
    assert actual_bias == pytest.approx(expected_bias, rel=1e-4, abs=1e-8)
