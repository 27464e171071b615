"""Writes the shards of one part, from many threads and in any order."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from hdcn.data.shard_format import DELTA_DATASETS, PIXEL_DATASETS, Shard
from hdcn.errors import OutputError
from hdcn.utils.arrays import Array
from hdcn.utils.files import hash_file, write_atomically
from hdcn.utils.machine import get_thread_count
from hdcn.utils.parallel import map_in_threads

_PIXELS_PER_SHARD = 2**26  # Caffe holds a whole shard of each part as float32: 540 MB


def list_shard_names(part: str, patch_count: int, patch_size: int) -> list[str]:
    """Return the file names for `patch_count` patches of `part`."""
    shard_count = math.ceil(patch_count * patch_size**2 / _PIXELS_PER_SHARD)
    return [f"{part}_{index:03}.h5" for index in range(shard_count)]


class PartWriter:
    """Creates the shards of `part` and their source list. `deltas` is 2 x N: delta_o and delta_r of each patch.

    Patches go to the shards round-robin, since Caffe shuffles within a shard but never across shards. h5py allocates
    the datasets, and the pixels are then written at their file offsets, which is many times faster than through HDF5
    and needs no lock.

    Raises:
        OutputError: A file cannot be written.
    """

    def __init__(self, directory: Path, part: str, deltas: Array, patch_size: int) -> None:
        self._paths = [directory / name for name in list_shard_names(part, deltas.shape[1], patch_size)]
        write_atomically(directory / f"{part}.txt", "".join(f"{path.name}\n" for path in self._paths))
        self._patch_counts = []
        self._offsets = []
        for index, path in enumerate(self._paths):
            shard_deltas = deltas[:, index :: len(self._paths)]
            self._patch_counts.append(shard_deltas.shape[1])
            self._offsets.append(_create_shard(path, part, shard_deltas, patch_size))

    def write(self, position: int, inputs: Array, labels: Array) -> None:
        """Store int16 `inputs` and uint8 `labels`, each N x H x W, as the part's patches from `position` on."""
        shard_count = len(self._paths)
        for first in range(min(shard_count, len(inputs))):
            row, shard_index = divmod(position + first, shard_count)
            path = self._paths[shard_index]
            with convert_write_errors(path), path.open("rb+") as file:
                for patches, offset in zip((inputs, labels), self._offsets[shard_index], strict=True):
                    file.seek(offset + row * patches[0].nbytes)
                    file.write(np.ascontiguousarray(patches[first::shard_count]).data)

    def finish(self) -> list[Shard]:
        """Hash the shards, once all patches are written."""
        with map_in_threads(hash_file, self._paths, get_thread_count()) as digests:
            return list(map(Shard, (path.name for path in self._paths), self._patch_counts, digests))


def _create_shard(path: Path, part: str, deltas: Array, patch_size: int) -> list[int]:
    """Write the deltas and allocate the pixel datasets. Returns the file offsets of the latter."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    shape = (deltas.shape[1], 1, patch_size, patch_size)
    with convert_write_errors(path), h5py.File(path, "w", locking=False) as file:
        for (name, spec), values in zip(DELTA_DATASETS.items(), deltas, strict=True):
            file.create_dataset(f"{part}_{name}", dtype=spec.dtype, data=values, track_times=False)
        for name, spec in PIXEL_DATASETS.items():
            file.create_dataset(
                f"{part}_{name}", shape, spec.dtype, dcpl=properties, fill_time="never", track_times=False
            )
        for name, spec in (PIXEL_DATASETS | DELTA_DATASETS).items():
            attributes = file[f"{part}_{name}"].attrs
            attributes["description"] = spec.description
            attributes["scale_factor"] = spec.scale_factor
        return [file[f"{part}_{name}"].id.get_offset() for name in PIXEL_DATASETS]


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Raise OutputError for a failure to write `path` in the block."""
    try:
        yield
    except (OSError, RuntimeError) as error:  # h5py raises the second when closing fails
        raise OutputError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}", value=path) from error
