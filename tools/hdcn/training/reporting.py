"""The messages of a training run: at its start, after each validation, and at its end."""

import math

from hdcn.recipes.loader import PAPER
from hdcn.recipes.schema import Recipe
from hdcn.training.config import Training
from hdcn.training.log import LogRow
from hdcn.training.pipelines import Trainer
from hdcn.training.run_directory import RunDirectory
from hdcn.utils.machine import EngineInfo
from hdcn.utils.progress import logger

_MIN_FINE_TUNING_GAIN = 0.01  # dB over the initial weights
_MIN_BASELINE_GAIN = 0.2  # dB; below it, a new model is not converging
_SLOW_RUN_SECONDS = 6 * 3600
_SLOW_CHUNK_SECONDS = 10  # above it, the first chunk's allocations are negligible


class TrainingReporter:
    """Logs the events of the training loop, and warns of a run that is slow or not converging."""

    def __init__(self, run: RunDirectory, trainer: Trainer) -> None:
        self._run = run
        self._trainer = trainer
        self._first_iteration = trainer.iteration
        self._decay_milestones = run.schedule.decay_milestones
        self._has_warned_of_speed = False
        self._has_warned_of_convergence = False

    def report_chunk(self, iteration_count: int, seconds: float) -> None:
        """Report on the latest `iteration_count` iterations, which took `seconds`."""
        trainer = self._trainer
        chunk_start = trainer.iteration - iteration_count
        if chunk_start in self._decay_milestones:
            logger.info(f"iteration {chunk_start}: the learning rate decays to {trainer.learning_rate:.3g}")
        # A GPU's first iterations include compilation, so they do not predict its speed.
        if trainer.engine_info.is_gpu or self._run.hours or self._has_warned_of_speed:
            return
        is_representative = chunk_start > self._first_iteration or seconds > _SLOW_CHUNK_SECONDS
        remaining_seconds = (trainer.last_iteration - trainer.iteration) * seconds / iteration_count
        if is_representative and remaining_seconds > _SLOW_RUN_SECONDS:
            self._has_warned_of_speed = True
            _warn_of_speed(remaining_seconds / 3600, trainer.engine_info)

    def report_validation(self, row: LogRow) -> None:
        """Report the scores in `row` against the initial weights if those were trained, or else the baseline."""
        assert row.psnr is not None
        assert row.bicubic is not None
        recipe = self._run.recipe
        start = self._run.start
        reference_name = "initial weights" if start else recipe.baseline
        reference_psnr = start.psnr if start and start.psnr else row.bicubic
        stage_ends = recipe.stage_ends
        stage_note = f" (end of stage {stage_ends.index(row.iteration) + 1})" if row.iteration in stage_ends else ""
        logger.info(
            f"iteration {row.iteration}{stage_note}: loss {row.loss:.4g}, learning rate {row.rate:.3g}, "
            f"validation {row.psnr:.3f} dB, {reference_name} {reference_psnr:.3f} dB ({row.psnr - reference_psnr:+.3f})"
        )
        if not start:
            self._check_convergence(row.iteration, row.bicubic)

    def _check_convergence(self, iteration: int, baseline_psnr: float) -> None:
        recipe = self._run.recipe
        # The output bias oscillates at a high learning rate, so use the maximum PSNR of the last 5 validations.
        recent_psnr = max([row.psnr for row in self._run.log if row.psnr is not None][-5:], default=math.inf)
        is_first_warning_due = iteration >= recipe.stuck_after and not self._has_warned_of_convergence
        is_warning_due = is_first_warning_due or iteration >= self._trainer.last_iteration
        if is_warning_due and recent_psnr < baseline_psnr + _MIN_BASELINE_GAIN:
            self._has_warned_of_convergence = True
            logger.warning(f"WARNING: the model is no better than {recipe.baseline}, so it is not converging.")


def report_start(run: RunDirectory, iteration: int, engine_info: EngineInfo) -> None:
    """Log where training starts, on which engine, and which settings were derived."""
    recipe = run.recipe
    logger.info(f"{recipe.name} recipe: {'resuming at' if iteration else 'from'} iteration {iteration}, {engine_info}")
    if run.hours and recipe.stage_ends:
        logger.info(f"fitted to {run.hours:g} hours: {_describe_length(recipe)}")
    if "learning_rate" in run.derived_fields:
        logger.info(f"learning_rate is {recipe.learning_rate:g}, to suit trained weights")
    if not iteration and run.start:
        logger.info(f"iteration 0: validation {run.start.psnr:.3f} dB, {recipe.baseline} {run.start.bicubic:.3f} dB")


def report_result(run: RunDirectory, result: Training) -> None:
    """Log the best checkpoint, its gain over any trained initial weights, and the status."""
    if result.status == "done" and run.hours and run.recipe.stage_ends:
        logger.info(f"this run was fitted to {run.hours:g} hours, and had {_describe_length(run.recipe)}")
    if result.best:
        best_path = run.checkpoints.get_weights_path(result.best.iteration)
        logger.info(f"the best checkpoint on validation is {best_path}: {result.best.psnr:.3f} dB")
    if result.gain is not None and run.start and run.start.psnr:
        _report_gain(result.gain, run.start.psnr, run.log[-1].psnr if run.log else None)
    logger.info(f"{result.status}; the weights are {result.weights}")


def _report_gain(gain: float, initial_psnr: float, latest_psnr: float | None) -> None:
    if gain >= _MIN_FINE_TUNING_GAIN:
        logger.info(f"that is {gain:+.2f} dB over the initial weights' {initial_psnr:.3f}")
        return
    latest_note = f", and the latest differs by {latest_psnr - initial_psnr:+.2f} dB" if latest_psnr else ""
    logger.warning(
        f"WARNING: no checkpoint is better than the initial weights by {_MIN_FINE_TUNING_GAIN} dB{latest_note}; "
        "try a longer run, or a lower learning_rate"
    )


def _warn_of_speed(remaining_hours: float, engine_info: EngineInfo) -> None:
    duration = f"{remaining_hours:.0f} more hours" if remaining_hours < 48 else f"{remaining_hours / 24:.1f} more days"
    engine_hint = "" if engine_info.engine == "torch" else "the torch engine; "
    logger.warning(
        f"At this speed the recipe needs {duration}. Faster: a budget in hours, which scales the schedule to that "
        f"time; {engine_hint}a GPU; or the pretrained weights."
    )


def _describe_length(recipe: Recipe) -> str:
    """The fraction is of pixels, which equals the fraction of iterations at the paper's batch and patch sizes."""
    iteration_count = recipe.stage_ends[-1]
    fraction = iteration_count * recipe.pixels_per_iteration / (PAPER.stage_ends[-1] * PAPER.pixels_per_iteration)
    return f"{iteration_count:,} iterations in total, {100 * fraction:.3g}% of the paper's training"
