"""The layout of a shard directory, which the writer, the reader and the generated prototxt share.

    manifest.json     the recipe's data fields, patch counts, mean ALGD, a histogram of the deltas and each shard's hash
    part1.txt         the names of Part 1's shards, for Caffe's HDF5Data layer
    part1_000.h5      part1_data and part1_label (N x 1 x H x W); part1_delta_o and part1_delta_r (N)

and the same for `part2` and `remainder`. Shards of version 0.1 have no deltas, attributes or histogram.
"""

import re
from typing import NamedTuple

import numpy as np

FORMAT = 1
MANIFEST = "manifest.json"
RUN_REGISTRY = ".hdcn-runs"
PARTS = ("part1", "part2", "remainder")
SOURCE_LISTS = tuple(f"{part}.txt" for part in PARTS)
SHARD_NAME = re.compile(rf"({'|'.join(PARTS)})_\d+\.h5")

# Inputs are int16 in 1/64 gray levels, which leaves room for bicubic's overshoot. Labels are the 8-bit ground truth.
STEPS_PER_LEVEL = 64
DATA_UNIT = 1 / (255 * STEPS_PER_LEVEL)
LABEL_UNIT = 1 / 255


class DatasetSpec(NamedTuple):
    """One HDF5 dataset of a shard. `description` and `scale_factor` are stored as its attributes."""

    dtype: np.dtype
    description: str
    scale_factor: float = 1.0


PIXEL_DATASETS = {
    "data": DatasetSpec(
        np.dtype("<i2"),
        f"Y channel, downscaled and upscaled by 2 with bicubic, in 1/{STEPS_PER_LEVEL} gray levels; "
        "multiply by scale_factor for [0, 1]",
        DATA_UNIT,
    ),
    "label": DatasetSpec(
        np.dtype("u1"), "ground-truth Y channel in gray levels; multiply by scale_factor for [0, 1]", LABEL_UNIT
    ),
}
DELTA_DATASETS = {
    "delta_o": DatasetSpec(np.dtype("<f4"), "ALGD of the label, divided by its mean over all patches"),
    "delta_r": DatasetSpec(
        np.dtype("<f4"), "ALGD of the residual (label - data), divided by its mean over all patches"
    ),
}


class Shard(NamedTuple):
    """One HDF5 file of patches."""

    file_name: str
    patch_count: int
    sha256: str


def count_patch_bytes(patch_size: int) -> int:
    """Return the size of one patch's input and label."""
    return patch_size**2 * sum(spec.dtype.itemsize for spec in PIXEL_DATASETS.values())
