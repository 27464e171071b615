"""The training loop, the same for every engine and recipe."""

import math
import time
from collections.abc import Callable

import numpy as np

from hdcn.errors import DivergenceError
from hdcn.models.weights import to_blobs
from hdcn.training.config import TrainingConfig
from hdcn.training.log import LogRow
from hdcn.training.pipelines import Trainer
from hdcn.training.plots import write_run_curves
from hdcn.training.reporting import TrainingReporter
from hdcn.training.run_directory import RunDirectory, Validate
from hdcn.training.tensorboard import TensorBoardWriter
from hdcn.utils.progress import ProgressCallback, ProgressTracker, StopCallback

_CHUNK_SECONDS = 0.5  # target duration of a chunk: the iterations between checks of the clock and of `stop`
_PLOT_INTERVAL_SECONDS = 60


class TrainingLoop:
    """Trains in chunks of iterations, and logs, saves checkpoints and validates between them."""

    def __init__(self, config: TrainingConfig, run: RunDirectory, trainer: Trainer, validate: Validate) -> None:
        self._config = config
        self._run = run
        self._trainer = trainer
        self._validate = validate
        self._schedule = run.schedule
        self._reporter = TrainingReporter(run, trainer)

        stage_end = run.recipe.stage_ends[config.stage - 1] if config.stage else math.inf
        self._pause_iteration = min(trainer.iteration + config.iterations, stage_end)
        interval = self._schedule.get_validation_interval(trainer.last_iteration)
        self._interval_start = trainer.iteration // interval * interval
        self._chunk_size = 1
        self._training_seconds = run.get_training_seconds(trainer.iteration)
        self._unlogged_losses: list[tuple[float, int]] = []  # the mean loss and iteration count of each chunk
        self._checkpoint_iteration = trainer.iteration
        self._checkpoint_time = time.monotonic()
        self._plot_time = time.monotonic()

    def run(self, progress: ProgressCallback | None, stop: StopCallback | None) -> bool:
        """Train to the end of the schedule or to a limit in the config. Return whether `stop` ended it earlier.

        Raises DivergenceError if the loss or the weights become NaN or infinite.
        """
        tensorboard = TensorBoardWriter(self._run.directory / "tensorboard", first_step=self._trainer.iteration + 1)
        if self._trainer.iteration == 0 and self._run.start:
            tensorboard.write_row(self._run.start)
        try:
            was_stopped = self._train(tensorboard.write_row, progress, stop)
        except DivergenceError:
            raise self._make_divergence_error() from None
        if not was_stopped:
            write_run_curves(self._run)
        return was_stopped

    def _train(
        self, write_event: Callable[[LogRow], None], progress: ProgressCallback | None, stop: StopCallback | None
    ) -> bool:
        trainer = self._trainer
        deadline = time.monotonic() + self._config.minutes * 60
        tracker = ProgressTracker(progress, "training", self._get_end_iteration(), "it", trainer.iteration)

        while trainer.iteration < self._get_end_iteration():
            iteration_count = min(self._chunk_size, self._find_next_event() - trainer.iteration)
            loss = self._train_chunk(iteration_count)
            tracker.total = self._get_end_iteration()
            tracker.add(iteration_count, f"loss {loss:.4g}, learning rate {trainer.learning_rate:.3g}")

            is_stop_requested = bool(stop and stop())
            is_finished = trainer.iteration >= self._get_end_iteration() or time.monotonic() >= deadline
            if is_finished or is_stop_requested or self._is_checkpoint_due():
                write_event(self._save_checkpoint(validate=is_finished or not is_stop_requested))
            elif self._is_log_row_due():
                row = self._make_log_row()
                self._run.append_log_row(row)
                write_event(row)

            if is_finished or is_stop_requested:
                return not is_finished
        return False

    def _get_end_iteration(self) -> int:
        """Not a constant: during a budget in minutes, `last_iteration` is an estimate."""
        return int(min(self._pause_iteration, self._trainer.last_iteration))

    def _get_next_validation(self) -> int:
        return self._interval_start + self._schedule.get_validation_interval(self._trainer.last_iteration)

    def _find_next_event(self) -> int:
        """Return the next iteration count at which a chunk must end."""
        iteration = self._trainer.iteration
        log_interval = self._schedule.log_interval
        events = [
            self._get_end_iteration(),
            self._get_next_validation(),
            (iteration // log_interval + 1) * log_interval,
            *self._run.recipe.stage_ends,
            *self._schedule.decay_milestones,
        ]
        return min(event for event in events if event > iteration)

    def _is_checkpoint_due(self) -> bool:
        iteration = self._trainer.iteration
        is_overdue = time.monotonic() - self._checkpoint_time >= self._config.snapshot_minutes * 60
        return iteration >= self._get_next_validation() or iteration in self._run.recipe.stage_ends or is_overdue

    def _is_log_row_due(self) -> bool:
        iteration = self._trainer.iteration
        return iteration % self._schedule.log_interval == 0 or iteration in self._schedule.decay_milestones

    def _train_chunk(self, iteration_count: int) -> float:
        """Return the mean loss, and size the next chunk from the duration of this one."""
        start_time = time.perf_counter()
        loss = self._trainer.train(iteration_count)
        seconds = time.perf_counter() - start_time
        if not math.isfinite(loss):
            raise DivergenceError("the loss is NaN or infinite")
        self._training_seconds += seconds
        self._unlogged_losses.append((loss, iteration_count))
        self._chunk_size = max(1, min(2 * self._chunk_size, int(_CHUNK_SECONDS * iteration_count / seconds)))
        self._reporter.report_chunk(iteration_count, seconds)
        return loss

    def _save_checkpoint(self, *, validate: bool) -> LogRow:
        checkpoint = self._trainer.get_checkpoint()
        if not all(np.isfinite(array).all() for array in to_blobs(checkpoint.weights) + checkpoint.optimizer_state):
            raise DivergenceError("the weights are NaN or infinite")
        row = self._make_log_row()
        self._run.save_checkpoint(checkpoint, row)
        self._checkpoint_iteration = checkpoint.iteration
        self._checkpoint_time = time.monotonic()
        if checkpoint.iteration >= self._get_next_validation():
            self._interval_start = checkpoint.iteration

        if not validate:
            self._run.commit_checkpoint(row)
            return row
        psnr, baseline_psnr = self._validate(checkpoint.weights)
        row = row._replace(psnr=psnr, bicubic=baseline_psnr)
        self._run.commit_checkpoint(row)
        self._reporter.report_validation(row)
        if time.monotonic() - self._plot_time > _PLOT_INTERVAL_SECONDS:
            write_run_curves(self._run)
            self._plot_time = time.monotonic()
        return row

    def _make_log_row(self) -> LogRow:
        """Return a row without scores, whose loss is the mean since the previous row."""
        losses, iteration_counts = zip(*self._unlogged_losses, strict=True)
        self._unlogged_losses.clear()
        loss = float(np.average(losses, weights=iteration_counts))
        seconds = math.ceil(self._training_seconds * 100) / 100  # rounded up, so that a spent budget reads as spent
        trainer = self._trainer
        return LogRow(trainer.iteration, seconds, trainer.learning_rate, loss, None, None, *trainer.compute_norms())

    def _make_divergence_error(self) -> DivergenceError:
        iteration = self._checkpoint_iteration
        path = self._run.checkpoints.get_weights_path(iteration) if iteration else None
        recovery = f"the last finite checkpoint is {path}" if path else "no checkpoint was saved"
        return DivergenceError(
            f"training reached NaN or infinity by iteration {self._trainer.iteration}; {recovery}; "
            "try a lower learning_rate or clip_gradients",
            value=path,
        )
