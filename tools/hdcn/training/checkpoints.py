"""A run's checkpoints. Each is iter_N.caffemodel, with the optimizer state in a file of the same stem."""

import io
import re
import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from hdcn.errors import CheckpointError, HdcnError
from hdcn.models.checkpoint import Checkpoint
from hdcn.models.formats.caffe import encode_caffemodel, encode_solverstate, read_caffemodel, read_solverstate
from hdcn.models.provenance import Provenance
from hdcn.models.weights import to_blobs
from hdcn.recipes.schedule import count_decays
from hdcn.recipes.schema import Recipe, StagedRecipe
from hdcn.utils.arrays import Array
from hdcn.utils.files import write_atomically
from hdcn.utils.progress import logger

_FILE_NAME = re.compile(r"iter_(\d+)\.(caffemodel|solverstate|npz)")


class OptimizerStateFormat(Protocol):
    """The file format of an optimizer state."""

    suffix: str

    def encode(self, checkpoint: Checkpoint, weights_path: str) -> bytes:
        """Return the file's content. `weights_path` is the caffemodel's path relative to the run directory."""

    def read(self, path: Path, iteration: int) -> list[Array]:
        """Return the optimizer state of `iteration`. Raises HdcnError if the file is missing or corrupt."""


class SolverstateFormat:
    """Caffe's .solverstate, from which stock `caffe train` can resume too."""

    suffix = ".solverstate"

    def __init__(self, recipe: StagedRecipe) -> None:
        self._recipe = recipe

    def encode(self, checkpoint: Checkpoint, weights_path: str) -> bytes:
        """See `OptimizerStateFormat.encode`."""
        decay_count = count_decays(self._recipe, checkpoint.iteration - 1)
        return encode_solverstate(checkpoint.iteration, weights_path, checkpoint.optimizer_state, decay_count)

    def read(self, path: Path, iteration: int) -> list[Array]:
        """See `OptimizerStateFormat.read`."""
        stored_iteration, optimizer_state = read_solverstate(path)
        expected_shapes = self._recipe.architecture.blob_shapes * self._recipe.moment_count
        if stored_iteration != iteration or [array.shape for array in optimizer_state] != expected_shapes:
            raise CheckpointError(f"{path} is truncated, or belongs to another run", value=path)
        return optimizer_state


class NpzFormat:
    """A NumPy archive of unnamed arrays, read without pickle."""

    suffix = ".npz"

    def encode(self, checkpoint: Checkpoint, weights_path: str) -> bytes:
        """See `OptimizerStateFormat.encode`."""
        buffer = io.BytesIO()
        np.savez(buffer, *checkpoint.optimizer_state)
        return buffer.getvalue()

    def read(self, path: Path, iteration: int) -> list[Array]:
        """See `OptimizerStateFormat.read`."""
        try:
            with zipfile.ZipFile(path) as archive:
                return [np.load(io.BytesIO(archive.read(name)), allow_pickle=False) for name in archive.namelist()]
        except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
            raise CheckpointError(f"{path} is missing or corrupt ({error})", value=path) from error


class CheckpointStore:
    """The checkpoints in `directory`."""

    def __init__(self, directory: Path, recipe: Recipe, state_format: OptimizerStateFormat) -> None:
        self._directory = directory
        self._recipe = recipe
        self._state_format = state_format

    def get_weights_path(self, iteration: int) -> Path:
        """Return the path of the caffemodel of `iteration`, whether or not it exists."""
        return self._directory / f"iter_{iteration}.caffemodel"

    def get_optimizer_state_path(self, iteration: int) -> Path:
        """Return the path of the optimizer state of `iteration`, whether or not it exists."""
        return self.get_weights_path(iteration).with_suffix(self._state_format.suffix)

    def list_iterations(self) -> list[int]:
        """Return the iterations that have either file, in ascending order."""
        matches = (_FILE_NAME.fullmatch(path.name) for path in self._directory.glob("*"))
        return sorted({int(match[1]) for match in matches if match})

    def find_latest_iteration(self) -> int:
        """Return the iteration of the latest readable weights, or 0 if there are none."""
        for iteration in reversed(self.list_iterations()):
            with suppress(HdcnError):
                read_caffemodel(self.get_weights_path(iteration))
                return iteration
        return 0

    def save(self, checkpoint: Checkpoint, provenance: Provenance) -> None:
        """Write the optimizer state, if there is one, and then the weights, each atomically."""
        path = self.get_weights_path(checkpoint.iteration)
        if checkpoint.optimizer_state:
            content = self._state_format.encode(checkpoint, f"{path.parent.name}/{path.name}")
            write_atomically(self.get_optimizer_state_path(checkpoint.iteration), content)
        write_atomically(path, encode_caffemodel(checkpoint.weights, provenance))

    def load(self, iteration: int) -> Checkpoint:
        """Return the checkpoint of `iteration`. Raises HdcnError if a file is missing or corrupt."""
        path = self.get_weights_path(iteration)
        weights, _ = read_caffemodel(path)
        if [blob.shape for blob in to_blobs(weights)] != self._recipe.architecture.blob_shapes:
            raise CheckpointError(f"{path} does not have the recipe's architecture", value=path)
        optimizer_state = self._state_format.read(self.get_optimizer_state_path(iteration), iteration)
        return Checkpoint(iteration, weights, optimizer_state)

    def load_latest(self) -> Checkpoint | None:
        """Return the latest complete checkpoint after iteration 0, or None. Corrupt ones are skipped with a warning.

        Raises:
            CheckpointError: The latest weights have no optimizer state. That file is written first and pruned last,
                so the user removed it, and resuming from an earlier checkpoint would replace those weights.
        """
        for iteration in filter(None, reversed(self.list_iterations())):
            try:
                return self.load(iteration)
            except HdcnError as error:
                state_path = self.get_optimizer_state_path(iteration)
                if not state_path.exists() and iteration == self.find_latest_iteration():
                    message = f"cannot resume: {state_path} is missing; a new run can start from this run's weights"
                    raise CheckpointError(message, "weights", "run", value=state_path) from error
                logger.warning(f"skipping the checkpoint of iteration {iteration}: {error}")
        return None

    def prune(self, kept_iterations: Collection[int], current_iteration: int) -> None:
        """Delete all checkpoints but `kept_iterations` and the latest two.

        Any after `current_iteration` are corrupt ones that resuming skipped, and are left to the user.
        """
        candidates = [iteration for iteration in self.list_iterations() if iteration <= current_iteration][:-2]
        for iteration in candidates:
            if iteration not in kept_iterations:
                self.get_weights_path(iteration).unlink(missing_ok=True)
                self.get_optimizer_state_path(iteration).unlink(missing_ok=True)
