"""Reads a complete directory of HDF5 shards."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from hdcn.data.algd import compute_patch_algd
from hdcn.data.shard_format import (
    DELTA_DATASETS,
    FORMAT,
    MANIFEST,
    PARTS,
    PIXEL_DATASETS,
    RUN_REGISTRY,
    SHARD_NAME,
    SOURCE_LISTS,
    STEPS_PER_LEVEL,
    Shard,
    count_patch_bytes,
)
from hdcn.errors import DatasetError, HdcnError
from hdcn.migrations import migrate_recipe_fields
from hdcn.recipes.schema import StagedRecipe
from hdcn.utils.arrays import Array
from hdcn.utils.files import hash_file, open_versioned_json
from hdcn.utils.machine import get_thread_count
from hdcn.utils.parallel import map_in_threads

_MAX_OPEN_FILES = 128  # a process may be limited to 256 files, and the largest dataset has 1,400 shards


class DeltaHistogram(NamedTuple):
    """The joint distribution of the deltas over all patches, dropped ones included.

    `counts[i, j]` is the number of patches with delta_o in bin i and delta_r in bin j. Bin i is
    [edges[i], edges[i + 1]), and the last bin also holds all larger values.
    """

    edges: Array
    counts: Array


class Shards:
    """The shards in `directory`. Patch indices count through Part 1, Part 2 and the remainder.

    Attributes:
        sizes: The patch count of each part.
        counts: The numbers of images ("pictures"), of augmented images ("variants"), of all "patches" and of "dropped".
        means: The mean ALGD of the "original" and of the "residual" over all patches: the denominators of Eq. 3.
        delta_histogram: None for shards of version 0.1.
        recipe_fields: The recipe's data fields.
        source: The fingerprint of the training images.
        digests: The hash of each training image; empty for the oldest shards.
        fingerprint: The hash of the shards' bytes.
        bytes: The size of all inputs and labels.

    Raises:
        DatasetError: The manifest is missing or corrupt.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        manifest_path = directory / MANIFEST
        if not manifest_path.exists():
            message = f"there are no finished shards in {directory}: build the data first"
            raise DatasetError(message, "data", parameter="data", value=directory)
        try:
            with open_versioned_json(manifest_path, FORMAT, DatasetError) as manifest:
                self._parse_manifest(manifest)
        except HdcnError as error:
            raise DatasetError(str(error), parameter=error.parameter, value=manifest_path) from error
        self.bytes = sum(self.sizes) * count_patch_bytes(self.patch_size)
        self.fingerprint = _compute_fingerprint(self._shards)
        self._offsets = np.cumsum([0, *(shard.patch_count for shard in self._shards)])
        self._get_datasets = lru_cache(_MAX_OPEN_FILES)(self._open_datasets)

    def __reduce__(self) -> tuple[type["Shards"], tuple[Path]]:
        return Shards, (self.directory,)  # open HDF5 files cannot be pickled

    @property
    def files(self) -> list[str]:
        """The names of all files that the builder wrote."""
        return [MANIFEST, *SOURCE_LISTS, *(shard.file_name for shard in self._shards)]

    def list_part_files(self, part: str) -> list[str]:
        """Return the names of the shards of `part`, which is one of PARTS."""
        return [shard.file_name for shard in self._shards if _get_part(shard) == part]

    def get_run_record(self) -> dict[str, Any]:
        """Return what run.json records. Rounding may give another machine other bytes from the same `source`."""
        return {
            "pictures": self.counts["pictures"],
            "patches": self.sizes,
            "fingerprint": self.fingerprint,
            "source": self.source,
        }

    def register_run(self, run_directory: Path) -> None:
        """Record that a run trains on these shards, so that they are not replaced. Read-only shards need no record."""
        if run_directory.resolve() not in self.list_registered_runs():
            with suppress(OSError), (self.directory / RUN_REGISTRY).open("ab") as file:
                file.write(os.fsencode(run_directory.resolve()) + b"\n")

    def list_registered_runs(self) -> list[Path]:
        """Return the directories that `register_run` recorded."""
        path = self.directory / RUN_REGISTRY
        return [Path(os.fsdecode(line)) for line in path.read_bytes().splitlines()] if path.is_file() else []

    def verify(self, recipe: StagedRecipe) -> None:
        """Raise DatasetError unless the shards were built with `recipe`'s data fields and match their hashes."""
        for name, value in recipe.get_data_fields().items():
            stored_value = self.recipe_fields.get(name)
            if stored_value != value:
                raise DatasetError(
                    f"the shards in {self.directory} were built with another recipe: "
                    f"{name}={value} differs from {name}={stored_value} in {MANIFEST}",
                    "data",
                    parameter=name,
                    value=value,
                )
        self.check_files()

    def check_files(self) -> None:
        """Raise DatasetError if a shard is missing or corrupt. `value` is its path."""
        corrupt_files = self.list_corrupt_files()
        if corrupt_files:
            path = self.directory / corrupt_files[0]
            raise DatasetError(f"{path} is missing or corrupt: build the data again", value=path)

    def list_corrupt_files(self) -> list[str]:
        """Return the names of the shards that are missing, or whose hash or shape differs from the manifest's."""
        with map_in_threads(self._is_intact, self._shards, get_thread_count()) as results:
            return [shard.file_name for shard, is_intact in zip(self._shards, results, strict=True) if not is_intact]

    def read(self, indices: Array) -> tuple[Array, Array]:
        """Return the stored int16 inputs and uint8 labels of these patches, each N x H x W."""
        shape = (len(indices), self.patch_size, self.patch_size)
        inputs, labels = (np.empty(shape, spec.dtype) for spec in PIXEL_DATASETS.values())
        shard_indices = np.searchsorted(self._offsets, indices, "right") - 1
        rows = indices - self._offsets[shard_indices]
        for position, (shard_index, row) in enumerate(zip(shard_indices, rows, strict=True)):
            input_dataset, label_dataset = self._get_datasets(shard_index)
            inputs[position] = input_dataset[row, 0]
            labels[position] = label_dataset[row, 0]
        return inputs, labels

    def read_all(self) -> Iterator[tuple[slice, Array, Array]]:
        """Yield each shard's patch indices, inputs and labels."""
        for index in range(len(self._shards)):
            inputs, labels = self._get_datasets(index)
            yield slice(*self._offsets[index : index + 2].tolist()), inputs[:, 0], labels[:, 0]

    def read_deltas(self) -> tuple[Array, Array]:
        """Return delta_o and delta_r of all kept patches by index, as float32.

        Shards of version 0.1 do not store them, so they are computed from the pixels, whose inputs were rounded.
        """
        deltas = np.hstack([self._read_shard_deltas(index) for index in range(len(self._shards))])
        return deltas[0], deltas[1]

    def _parse_manifest(self, manifest: dict[str, Any]) -> None:
        self.recipe_fields = migrate_recipe_fields(manifest["recipe"])
        self.patch_size = int(self.recipe_fields["patch_size"])
        self.source = str(manifest["source"])
        self.digests = [str(digest) for digest in manifest.get("digests", [])]
        self.counts = {name: int(manifest["counts"][name]) for name in ("pictures", "variants", "patches", "dropped")}
        self.means = {name: float(manifest["mean_algd"][name]) for name in ("original", "residual")}
        histogram = manifest.get("delta_histogram")
        self.delta_histogram = _parse_histogram(histogram) if histogram else None
        self._shards = [Shard(row["file"], int(row["patches"]), str(row["sha256"])) for row in manifest["shards"]]
        if not all(SHARD_NAME.fullmatch(shard.file_name) and 0 < shard.patch_count < 2**31 for shard in self._shards):
            raise ValueError("a shard has an invalid name or patch count")
        self.sizes = [sum(shard.patch_count for shard in self._shards if _get_part(shard) == part) for part in PARTS]
        if not self.sizes[0] or self.sizes != [manifest["counts"][part] for part in PARTS]:
            raise ValueError("its shards do not add up to its counts")

    def _is_intact(self, shard: Shard) -> bool:
        path = self.directory / shard.file_name
        if not path.is_file() or hash_file(path) != shard.sha256:
            return False
        expected_shape = (shard.patch_count, 1, self.patch_size, self.patch_size)
        with h5py.File(path, locking=False) as file:
            return all(file[f"{_get_part(shard)}_{name}"].shape == expected_shape for name in PIXEL_DATASETS)

    def _open_datasets(self, index: int) -> list[h5py.Dataset]:
        """The file closes when the datasets are garbage-collected."""
        shard = self._shards[index]
        path = self.directory / shard.file_name
        try:
            file = h5py.File(path, locking=False)
        except OSError as error:
            raise DatasetError(f"{path} is missing or corrupt: build the data again", value=path) from error
        return [file[f"{_get_part(shard)}_{name}"] for name in PIXEL_DATASETS]

    def _read_shard_deltas(self, index: int) -> Array:
        inputs, labels = self._get_datasets(index)
        names = [f"{_get_part(self._shards[index])}_{name}" for name in DELTA_DATASETS]
        if names[0] in inputs.file:
            return np.array([inputs.file[name][:] for name in names])
        patches = labels[:].astype(np.float32)
        delta_o = compute_patch_algd(patches) / self.means["original"]
        patches -= inputs[:] / np.float32(STEPS_PER_LEVEL)
        return np.array([delta_o, compute_patch_algd(patches) / self.means["residual"]])[..., 0]


def _get_part(shard: Shard) -> str:
    return shard.file_name.partition("_")[0]


def _parse_histogram(record: dict[str, Any]) -> DeltaHistogram:
    counts = np.array([row.split() for row in record["counts"]], np.int64)
    return DeltaHistogram(np.arange(len(counts) + 1) / int(record["bins_per_unit"]), counts)


def _compute_fingerprint(shards: list[Shard]) -> str:
    """Runs store this hash, so the text that it covers must never change."""
    entries = [
        f"Shard(file={shard.file_name!r}, patches={shard.patch_count}, sha256={shard.sha256!r})" for shard in shards
    ]
    return hashlib.sha256(f"[{', '.join(entries)}]".encode()).hexdigest()
