"""Builds the shards from training images.

Eq. 3 divides by means over all patches, so there are two passes: the first measures every patch, and the second
extracts and writes those that Table 1 keeps. In between, each image's position in the shards becomes known, so threads
can write in any order. Where patches overlap, the augmented images are much smaller than the shards, and the first
pass spools them to a temporary file for the second.
"""

import io
import math
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from hdcn.data.algd import DROPPED, PART_1, assign_parts, compute_algd, compute_deltas, extract_patches
from hdcn.data.augmentation import Variant, count_patches, generate_training_pairs, plan_variants
from hdcn.data.shard_directory import ShardDirectory, open_complete_shards
from hdcn.data.shard_format import FORMAT, PARTS, STEPS_PER_LEVEL, count_patch_bytes
from hdcn.data.shard_reader import Shards
from hdcn.data.shard_writer import PartWriter, convert_write_errors, list_shard_names
from hdcn.data.training_set import TrainingImage, compute_fingerprint, select_training_images
from hdcn.errors import DatasetError, OutputError, OutputExistsError
from hdcn.recipes.schema import StagedRecipe
from hdcn.utils.arrays import Array
from hdcn.utils.files import lock_directory
from hdcn.utils.machine import get_thread_count
from hdcn.utils.parallel import map_in_threads, raise_if_cancelled
from hdcn.utils.progress import ProgressCallback, ProgressTracker, logger

type StoredPair = tuple[Array, Array]  # an augmented image's int16 input and uint8 label

MAX_PATCHES = 50_000_000  # 70 times the paper's

_EXPECTED_KEPT_FRACTION = 0.7
_MIN_ALGD_PER_PIXEL = 1e-3  # in gray levels; below it, the images are constant
_PIXELS_PER_WRITE = 2**21
_MAX_THREADS = 8
_MAX_SPOOL_FRACTION = 0.2  # of the pixels of all patches
_HISTOGRAM_BINS = 80  # for each delta, from 0 to 4
_HISTOGRAM_BINS_PER_UNIT = 20  # so that the paper's thresholds are bin edges


def build_shards(
    recipe: StagedRecipe,
    image_directories: Sequence[Path],
    output_directory: Path,
    *,
    validation: Path | None = None,
    needed_by: Callable[[Shards], Path | None] = lambda _: None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> Shards:
    """Build the shards in `output_directory`, unless it has intact ones of the same recipe and images.

    Args:
        recipe: Its data fields define the augmentation, the patches and Table 1's thresholds.
        image_directories: The training images. If empty, the recipe's public datasets.
        output_directory: Created if it does not exist.
        validation: Near-duplicates of the images in this directory are skipped.
        needed_by: Returns the directory of an unfinished run that trains on the existing shards, or None.
        overwrite: Also replace shards that a run needs, and files that hdcn did not write.
        progress: Called as patches are measured and written.

    Raises:
        DatasetError: The images are unusable, or give too many patches or none in Part 1.
        OutputExistsError: Without `overwrite`, a run needs the existing shards, or another file is in the way.
        OutputError: The disk is too small, or a shard cannot be written.
    """
    with lock_directory(output_directory):
        existing = open_complete_shards(output_directory, overwrite=overwrite)
        dependent_run = needed_by(existing) if existing and not overwrite else None
        required_source = existing.source if existing and dependent_run else None
        images = select_training_images(recipe, image_directories, validation, required_source, progress)
        is_same_data = existing is not None and _has_same_data(existing, recipe, images)
        if dependent_run and not is_same_data:
            message = f"the unfinished run in {dependent_run} needs the shards in {output_directory}"
            raise OutputExistsError(message, "out", "overwrite", value=output_directory)
        if not existing or not is_same_data or existing.list_corrupt_files():
            if existing:
                reason = "corrupt" if is_same_data else "of other data"
                logger.info(f"the shards in {output_directory} are {reason}, and are built again")
            _ShardBuilder(recipe, images, progress).build(
                ShardDirectory(output_directory, existing, overwrite=overwrite)
            )
        shards = Shards(output_directory)
    _log_summary(shards)
    return shards


class _ShardBuilder:
    """Arrays with one entry for each patch are ordered by image, variant, row and column."""

    def __init__(
        self, recipe: StagedRecipe, images: Sequence[TrainingImage], progress: ProgressCallback | None
    ) -> None:
        self._recipe = recipe
        self._images = images
        self._progress = progress
        self._variants: list[list[Variant]] = plan_variants(recipe, images)
        self._patch_counts = [sum(count_patches(recipe, variant) for variant in plan) for plan in self._variants]
        self._total_count = sum(self._patch_counts)
        pixel_count = sum(math.prod(variant.size) for plan in self._variants for variant in plan)
        self._uses_spool = pixel_count <= _MAX_SPOOL_FRACTION * self._total_count * recipe.patch_size**2
        self._spool_bytes = count_patch_bytes(1) * pixel_count if self._uses_spool else 0

    def build(self, directory: ShardDirectory) -> None:
        if self._total_count > MAX_PATCHES:
            message = (
                f"{self._total_count:,} patches exceed the limit of {MAX_PATCHES:,}: raise stride or lower variants"
            )
            raise DatasetError(message, parameter="stride", value=self._recipe.stride)
        self._check_disk_space(directory, int(self._total_count * _EXPECTED_KEPT_FRACTION), self._spool_bytes)
        with closing(_Spool(directory.path)) as spool:
            mean_algd, deltas = self._measure_patches(spool)
            parts = assign_parts(self._recipe, *deltas)
            if not np.any(parts == PART_1):
                message = "no patch is in Part 1: use more varied images, or lower part1_delta_o and part1_delta_r"
                raise DatasetError(message, parameter="part1_delta_o", value=self._recipe.part1_delta_o)
            self._check_disk_space(directory, int(np.count_nonzero(parts != DROPPED)))
            writers = self._create_writers(directory, parts, deltas)
            self._write_patches(spool, parts, writers)
        directory.finish_build(self._make_manifest(mean_algd, deltas, parts, writers))

    def _measure_patches(self, spool: "_Spool") -> tuple[Array, Array]:
        """The first pass. Returns the mean ALGD of the original and of the residual, and the 2 x N deltas."""
        algd_by_image = self._map_images("measuring", lambda index: self._measure_image(index, spool))
        mean_algd = np.sum([algd.sum(axis=1, dtype=np.float64) for algd in algd_by_image], axis=0) / self._total_count
        if mean_algd.min() < _MIN_ALGD_PER_PIXEL * self._recipe.patch_size**2:
            raise DatasetError("the training images have no detail to learn from", parameter="images")
        return mean_algd, compute_deltas(np.hstack(algd_by_image), mean_algd)

    def _measure_image(self, index: int, spool: "_Spool") -> Array:
        original_algd = []
        residual_algd = []
        patch_size = self._recipe.patch_size
        for bicubic_input, hr_image in generate_training_pairs(self._images[index], self._variants[index]):
            raise_if_cancelled()
            original_algd.append(compute_algd(hr_image, patch_size, self._recipe.stride))
            residual_algd.append(compute_algd(hr_image - bicubic_input, patch_size, self._recipe.stride))
            if self._uses_spool:
                spool.append(index, _quantize_input(bicubic_input), hr_image)
        return np.array([np.concatenate(original_algd, axis=None), np.concatenate(residual_algd, axis=None)])

    def _create_writers(self, directory: ShardDirectory, parts: Array, deltas: Array) -> list[PartWriter]:
        patch_size = self._recipe.patch_size
        deltas_by_part = {name: deltas[:, parts == part] for part, name in enumerate(PARTS)}
        shard_names = []
        for name, part_deltas in deltas_by_part.items():
            shard_names += list_shard_names(name, part_deltas.shape[1], patch_size)
        directory.begin_build(shard_names)
        return [PartWriter(directory.path, name, values, patch_size) for name, values in deltas_by_part.items()]

    def _write_patches(self, spool: "_Spool", parts: Array, writers: list[PartWriter]) -> None:
        """The second pass."""
        parts_by_image = np.split(parts, np.cumsum(self._patch_counts)[:-1])
        counts = np.array([np.bincount(image_parts, minlength=DROPPED + 1) for image_parts in parts_by_image])
        positions = np.cumsum(counts, axis=0) - counts  # of each image's first patch in each part

        def write_image(index: int) -> None:
            buffers = [
                _WriteBuffer(writer, int(positions[index, part]), self._recipe.patch_size)
                for part, writer in enumerate(writers)
            ]
            self._write_pairs(self._read_pairs(index, spool), parts_by_image[index], buffers)

        self._map_images("writing", write_image)

    def _read_pairs(self, index: int, spool: "_Spool") -> Iterable[StoredPair]:
        if self._uses_spool:
            return spool.read(index)
        pairs = generate_training_pairs(self._images[index], self._variants[index])
        return ((_quantize_input(bicubic_input), hr_image) for bicubic_input, hr_image in pairs)

    def _write_pairs(self, pairs: Iterable[StoredPair], parts: Array, buffers: list["_WriteBuffer"]) -> None:
        offset = 0
        for stored_input, hr_image in pairs:
            inputs = extract_patches(stored_input, self._recipe.patch_size, self._recipe.stride)
            labels = extract_patches(hr_image, self._recipe.patch_size, self._recipe.stride)
            row_count, column_count = inputs.shape[:2]
            variant_parts = parts[offset : offset + row_count * column_count].reshape(row_count, column_count)
            offset += variant_parts.size
            for part, buffer in enumerate(buffers):
                buffer.add(inputs, labels, variant_parts == part)
        for buffer in buffers:
            buffer.flush()

    def _make_manifest(
        self, mean_algd: Array, deltas: Array, parts: Array, writers: list[PartWriter]
    ) -> dict[str, Any]:
        *part_sizes, dropped_count = np.bincount(parts, minlength=DROPPED + 1).tolist()
        shards = [shard for writer in writers for shard in writer.finish()]
        return {
            "format": FORMAT,
            "recipe": self._recipe.get_data_fields(),
            "source": compute_fingerprint(self._images),
            "counts": {
                "pictures": len(self._images),
                "variants": sum(map(len, self._variants)),
                "patches": self._total_count,
                "dropped": dropped_count,
                **dict(zip(PARTS, part_sizes, strict=True)),
            },
            "mean_algd": {"original": float(mean_algd[0]), "residual": float(mean_algd[1])},
            "delta_histogram": _make_histogram_record(deltas),
            "shards": [
                {"file": shard.file_name, "patches": shard.patch_count, "sha256": shard.sha256} for shard in shards
            ],
            "pictures": [image.path.name for image in self._images],
            "digests": [image.digest for image in self._images],
        }

    def _map_images[T](self, task: str, function: Callable[[int], T]) -> list[T]:
        tracker = ProgressTracker(self._progress, task, self._total_count, "patch")
        results = []
        with map_in_threads(function, range(len(self._images)), min(get_thread_count(), _MAX_THREADS)) as outputs:
            for patch_count, output in zip(self._patch_counts, outputs, strict=True):
                results.append(output)
                tracker.add(patch_count)
        return results

    def _check_disk_space(self, directory: ShardDirectory, patch_count: int, spool_bytes: int = 0) -> None:
        required_bytes = patch_count * (count_patch_bytes(self._recipe.patch_size) + 8) + 2**18  # deltas and headers
        required_bytes += spool_bytes
        free_bytes = shutil.disk_usage(directory.path).free + sum(
            path.stat().st_size for path in directory.list_owned_files()
        )
        if required_bytes > free_bytes:
            raise OutputError(
                f"the shards need about {required_bytes / 1e6:,.0f} MB, "
                f"and {directory.path} has {free_bytes / 1e6:,.0f} MB free",
                value=directory.path,
            )


class _Spool:
    """Keeps each image's pairs in an unnamed temporary file in `directory`. It is thread-safe."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._lock = threading.Lock()
        self._entries: dict[int, list[tuple[int, tuple[int, ...]]]] = defaultdict(list)  # file offsets and shapes

    def append(self, index: int, stored_input: Array, hr_image: Array) -> None:
        with self._lock, convert_write_errors(self._directory):
            self._entries[index].append((self._file.seek(0, io.SEEK_END), hr_image.shape))
            self._file.writelines([np.ascontiguousarray(stored_input).data, hr_image.data])
            self._file.flush()

    def read(self, index: int) -> Iterator[StoredPair]:
        for offset, shape in self._entries[index]:
            stored_input = np.empty(shape, "<i2")
            hr_image = np.empty(shape, np.uint8)
            with self._lock:
                self._file.seek(offset)
                self._file.readinto(stored_input.data)
                self._file.readinto(hr_image.data)
            yield stored_input, hr_image

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, closing repeats the error of `append`
            self._file.close()


class _WriteBuffer:
    """Collects a part's patches from `position` on, because each write opens every shard of the part."""

    def __init__(self, writer: PartWriter, position: int, patch_size: int) -> None:
        self._writer = writer
        self._position = position
        self._capacity = _PIXELS_PER_WRITE // patch_size**2
        self._inputs: list[Array] = []
        self._labels: list[Array] = []

    def add(self, inputs: Array, labels: Array, mask: Array) -> None:
        """Append the patches of two rows x columns x H x W grids for which the rows x columns `mask` is true."""
        rows, columns = np.nonzero(mask)
        for start in range(0, len(rows), self._capacity):
            raise_if_cancelled()
            selection = rows[start : start + self._capacity], columns[start : start + self._capacity]
            self._inputs.append(inputs[selection])
            self._labels.append(labels[selection])
            if sum(map(len, self._inputs)) >= self._capacity:
                self.flush()

    def flush(self) -> None:
        if self._inputs:
            self._writer.write(self._position, np.concatenate(self._inputs), np.concatenate(self._labels))
            self._position += sum(map(len, self._inputs))
            self._inputs.clear()
            self._labels.clear()


def _quantize_input(bicubic_input: Array) -> Array:
    return np.rint(bicubic_input * STEPS_PER_LEVEL).astype("<i2")


def _has_same_data(shards: Shards, recipe: StagedRecipe, images: Sequence[TrainingImage]) -> bool:
    return shards.recipe_fields == recipe.get_data_fields() and shards.source == compute_fingerprint(images)


def _make_histogram_record(deltas: Array) -> dict[str, Any]:
    """Each row of counts is one string, which keeps the manifest short. See `shard_reader.DeltaHistogram`."""
    rows, columns = (
        np.minimum(values * _HISTOGRAM_BINS_PER_UNIT, _HISTOGRAM_BINS - 1).astype(int) for values in deltas
    )
    counts = np.bincount(rows * _HISTOGRAM_BINS + columns, minlength=_HISTOGRAM_BINS**2).reshape(_HISTOGRAM_BINS, -1)
    return {"bins_per_unit": _HISTOGRAM_BINS_PER_UNIT, "counts": [" ".join(map(str, row)) for row in counts]}


def _log_summary(shards: Shards) -> None:
    counts = shards.counts
    part_sizes = ", ".join(f"{part} {size:,}" for part, size in zip(PARTS, shards.sizes, strict=True))
    logger.info(
        f"{counts['pictures']:,} images, {counts['variants']:,} after augmentation, {counts['patches']:,} patches, "
        f"{sum(shards.sizes):,} kept ({part_sizes}): {shards.bytes / 1e9:.2f} GB in {shards.directory}"
    )
