"""The shards as a PyTorch dataset, for training a model of one's own on the paper's patches."""

import operator
import os
from collections.abc import Sequence

import numpy as np
import torch
from torch.utils.data import Dataset

from hdcn.data.shard_format import DATA_UNIT, LABEL_UNIT, PARTS
from hdcn.data.shard_reader import Shards
from hdcn.errors import ArgumentError, DatasetError
from hdcn.utils.arguments import convert_path_argument
from hdcn.utils.arrays import Array


class PatchDataset(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """Pairs of a bicubic input and its ground truth: float32 tensors of 1 x H x W, scaled so that white is 1.

    Inputs are not clipped to [0, 1]. Each DataLoader worker opens the files for itself, under any start method.

    Args:
        directory: The shards, as built by `make data` or `hdcn data`.
        parts: "part1", "part2" or "remainder", or a sequence of them; patches are indexed in that order. The paper's
            three stages train on the first one, the first two and all three.

    Raises:
        ArgumentError: An argument has a wrong type, or a part is unknown or repeated.
        DatasetError: `directory` has no complete shards, or `parts` have no patches.
    """

    def __init__(self, directory: str | os.PathLike[str], parts: str | Sequence[str] = PARTS) -> None:
        directory = convert_path_argument("directory", directory)
        self.parts = _parse_parts(parts)
        self._shards = Shards(directory.absolute())
        self._process_id = os.getpid()
        offsets = np.cumsum([0, *self._shards.sizes])
        part_indices = [PARTS.index(part) for part in self.parts]
        self._indices = np.concatenate([np.arange(offsets[part], offsets[part + 1]) for part in part_indices])
        if not len(self._indices):
            message = f"the shards in {directory} have no patches in {', '.join(self.parts)}"
            raise DatasetError(message, parameter="parts", value=parts)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        inputs, labels = self._get_shards().read(self._indices[[operator.index(index)]])
        return torch.from_numpy(inputs * np.float32(DATA_UNIT)), torch.from_numpy(labels * np.float32(LABEL_UNIT))

    def read_deltas(self) -> tuple[Array, Array]:
        """Return delta_o and delta_r (Eq. 3) of this dataset's patches by index, as float32 arrays."""
        delta_o, delta_r = self._get_shards().read_deltas()
        return delta_o[self._indices], delta_r[self._indices]

    def _get_shards(self) -> Shards:
        if self._process_id != os.getpid():  # a forked worker must not share its parent's open files
            self._shards = Shards(self._shards.directory)
            self._process_id = os.getpid()
        return self._shards


def _parse_parts(parts: str | Sequence[str]) -> tuple[str, ...]:
    names = [parts] if isinstance(parts, str) or not isinstance(parts, Sequence) else list(parts)
    if not names or not all(isinstance(name, str) and name in PARTS for name in names) or len(set(names)) < len(names):
        message = f"parts must be one or more of {', '.join(PARTS)} without repeats, not {parts!r}"
        raise ArgumentError(message, parameter="parts", value=parts)
    return tuple(names)
