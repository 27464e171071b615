"""Detects near-duplicates: copies of an image at any size, rotation by 90 degrees or flip. Crops are not detected.

held_out.tsv has the signatures of the public test and validation images, so that they need not be downloaded.
`python -m hdcn.data.deduplication` prints it.
"""

import base64
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np

from hdcn.utils.arrays import Array
from matlab_compat import imresize

HELD_OUT_DATASETS = ("Set5", "Set14", "B100", "Urban100", "Val20", "Val12", "Kodak", "Screens")

_MIN_CORRELATION = 0.93  # unrelated images of the public datasets stay under 0.7
_THUMBNAIL_SIZE = 48
_FREQUENCIES = np.arange(1, 17)


def compute_signature(y_channel: Array) -> Array:
    """Return a 16 x 16 int8 perceptual hash of an H x W image, which survives resizing and JPEG compression.

    It is the low-frequency DCT of a thumbnail's mixed second difference. That removes whatever is constant along rows
    or columns, so different images with one layout, such as pages of text, do not correlate.
    """
    thumbnail = imresize(np.subtract(y_channel, y_channel.min(), dtype=np.float32), (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    angles = np.pi * _FREQUENCIES[:, None] / _THUMBNAIL_SIZE
    basis = np.cos(angles * (np.arange(_THUMBNAIL_SIZE) + 0.5)) * np.sin(angles / 2)
    spectrum = basis @ thumbnail @ basis.T
    return np.rint(spectrum * 127 / max(1, np.abs(spectrum).max())).astype(np.int8)  # a constant image gives zeros


class SignatureIndex:
    """Finds near-duplicates among named signatures."""

    def __init__(self, signatures: Iterable[tuple[str, Array]]) -> None:
        entries = list(signatures)
        self._names = [name for name, _ in entries]
        self._vectors = _normalize_signatures([signature for _, signature in entries])

    def find_duplicate(self, y_channel: Array) -> str | None:
        """Return the name of the image of which the H x W `y_channel` is a near-duplicate, or None."""
        signature = compute_signature(y_channel)
        flips = np.ones(len(_FREQUENCIES)), (-1.0) ** _FREQUENCIES  # a flip negates the odd frequencies
        transforms = [
            spectrum * np.outer(vertical, horizontal)
            for spectrum in (signature, signature.T)
            for vertical in flips
            for horizontal in flips
        ]
        correlations = np.abs(self._vectors @ _normalize_signatures(transforms).T).max(axis=1)
        return self._names[correlations.argmax()] if correlations.max() > _MIN_CORRELATION else None


class ImageIndex(SignatureIndex):
    """Finds near-duplicates among named H x W images."""

    def __init__(self, images: Iterable[tuple[str, Array]]) -> None:
        super().__init__((name, compute_signature(y_channel)) for name, y_channel in images)


def find_held_out_duplicate(y_channel: Array) -> str | None:
    """Return the public test or validation image ("Set5/woman_GT.bmp") of which this is a near-duplicate, or None."""
    return _load_held_out_index().find_duplicate(y_channel)


def generate_held_out_lines() -> Iterator[str]:
    """Yield the lines of held_out.tsv, downloading the datasets if necessary."""
    from hdcn.data.download import resolve_dataset_directory
    from hdcn.image_io.y_channel import read_y_channel

    for dataset in HELD_OUT_DATASETS:
        for path in sorted(resolve_dataset_directory(dataset).glob("[!.]*")):
            signature = compute_signature(read_y_channel(path))
            yield f"{dataset}/{path.name}\t{base64.b64encode(signature.tobytes()).decode()}"


@cache
def _load_held_out_index() -> SignatureIndex:
    rows = [line.split("\t") for line in Path(__file__).with_name("held_out.tsv").read_text().splitlines()]
    return SignatureIndex((name, np.frombuffer(base64.b64decode(text), np.int8)) for name, text in rows)


def _normalize_signatures(signatures: list[Array]) -> Array:
    vectors = np.array([signature.ravel() for signature in signatures], np.float32)
    return vectors / np.maximum(1, np.linalg.norm(vectors, axis=1, keepdims=True))


if __name__ == "__main__":
    print("\n".join(generate_held_out_lines()))
