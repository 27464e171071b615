"""Tracks which files in a shard directory hdcn wrote, so that no other file is replaced or deleted."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hdcn.data.shard_format import MANIFEST, RUN_REGISTRY, SHARD_NAME, SOURCE_LISTS
from hdcn.data.shard_reader import Shards
from hdcn.errors import DatasetError, OutputExistsError
from hdcn.utils.files import write_atomically, write_json
from hdcn.utils.outputs import check_output_paths

UNFINISHED = ".hdcn-unfinished"  # lists our files while there is no manifest to do so


def open_complete_shards(directory: Path, *, overwrite: bool = False) -> Shards | None:
    """Return the shards in `directory`, or None if it has no manifest.

    Raises:
        OutputExistsError: The manifest is unreadable. With `overwrite`, such a manifest counts as none.
    """
    try:
        return Shards(directory) if (directory / MANIFEST).exists() else None
    except DatasetError as error:
        if overwrite:
            return None
        message = f"{error}; it is not replaced"
        raise OutputExistsError(message, "out", "overwrite", value=directory / MANIFEST) from error


class ShardDirectory:
    """The files that hdcn owns in `path`: those of `complete_shards`, and those of an interrupted build."""

    def __init__(self, path: Path, complete_shards: Shards | None, *, overwrite: bool = False) -> None:
        self.path = path
        self._overwrite = overwrite
        self._owned_names = set(complete_shards.files if complete_shards else [])
        if (path / UNFINISHED).is_file():
            names = (path / UNFINISHED).read_text(errors="replace").split()
            self._owned_names |= {name for name in names if name in SOURCE_LISTS or SHARD_NAME.fullmatch(name)}

    def list_owned_files(self) -> list[Path]:
        """Return the owned files that exist. The manifest is first: without it, the rest are not complete shards."""
        names = sorted(self._owned_names, key=lambda name: name != MANIFEST)
        return [self.path / name for name in names if os.path.lexists(self.path / name)]

    def begin_build(self, shard_names: Sequence[str]) -> None:
        """Delete the earlier shards, to write these. Raises OutputExistsError first if another file has such a name."""
        new_names = {MANIFEST, *SOURCE_LISTS, *shard_names} - self._owned_names
        check_output_paths([self.path / name for name in sorted(new_names)], overwrite=self._overwrite)
        self._owned_names |= new_names
        write_atomically(self.path / UNFINISHED, "\n".join(sorted(self._owned_names)))
        self._delete_owned_files()

    def finish_build(self, manifest: dict[str, Any]) -> None:
        """Write `manifest`, which marks the shards as complete."""
        write_json(self.path / MANIFEST, manifest)
        (self.path / UNFINISHED).unlink()

    def clear(self) -> None:
        """Delete all owned files."""
        self._delete_owned_files()
        for name in UNFINISHED, RUN_REGISTRY:
            (self.path / name).unlink(missing_ok=True)

    def _delete_owned_files(self) -> None:
        for path in self.list_owned_files():
            path.unlink()
