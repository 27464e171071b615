"""Schedules: stage boundaries, learning rates, validation intervals and time budgets.

Iterations count from 0, as in Caffe. The functions serve the solvers; the classes serve the training loop.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

from hdcn.errors import ArgumentError
from hdcn.recipes.schema import OnlineRecipe, StagedRecipe

_MAX_VALIDATION_FRACTION = 0.15  # of a time budget
_MAX_FITTED_EPOCH = 7812  # iterations; the paper's epoch
_STAGED_LOG_ROWS = 500


def get_stage_end(recipe: StagedRecipe, stage: int) -> int:
    """Return the iteration count at the end of `stage` (1 to 3), or 0 for stage 0."""
    return [0, *recipe.stage_ends][stage]


def get_stage(recipe: StagedRecipe, iteration: int) -> int:
    """Return the stage (1 to 3) that contains `iteration`."""
    return 1 + sum(iteration >= end for end in recipe.stage_ends[:-1])


def list_decay_milestones(recipe: StagedRecipe) -> list[int]:
    """Return the first iteration at each lower learning rate. A decay below `min_learning_rate` is skipped."""
    epochs = range(recipe.decay_every_epochs, recipe.stage3_end, recipe.decay_every_epochs)
    min_learning_rate = recipe.min_learning_rate * (1 - 1e-9)  # allows for rounding error
    return [
        epoch * recipe.iterations_per_epoch
        for decay_count, epoch in enumerate(epochs, 1)
        if recipe.learning_rate * recipe.decay_factor**decay_count >= min_learning_rate
    ]


def count_decays(recipe: StagedRecipe, iteration: int) -> int:
    """Return the number of decay milestones up to and including `iteration`."""
    return sum(iteration >= milestone for milestone in list_decay_milestones(recipe))


def get_learning_rate(recipe: StagedRecipe, iteration: int) -> float:
    """Return the learning rate of `iteration`."""
    return recipe.learning_rate * recipe.decay_factor ** count_decays(recipe, iteration)


def get_lr_mults(recipe: StagedRecipe, layer_number: int) -> tuple[float, float]:
    """Return Caffe's lr_mult for the weight and the bias of a layer, counted from 1."""
    lr_mult = recipe.last_layer_lr_mult if layer_number == recipe.depth else 1.0
    return lr_mult, lr_mult * recipe.bias_lr_mult


def get_learning_rate_factor(recipe: OnlineRecipe, iteration: int, progress: float) -> float:
    """Return the multiplier of both learning rates, in [0, 1]. `progress` is the spent fraction of the budget."""
    warmup_factor = min(1, (iteration + 1) / recipe.warmup)
    decay_factor = min(1, max(0, 1 - progress) / (1 - recipe.hold))
    return warmup_factor * decay_factor


class Schedule(Protocol):
    """When a run logs, validates and ends."""

    length_fields: tuple[str, ...]  # the recipe fields that a time budget replaces
    decay_milestones: list[int]
    log_interval: int  # in iterations

    def get_validation_interval(self, last_iteration: int) -> int:
        """Return the number of iterations between validations."""

    def is_complete(self, iteration: int, seconds: float) -> bool:
        """Return whether a run has ended after `iteration` iterations and `seconds` of training."""

    def get_fine_tuning_fields(self) -> dict[str, float]:
        """Return learning rate fields for trained weights, which the rates for a new model would destroy."""

    def fit_to_time_budget(
        self, seconds: float, validation_seconds: float, measure_iteration_seconds: Callable[[], float]
    ) -> dict[str, Any]:
        """Return the fields that make a run take `seconds`. Raises ArgumentError if no schedule is that short."""


class StagedSchedule(Schedule):
    """The paper's schedule: three stages and step decay, both counted in epochs."""

    length_fields = ("iterations_per_epoch",)

    def __init__(self, recipe: StagedRecipe) -> None:
        self._recipe = recipe
        self._last_iteration = recipe.stage_ends[-1]
        self.decay_milestones = list_decay_milestones(recipe)
        self.log_interval = max(1, self._last_iteration // _STAGED_LOG_ROWS)

    def get_validation_interval(self, last_iteration: int) -> int:
        """Return one epoch, unless `validate_every` is set."""
        return self._recipe.validate_every or self._recipe.iterations_per_epoch

    def is_complete(self, iteration: int, seconds: float) -> bool:
        """Return whether stage 3 has ended."""
        return iteration >= self._last_iteration

    def get_fine_tuning_fields(self) -> dict[str, float]:
        """Return the learning rate at which the schedule ends."""
        final_learning_rate = float(f"{get_learning_rate(self._recipe, self._last_iteration):.3g}")
        return {"learning_rate": max(self._recipe.min_learning_rate, final_learning_rate)}

    def fit_to_time_budget(
        self, seconds: float, validation_seconds: float, measure_iteration_seconds: Callable[[], float]
    ) -> dict[str, Any]:
        """Scale the epoch, up to the paper's, so that stages and decays keep their relative positions."""
        recipe = self._recipe
        interval_epochs = math.ceil(recipe.stage3_end / _count_affordable_validations(seconds, validation_seconds))
        validated_epochs = {recipe.stage1_end, recipe.stage2_end, recipe.stage3_end}
        validated_epochs.update(range(interval_epochs, recipe.stage3_end, interval_epochs))
        total_validation_seconds = len(validated_epochs) * validation_seconds

        min_training_seconds = recipe.stage3_end * measure_iteration_seconds()  # with one iteration per epoch
        iterations_per_epoch = round((seconds - total_validation_seconds) / min_training_seconds)
        if iterations_per_epoch < 1:
            min_hours = (min_training_seconds + total_validation_seconds) / 3600
            message = f"even the shortest schedule takes about {min_hours:.2g} hours on this machine"
            raise ArgumentError(message, "hours", "engine", parameter="hours", value=seconds / 3600)
        iterations_per_epoch = min(iterations_per_epoch, _MAX_FITTED_EPOCH)
        return {
            "iterations_per_epoch": iterations_per_epoch,
            "validate_every": recipe.validate_every or interval_epochs * iterations_per_epoch,
        }


class OnlineSchedule(Schedule):
    """Warmup, a constant learning rate and linear decay, over a budget in pixels or minutes."""

    length_fields = ("budget_megapixels", "budget_minutes")
    log_interval = 50

    def __init__(self, recipe: OnlineRecipe) -> None:
        self._recipe = recipe
        self.decay_milestones = []

    def get_validation_interval(self, last_iteration: int) -> int:
        """Return the interval that gives `validations` validations, unless `validate_every` is set."""
        return self._recipe.validate_every or math.ceil(last_iteration / self._recipe.validations)

    def is_complete(self, iteration: int, seconds: float) -> bool:
        """Return whether the budget is spent."""
        if self._recipe.budget_minutes:
            return seconds >= self._recipe.budget_minutes * 60
        return iteration >= self._recipe.iterations

    def get_fine_tuning_fields(self) -> dict[str, float]:
        """Return lower learning rates for SOAP and Adam."""
        return {"learning_rate": 1e-4, "adam_learning_rate": 5e-5}

    def fit_to_time_budget(
        self, seconds: float, validation_seconds: float, measure_iteration_seconds: Callable[[], float]
    ) -> dict[str, Any]:
        """Set `budget_minutes` to the time that validation leaves, and to at least half of `seconds`."""
        validation_count = min(self._recipe.validations, _count_affordable_validations(seconds, validation_seconds))
        training_seconds = max(seconds / 2, seconds - validation_count * validation_seconds)
        return {"budget_minutes": training_seconds / 60, "validations": validation_count}


class FineTuneSchedule(OnlineSchedule):
    """The online schedule of a recipe whose own learning rates are meant for trained weights."""

    def get_fine_tuning_fields(self) -> dict[str, float]:
        """Return no changes."""
        return {}


def _count_affordable_validations(seconds: float, validation_seconds: float) -> int:
    return max(1, int(_MAX_VALIDATION_FRACTION * seconds // validation_seconds))
