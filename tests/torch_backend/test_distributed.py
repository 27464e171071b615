"""Training under torchrun, with two CPU processes."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

import helpers
from hdcn.torch_backend.distributed import get_local_slice
from hdcn.training.run_directory import RunDirectory
from helpers import (
    TINY_FAST,
    assert_checkpoints_close,
    make_train_arguments,
    run_cli_successfully,
)

TINY = replace(helpers.TINY, trial=3)  # no ReLU input comes within rounding error of zero


@contextmanager
def start_torchrun(*args):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    with subprocess.Popen(
        [*command, "--nproc-per-node=2", *map(str, args)], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()  # torchrun then ends its workers


@pytest.mark.parametrize("recipe", [replace(TINY, batch_size=7), replace(TINY_FAST, budget_megapixels=0.002)])
def test_two_processes_train_like_one(shards, validation, tmp_path, recipe):
    run_cli_successfully(
        *make_train_arguments(recipe, "torch", shards, validation, tmp_path / "one"), "--precision=fp32"
    )
    args = make_train_arguments(recipe, "torch", shards, validation, tmp_path / "two")
    with start_torchrun("-m", "--", "hdcn", *args, "--precision=fp32") as process:
        errors = process.communicate()[1]
    assert process.returncode == 0, errors
    one, two = (RunDirectory(tmp_path / name) for name in ("one", "two"))
    assert two.sessions[0]["processes"] == "2"
    assert [row.loss for row in two.log] == pytest.approx([row.loss for row in one.log], rel=1e-4)
    if recipe.name == "paper":  # SOAP's bases are not unique, so the fast recipe's states cannot be compared
        assert_checkpoints_close(two.checkpoints.load_latest(), one.checkpoints.load_latest())


def test_sighup_to_torchrun_saves_a_checkpoint(shards, validation, tmp_path):
    args = make_train_arguments(
        replace(TINY, iterations_per_epoch=10**5, validate_every=10**6), "torch", shards, validation, tmp_path
    )
    with start_torchrun("-m", "--", "hdcn", *args, "--snapshot-minutes=0.01") as process:
        while process.poll() is None and not list(tmp_path.glob("snapshots/*.solverstate")):
            time.sleep(0.05)
        process.send_signal(signal.SIGHUP)
        assert "stopped" in process.communicate(timeout=60)[1]


def test_failure_on_rank_zero_is_reported_without_deadlock(shards, validation, tmp_path):
    script = tmp_path / "failing.py"
    script.write_text(
        "import os, sys\n"
        "from hdcn.cli import main\n"
        "from hdcn.data.shard_reader import Shards\n"
        "def fail(*args): raise OSError('the disk is gone')\n"
        "if os.environ['RANK'] == '0': Shards.read = fail\n"
        "sys.exit(main())\n"
    )
    with start_torchrun(
        "--", script, *make_train_arguments(TINY, "torch", shards, validation, tmp_path / "run")
    ) as process:
        assert "hdcn: the disk is gone" in process.communicate(timeout=60)[1]


@pytest.mark.parametrize(("batch_size", "process_count"), [(7, 2), (64, 5), (3, 3)])
def test_local_slices_partition_the_batch_evenly(monkeypatch, batch_size, process_count):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: process_count)
    for rank, expected in enumerate(np.array_split(range(batch_size), process_count)):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        assert list(range(batch_size))[get_local_slice(batch_size)] == expected.tolist()
