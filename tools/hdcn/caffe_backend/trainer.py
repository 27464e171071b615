"""Trains with Caffe's own solver. hdcn supplies the batches, so that their order survives a resume."""

import shutil
from pathlib import Path

import numpy as np

from hdcn.caffe_backend.net_prototxt import generate_train_prototxt
from hdcn.caffe_backend.process import start_caffe
from hdcn.caffe_backend.solver_prototxt import generate_solver_prototxt
from hdcn.caffe_backend.stock_files import write_stock_files
from hdcn.data.batch_sampler import StagedBatchSampler
from hdcn.data.shard_format import DATA_UNIT, LABEL_UNIT
from hdcn.data.shard_reader import Shards
from hdcn.errors import CheckpointError, DivergenceError, HdcnError, OutputExistsError
from hdcn.models.checkpoint import Checkpoint
from hdcn.models.formats.caffe import NonFiniteError, encode_solverstate, read_caffemodel, read_solverstate
from hdcn.models.weights import to_blobs
from hdcn.recipes.schedule import count_decays, get_learning_rate, get_stage_end
from hdcn.recipes.schema import STAGES, StagedRecipe

NET_FILE = "train.prototxt"
SOLVER_FILE = "solver.prototxt"

_SCRATCH_DIRECTORY = ".hdcn-caffe"  # in the run directory, for the files that pass to and from the worker
_SNAPSHOT_PREFIX = f"{_SCRATCH_DIRECTORY}/hdcn"
_PIXELS_PER_REQUEST = 2**23  # 50 of the paper's batches
_HEADER = "# Caffe trains this run from this file. hdcn generates it from the recipe, and does not accept edits.\n"


class CaffeTrainer:
    """Continues training from `checkpoint`. The net, the solver and Caffe's log are kept in `run_directory`.

    Raises:
        EngineError: Caffe does not start, aborts, or cannot use the machine's GPU.
        OutputExistsError: The net or the solver in `run_directory` has been edited.
    """

    def __init__(self, recipe: StagedRecipe, shards: Shards, checkpoint: Checkpoint, run_directory: Path) -> None:
        self.iteration = checkpoint.iteration
        self.last_iteration = get_stage_end(recipe, STAGES[-1])
        self.learning_rate = 0.0
        self._recipe = recipe
        self._shards = shards
        self._sampler = StagedBatchSampler(recipe, shards.sizes)
        self._run_directory = run_directory
        shutil.rmtree(run_directory / _SCRATCH_DIRECTORY, ignore_errors=True)
        (run_directory / _SCRATCH_DIRECTORY).mkdir()
        self._caffe = start_caffe(run_directory, run_directory / "caffe.log", require_gpu=True)
        self.engine_info = self._caffe.engine_info
        self._write_prototxt_files()
        self._open_solver(checkpoint)

    def train(self, iterations: int) -> float:
        """Run `iterations` solver steps, and return their mean loss."""
        losses = []
        end = self.iteration + iterations
        batches_per_request = max(1, _PIXELS_PER_REQUEST // self._recipe.pixels_per_iteration)
        for start in range(self.iteration, end, batches_per_request):
            steps = range(start, min(end, start + batches_per_request))
            batches = [self._shards.read(self._sampler.get_indices(step)) for step in steps]
            inputs, labels = (np.stack(arrays)[:, :, None] for arrays in zip(*batches, strict=True))
            scaled_arrays = [inputs * np.float32(DATA_UNIT), labels * np.float32(LABEL_UNIT)]
            request_losses, _ = self._caffe.call("train_batches", arrays=scaled_arrays)
            losses += request_losses
            self.iteration = steps.stop
            self.learning_rate = get_learning_rate(self._recipe, steps[-1])
        return sum(losses) / iterations

    def compute_norms(self) -> tuple[float, float | None]:
        """Return the L2 norms of the parameters and of the last step's gradient before clipping.

        The second is None before the first step, and in a Caffe without solver callbacks.
        """
        (weight_norm, gradient_norm), _ = self._caffe.call("get_norms")
        return weight_norm, gradient_norm

    def get_checkpoint(self) -> Checkpoint:
        """Return the current state. Caffe does not detect short writes, so its snapshot is checked and then removed.

        Raises:
            DivergenceError: The weights or the optimizer state are not finite.
            CheckpointError: The snapshot is truncated.
        """
        caffemodel = self._run_directory / f"{_SNAPSHOT_PREFIX}_iter_{self.iteration}.caffemodel"
        solverstate = caffemodel.with_suffix(".solverstate")
        try:
            self._caffe.call("write_snapshot")
            weights, _ = read_caffemodel(caffemodel)
            _, optimizer_state = read_solverstate(solverstate)
            if len(optimizer_state) != len(self._recipe.architecture.blob_shapes) * self._recipe.moment_count:
                raise CheckpointError("the solverstate is truncated")
        except NonFiniteError as error:
            raise DivergenceError("the loss or the weights are NaN or infinite") from error
        except HdcnError as error:
            message = f"Caffe could not write a snapshot; is the disk full? ({error})"
            raise CheckpointError(message, value=caffemodel) from error
        finally:
            caffemodel.unlink(missing_ok=True)
            solverstate.unlink(missing_ok=True)
        return Checkpoint(self.iteration, weights, optimizer_state)

    def close(self) -> None:
        """End the Caffe process."""
        self._caffe.close()

    def _write_prototxt_files(self) -> None:
        net = generate_train_prototxt(self._recipe, None, python=self._caffe.has_python_layers)
        solver = generate_solver_prototxt(self._recipe, NET_FILE, None, _SNAPSHOT_PREFIX)
        files = {NET_FILE: (_HEADER + net).encode(), SOLVER_FILE: (_HEADER + solver).encode()}
        try:
            write_stock_files(self._run_directory, files, overwrite=False)
        except OutputExistsError as error:
            self.close()
            raise OutputExistsError(
                f"{error.value} differs from the file that hdcn generates from the recipe: move it away, "
                "or train from edited files with `hdcn prototxt` and `hdcn caffe train`",
                value=error.value,
            ) from error

    def _open_solver(self, checkpoint: Checkpoint) -> None:
        blobs = to_blobs(checkpoint.weights)
        if not checkpoint.optimizer_state:
            self._caffe.call("open_solver", SOLVER_FILE, "", arrays=blobs)
            return
        name = f"{_SCRATCH_DIRECTORY}/resume.solverstate"
        decay_count = count_decays(self._recipe, checkpoint.iteration - 1)
        solverstate = self._run_directory / name
        solverstate.write_bytes(encode_solverstate(checkpoint.iteration, None, checkpoint.optimizer_state, decay_count))
        self._caffe.call("open_solver", SOLVER_FILE, name, arrays=blobs)
        solverstate.unlink()
