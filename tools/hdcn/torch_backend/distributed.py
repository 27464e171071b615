"""Data-parallel training under torchrun. Rank 0 owns the run; the other ranks only compute gradients."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import distributed

from hdcn.torch_backend.device import select_device


@contextmanager
def join_process_group() -> Iterator[bool]:
    """Join torchrun's other processes, if any, and yield whether this is rank 0.

    When rank 0 leaves the block normally it broadcasts None, which tells the other ranks that no work is left.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield True
        return
    config = select_device("fp32")
    if config.on_gpu:
        torch.cuda.set_device(config.device)  # NCCL sends objects through the current device
    distributed.init_process_group("nccl" if config.on_gpu else "gloo")
    is_rank_zero = distributed.get_rank() == 0
    # No `finally`: NCCL's teardown waits for every process, so one that failed alone would never report its error.
    # A stop on request must therefore leave the block by returning, not by raising.
    yield is_rank_zero
    if is_rank_zero:
        broadcast(None)
    distributed.destroy_process_group()


def broadcast[T](value: T) -> T:
    """Return rank 0's `value` on every rank. Without a process group, return `value` itself."""
    message = [value]
    if distributed.is_initialized():
        distributed.broadcast_object_list(message)
    return message[0]


def get_process_count() -> int:
    """Return the number of training processes."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def get_local_slice(batch_size: int) -> slice:
    """Return this rank's part of a batch. The first ranks take one more patch if the batch does not divide."""
    rank = distributed.get_rank() if distributed.is_initialized() else 0
    quotient, remainder = divmod(batch_size, get_process_count())
    start = rank * quotient + min(rank, remainder)
    return slice(start, start + quotient + (rank < remainder))
