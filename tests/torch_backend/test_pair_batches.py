"""DataLoader workers change no batch, and end with the process that started them."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from hdcn.torch_backend.pair_batches import PairBatches
from helpers import ROOT, TINY_FAST

RECIPE = replace(TINY_FAST, batch_size=5)
CPU = torch.device("cpu")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are used on Linux only")


class SeededPairs:
    def make_pair(self, index):
        return tuple(np.random.default_rng(index).integers(256, size=(2, 4, 4, 1), dtype=np.uint8))


def read_batches(batches, iterations):
    """Return every tensor of every micro-batch."""
    return [
        tensor
        for iteration in iterations
        for rows in np.array_split(batches.sample(iteration), 2)
        for tensor in batches.fetch(rows)
    ]


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("worker_count", [1, 3])
def test_batches_do_not_depend_on_the_worker_count(worker_count):
    iterations = [7, 8, 9, 10, 2, 3]
    expected = read_batches(PairBatches(RECIPE, SeededPairs(), CPU, 0), iterations)
    with closing(PairBatches(RECIPE, SeededPairs(), CPU, worker_count)) as batches:
        torch.testing.assert_close(read_batches(batches, iterations), expected, rtol=0, atol=0)
    assert not multiprocessing.active_children()


def test_workers_survive_sigterm_but_not_their_killed_parent():
    script = (
        "import multiprocessing, sys\n"
        "from test_pair_batches import *\n"
        "batches = PairBatches(RECIPE, SeededPairs(), CPU, 2)\n"
        "read_batches(batches, range(2))\n"
        "print(*(child.pid for child in multiprocessing.active_children()), flush=True)\n"
        "input()\n"
        "print(len(read_batches(batches, range(2, 22))), flush=True)\n"
        "input()\n"
    )
    search_path = os.pathsep.join(map(str, [Path(__file__).parent, ROOT / "tests", ROOT / "tools", ROOT]))
    environment = os.environ | {"PYTHONPATH": search_path}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, text=True, **pipes) as parent:
        worker_ids = [int(word) for word in parent.stdout.readline().split()]
        assert len(worker_ids) == 2
        for worker_id in worker_ids:
            os.kill(worker_id, signal.SIGTERM)
        print(file=parent.stdin, flush=True)
        assert parent.stdout.readline() == "80\n"
        parent.kill()
    deadline = time.monotonic() + 30
    while any(map(is_running, worker_ids)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not any(map(is_running, worker_ids))
