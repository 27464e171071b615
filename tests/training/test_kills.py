"""SIGKILL at seeded random moments. HDCN_KILLS sets how many for each of the three tests (`make faults`)."""

import itertools
import os
import random
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hdcn.data.shard_format import MANIFEST
from hdcn.data.shard_reader import Shards
from hdcn.training.run_directory import RunDirectory
from hdcn.utils.files import PARTIAL_SUFFIX
from helpers import (
    TINY,
    TRAINING_IMAGES,
    flatten_checkpoint,
    make_recipe_options,
    make_train_arguments,
    run_cli_successfully,
    start_cli_process,
)

KILL_COUNT = int(os.environ.get("HDCN_KILLS", 4))

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks for left-over processes in /proc")


def kill_process(process, is_ready, delay):
    """Kill it `delay` seconds after `is_ready()`, and check that its children exit. Return False if it exited first."""
    while process.poll() is None and not is_ready():
        time.sleep(0.0002)
    time.sleep(delay)
    children = [
        pid for task in Path(f"/proc/{process.pid}/task").glob("*/children") for pid in read_if_exists(task).split()
    ]
    process.kill()
    err = process.communicate()[1]
    assert process.returncode in (0, -9), err
    deadline = time.monotonic() + 20
    while any(read_if_exists(Path(f"/proc/{pid}/cmdline")) for pid in children):
        assert time.monotonic() < deadline, "a child process was left behind"
        time.sleep(0.01)
    return process.returncode == -9


def read_if_exists(path):
    try:
        return path.read_text()
    except OSError:
        return ""


def test_killed_builds_end_with_the_same_shards(tmp_path):
    rng = random.Random(0)
    out = tmp_path / "data"
    args = ["data", *make_recipe_options(replace(TINY, stride=5, variants=6)), "--images", TRAINING_IMAGES, "--out"]
    started = time.monotonic()
    run_cli_successfully(*args, tmp_path / "uninterrupted")
    seconds = time.monotonic() - started
    expected = Shards(tmp_path / "uninterrupted").fingerprint
    kills = while_writing = 0
    while kills < KILL_COUNT:
        shutil.rmtree(out, ignore_errors=True)
        trigger_path = out / ("part1_000.h5" if kills % 2 else ".lock")
        kills += kill_process(start_cli_process(*args, out), trigger_path.exists, rng.uniform(0, seconds / 3))
        if (out / MANIFEST).exists():
            assert not Shards(out).list_corrupt_files()
        else:
            while_writing += any(out.glob("*.h5"))
        run_cli_successfully(*args, out)
        assert Shards(out).fingerprint == expected
        assert not Shards(out).list_corrupt_files()
    print(f"\ndata: {kills} kills, {while_writing} of them while shards were being written")


def test_killed_run_loses_no_checkpoint_and_equals_an_uninterrupted_one(engine, shards, validation, tmp_path):
    rng = random.Random(engine)
    run_directory = tmp_path / "run"
    recipe = replace(TINY, iterations_per_epoch=4, stage3_end=1000)
    snapshots = run_directory / "snapshots"
    args = make_train_arguments(recipe, engine, shards, validation, run_directory)
    mid_snapshot = latest_iteration = 0
    for mode in itertools.islice(itertools.cycle(["training", "snapshot", "start", "snapshot"]), KILL_COUNT):
        before = set(snapshots.glob("*"))

        def is_ready(mode=mode, before=before):
            new = set(snapshots.glob("*")) - before
            return mode == "start" or any(
                path.suffix == (PARTIAL_SUFFIX if mode == "snapshot" else ".caffemodel") for path in new
            )

        delay = rng.uniform(0, {"start": 1.5, "training": 0.2, "snapshot": 0.0005}[mode])
        assert kill_process(start_cli_process(*args, "--snapshot-minutes=1e-9"), is_ready, delay)
        run = RunDirectory(run_directory)
        mid_snapshot += any(snapshots.glob(f"*{PARTIAL_SUFFIX}")) or len(list(snapshots.glob("iter_*"))) % 2
        iteration = run.checkpoints.load_latest().iteration
        assert iteration >= max([latest_iteration, *(row.iteration for row in run.log if row.psnr)])
        latest_iteration = iteration

    run_cli_successfully(*args, "--iterations=3")
    run_cli_successfully(
        *make_train_arguments(recipe, engine, shards, validation, tmp_path / "uninterrupted"),
        "--iterations",
        latest_iteration + 3,
    )
    assert np.array_equal(
        *(
            flatten_checkpoint(RunDirectory(path).checkpoints.load_latest())
            for path in (run_directory, tmp_path / "uninterrupted")
        )
    )
    logged = [row.iteration for row in RunDirectory(run_directory).log]
    assert logged == sorted(set(logged))
    assert not list(run_directory.rglob(f"*{PARTIAL_SUFFIX}"))
    print(f"\n{engine}: {KILL_COUNT} kills over {latest_iteration} iterations, {mid_snapshot} during a checkpoint")
