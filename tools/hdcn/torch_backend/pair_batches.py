"""Batches of the `photo` and `tune` recipes, whose patches are made on the CPU by DataLoader workers."""

import ctypes
import itertools
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from hdcn.recipes.schema import Recipe
from hdcn.torch_backend.distributed import get_local_slice
from hdcn.torch_backend.trainer import BatchSource
from hdcn.utils.arrays import Array
from hdcn.utils.machine import get_thread_count

_MAX_WORKERS = 32
_CORES_PER_WORKER = 4  # for training on a CPU, where a patch takes far longer to train on than to make
_PR_SET_PDEATHSIG = 1


class PairDataset(Protocol):
    """An endless dataset whose patches depend only on their index."""

    def make_pair(self, index: int, /) -> tuple[Array, Array]:
        """Return the network's input and the ground truth, each (height, width, channels) in [0, 255]."""


@dataclass
class _Batch:
    """Arrays, unlike tensors, reach the main process without /dev/shm, which containers limit to 64 MB."""

    inputs: Any
    hr_patches: Any

    def pin_memory(self) -> "_Batch":
        return _Batch(torch.as_tensor(self.inputs).pin_memory(), torch.as_tensor(self.hr_patches).pin_memory())


@dataclass
class _BatchDataset(Dataset[_Batch]):
    """This process's part of each iteration's batch."""

    pairs: PairDataset
    batch_size: int
    local_slice: slice

    def __getitem__(self, iteration: int) -> _Batch:
        indices = iteration * self.batch_size + np.arange(self.batch_size)
        return _make_batch(self.pairs, indices[self.local_slice])


class PairBatches(BatchSource):
    """`worker_count` processes prefetch the batches; with 0, the training threads make their own patches.

    The default suits the device and the number of cores. The batches do not depend on it.
    """

    def __init__(
        self, recipe: Recipe, pairs: PairDataset, device: torch.device, worker_count: int | None = None
    ) -> None:
        self._upscale_factor = recipe.architecture.upscale_factor
        self._bicubic_kernel = torch.from_numpy(recipe.architecture.make_bicubic_kernel()).to(device)
        self._device = device
        self._dataset = _BatchDataset(pairs, recipe.batch_size, get_local_slice(recipe.batch_size))
        self._worker_count = _count_workers(device) if worker_count is None else worker_count
        self._loader: Iterator[_Batch] | None = None
        self._iteration = -1

    def sample(self, iteration: int) -> Array:
        """Return the patch indices of the batch, and wait for the workers to deliver it."""
        if self._worker_count:
            if self._loader is None or iteration != self._iteration + 1:
                self._loader = self._start_workers(iteration)
            self._batch = next(self._loader)
        self._iteration = iteration
        return iteration * self._dataset.batch_size + np.arange(self._dataset.batch_size)

    def fetch(self, rows: Array) -> tuple[Tensor, ...]:
        """Return the inputs and the ground truth of consecutive `rows`, each (patches, height, width, channels)."""
        if self._worker_count:
            batch = self._batch
            start = rows[0] % self._dataset.batch_size - self._dataset.local_slice.start
        else:
            batch = _make_batch(self._dataset.pairs, rows)
            start = 0
        sides = (torch.as_tensor(side[start : start + len(rows)]) for side in (batch.inputs, batch.hr_patches))
        return tuple(side.to(self._device, non_blocking=True) for side in sides)

    def prepare(self, parameters: list[Tensor], *fetched: Tensor) -> tuple[Tensor, Tensor]:
        """Scale to [0, 1], and subtract the bicubic upscaling from the ground truth."""
        inputs, hr_patches = (patches.permute(0, 3, 1, 2) / 255 for patches in fetched)
        if self._upscale_factor == 1:
            return inputs, hr_patches - inputs
        targets = functional.pixel_unshuffle(hr_patches, self._upscale_factor)
        return inputs, targets - functional.conv2d(inputs, self._bicubic_kernel)

    def close(self) -> None:
        """Stop the workers."""
        self._loader = None  # the iterator's finalizer stops them

    def _start_workers(self, first_iteration: int) -> Iterator[_Batch]:
        # Forked workers share the images. Others would each get a copy, and would import the user's main script.
        with warnings.catch_warnings(action="ignore"):  # about forking with threads, and about the worker count
            loader = DataLoader(
                self._dataset,
                batch_size=None,
                sampler=itertools.count(first_iteration),
                num_workers=self._worker_count,
                pin_memory=self._device.type == "cuda",
                worker_init_fn=_initialize_worker,
                multiprocessing_context="fork",
            )
            opencv = sys.modules.get("cv2")
            if opencv is None:
                return iter(loader)
            thread_count = opencv.getNumThreads()
            opencv.setNumThreads(1)  # a forked process cannot stop OpenCV's threads itself
            try:
                return iter(loader)
            finally:
                opencv.setNumThreads(thread_count)


def _make_batch(pairs: PairDataset, indices: Array) -> _Batch:
    inputs, hr_patches = zip(*map(pairs.make_pair, indices), strict=True)
    return _Batch(np.stack(inputs), np.stack(hr_patches))


def _count_workers(device: torch.device) -> int:
    if sys.platform != "linux":  # elsewhere fork is missing or unsafe
        return 0
    if device.type != "cuda":
        return min(_MAX_WORKERS, get_thread_count() // _CORES_PER_WORKER)
    # torchrun sets OMP_NUM_THREADS=1, so count the cores themselves. One is left for launching kernels.
    core_count = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(_MAX_WORKERS, max(1, core_count - 1))


def _initialize_worker(worker_index: int) -> None:
    """Survive a signal to the process group, so that training can save a checkpoint, but never outlive the parent."""
    for signal_number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(signal_number, signal.SIG_IGN)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
