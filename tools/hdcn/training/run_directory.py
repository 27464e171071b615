"""A run directory: run.json (the run's state), snapshots/ and log.csv. It stores no path, so it can be moved."""

import itertools
import platform
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from hdcn import __version__
from hdcn.errors import CheckpointError, HdcnError, OutputExistsError
from hdcn.migrations import list_binding_input_keys, migrate_run_record
from hdcn.models.checkpoint import Checkpoint
from hdcn.models.formats.caffe import read_caffemodel
from hdcn.models.provenance import Provenance
from hdcn.models.weights import Weights
from hdcn.recipes.loader import BUILT_IN, from_dict
from hdcn.recipes.schedule import Schedule
from hdcn.recipes.schema import list_differences
from hdcn.training.checkpoints import CheckpointStore
from hdcn.training.config import Status, Training, TrainingConfig
from hdcn.training.log import LogRow, read_log, write_log
from hdcn.training.pipelines import get_pipeline
from hdcn.utils.files import open_versioned_json, write_atomically, write_json
from hdcn.utils.progress import logger

FORMAT = 1

_INPUT_NAMES = {"data": "training data", "validation": "validation set", "start": "initial weights"}
_INPUT_PARAMETERS = {"data": "data", "validation": "validation", "start": "weights"}

type Validate = Callable[[Weights], tuple[float, float]]  # returns the PSNR of the weights and of the baseline


class RunDirectory:
    """An existing run. Raises HdcnError if run.json is missing or corrupt.

    Attributes:
        recipe: The recipe, with any derived fields.
        hours: The time budget, if the run has one.
        derived_fields: The recipe fields that were derived from the initial weights or the time budget.
        sessions: The engine, device and versions of each start or resume.
        log: The rows of log.csv, in order of iteration. No decision about the run depends on them.
        is_log_lossless: Whether `log` holds all the content of that file.
    """

    def __init__(self, directory: Path) -> None:
        if not RunDirectory.exists(directory):
            raise CheckpointError(f"there is no run in {directory}", parameter="run", value=directory)
        self.directory = directory
        log_rows, self.is_log_lossless = read_log(directory / "log.csv")
        with open_versioned_json(directory / "run.json", FORMAT, CheckpointError) as stored_record:
            record = migrate_run_record(stored_record, [row._asdict() for row in log_rows])
            self.recipe = from_dict(record["recipe"])
            self.hours = float(record["hours"]) if record["hours"] else None
            self.derived_fields = [str(name) for name in record["chosen"]]
            self.sessions = [dict(session) for session in record["legs"]]
            self._inputs = {key: dict(record["inputs"][key]) for key in _INPUT_NAMES}
            self._checkpoint_rows = {row.iteration: row for row in map(_decode_row, record["checkpoints"])}
        self.checkpoints = CheckpointStore(directory / "snapshots", self.recipe, get_pipeline(self.recipe).state_format)
        validated_rows = [row for row in self._checkpoint_rows.values() if row.psnr is not None]
        rows_by_iteration = {row.iteration: row for row in [*log_rows, *validated_rows]}
        self.log = [rows_by_iteration[iteration] for iteration in sorted(rows_by_iteration)]

    @staticmethod
    def exists(directory: Path) -> bool:
        """Return whether `directory` has a run.json."""
        return (directory / "run.json").exists()

    @classmethod
    def has_trained(cls, directory: Path) -> bool:
        """Return whether a run there has saved a checkpoint after iteration 0. Until then its settings may change."""
        if not cls.exists(directory):
            return False
        run = cls(directory)
        return any(run.checkpoints.list_iterations()) or run._has_validated_checkpoint()

    @classmethod
    def open(cls, config: TrainingConfig, inputs: Mapping[str, dict[str, Any]]) -> "RunDirectory":
        """Create the run of `config`, or open it to resume. `inputs` has the keys "data", "validation" and "start".

        Raises:
            OutputExistsError: The directory has a run's file names, but no run.json.
            CheckpointError: The run has trained with another recipe or other inputs.
        """
        directory = config.run
        if not cls.exists(directory):
            for name in "snapshots", "log.csv", "curves.svg":
                if (directory / name).exists():
                    raise OutputExistsError(f"{directory} has {name} but no run.json", "run", value=directory / name)
        is_new = not cls.has_trained(directory)
        if is_new:
            record = {"recipe": config.recipe.as_dict(), "inputs": inputs, "legs": [], "checkpoints": []}
            write_json(directory / "run.json", {"format": FORMAT, **record})
        run = cls(directory)
        run._check_resumable(config, inputs)
        run.recipe = config.recipe
        run.hours = config.hours
        run.derived_fields = sorted(config.derived_fields)
        run._inputs = dict(inputs)
        if is_new:
            run.log = []
        return run

    @property
    def schedule(self) -> Schedule:
        """The schedule of the run's recipe."""
        return get_pipeline(self.recipe).schedule

    @property
    def data(self) -> dict[str, Any]:
        """The image count and fingerprint of the training data."""
        return self._inputs["data"]

    @property
    def initial_weights_digest(self) -> str:
        """The SHA-256 of the file that the run started from, or "" for a run from scratch."""
        return str(self._inputs["start"].get("sha256", ""))

    @property
    def start(self) -> LogRow | None:
        """The validation of the initial weights, if they were trained ones."""
        return self._checkpoint_rows.get(0)

    def find_best(self) -> LogRow | None:
        """Return the row of the kept checkpoint with the highest validation PSNR, or None if none was validated."""
        rows = [row for row in self._list_kept_rows() if row.psnr is not None]
        return max(rows, key=lambda row: row.psnr or 0, default=None)

    def get_training_seconds(self, iteration: int) -> float:
        """Return the training time at the latest checkpoint up to `iteration`."""
        return max((row.seconds for row in self._checkpoint_rows.values() if row.iteration <= iteration), default=0.0)

    def has_ended(self, stage: int | None = None) -> bool:
        """Return whether the weights at the end of the run, or of `stage`, exist. The optimizer state need not."""
        iteration = self.checkpoints.find_latest_iteration()
        if stage:
            return iteration >= self.recipe.stage_ends[stage - 1]
        return self.schedule.is_complete(iteration, self.get_training_seconds(iteration))

    def get_result(self) -> Training:
        """Return the run's current state."""
        iteration = self.checkpoints.find_latest_iteration()
        best = self.find_best()
        weights_path = self.checkpoints.get_weights_path(iteration)
        gain = None
        if best and self.start:
            weights_path = self.checkpoints.get_weights_path(best.iteration)
            gain = (best.psnr or 0) - (self.start.psnr or 0)
        return Training(self.directory, self._get_status(), iteration, weights_path, best, gain, self.log)

    def make_provenance(self, iteration: int) -> Provenance:
        """Return the provenance to store in the weights of `iteration`."""
        differs_from_built_in = BUILT_IN.get(self.recipe.name, self.recipe) != self.recipe
        return Provenance(self.recipe.name, iteration, differs_from_built_in, bool(self._inputs["start"]))

    def load_resume_checkpoint(self) -> Checkpoint | None:
        """Return the checkpoint to resume from, or None for a new run.

        Raises CheckpointError if the run has trained but has no complete checkpoint: a restart would replace its files.
        """
        checkpoint = self.checkpoints.load_latest()
        if not checkpoint and (self.checkpoints.find_latest_iteration() or self._has_validated_checkpoint()):
            message = f"cannot resume {self.directory}: it has no complete checkpoint"
            raise CheckpointError(message, "run", parameter="run", value=self.directory)
        return checkpoint

    def validate_unrecorded_checkpoints(self, validate: Validate) -> None:
        """Score checkpoints that run.json does not list, so that pruning cannot delete the best one.

        They come from an earlier release whose log.csv was lost, or were copied in by the user.
        """
        for iteration in sorted({*self.checkpoints.list_iterations()} - {*self._checkpoint_rows}):
            try:
                weights, _ = read_caffemodel(self.checkpoints.get_weights_path(iteration))
            except HdcnError:
                continue
            seconds = self.get_training_seconds(iteration)
            self._checkpoint_rows[iteration] = LogRow(iteration, seconds, 0.0, None, *validate(weights))

    def begin_session(self, iteration: int, engine_info: Mapping[str, str]) -> None:
        """Record that training starts at `iteration`, and drop any later rows, which a crash left."""
        versions = {"hdcn": __version__, "python": platform.python_version(), "numpy": np.__version__}
        start_time = datetime.now(UTC).isoformat(timespec="seconds")
        self.sessions.append({"from_iteration": iteration, "started": start_time, **engine_info, **versions})
        self.log = [row for row in self.log if row.iteration <= iteration]
        self._drop_stale_rows(iteration)
        self._write_record()

    def save_checkpoint(self, checkpoint: Checkpoint, row: LogRow) -> None:
        """Save `checkpoint`. Its `row` is recorded first, so that a crash cannot separate it from its training time."""
        self._checkpoint_rows[row.iteration] = row
        self._write_record()
        self.checkpoints.save(checkpoint, self.make_provenance(checkpoint.iteration))

    def commit_checkpoint(self, row: LogRow) -> None:
        """Record and log the final `row` of the checkpoint just saved, with any scores, and prune older checkpoints.

        The best checkpoint, the latest two and those at the ends of stages are kept.
        """
        self._checkpoint_rows[row.iteration] = row
        self._write_record()
        self.append_log_row(row)
        best = self.find_best()
        self.checkpoints.prune([*self.recipe.stage_ends, *([best.iteration] if best else [])], row.iteration)
        self._drop_stale_rows(row.iteration)

    def append_log_row(self, row: LogRow) -> None:
        """Add `row` to log.csv. If the file has content that was not read as rows, a copy of it is kept."""
        path = self.directory / "log.csv"
        if not self.is_log_lossless:
            backup_paths = (path.with_name(f"log.backup{index}.csv") for index in itertools.count(1))
            backup_path = next(candidate for candidate in backup_paths if not candidate.exists())
            write_atomically(backup_path, path.read_bytes())
            logger.warning(f"{path} has lines or columns that are not part of a log, so it was copied to {backup_path}")
            self.is_log_lossless = True
        self.log.append(row)
        write_log(path, self.log)

    def _check_resumable(self, config: TrainingConfig, inputs: Mapping[str, dict[str, Any]]) -> None:
        stored = self.recipe.get_binding_fields()
        requested = config.recipe.get_binding_fields()
        names = list_differences(stored, requested)
        if names:
            names = ["base"] if "base" in names else names
            difference = f"{_format_values(requested, names)} differs from {_format_values(stored, names)} in run.json"
            raise self._make_resume_error(difference, names[0], requested[names[0]])
        for key, stored in self._inputs.items():
            requested = inputs[key]
            names = [
                name for name in list_binding_input_keys(stored, requested) if stored.get(name) != requested.get(name)
            ]
            if names:
                difference = (
                    f"the {_INPUT_NAMES[key]} changed: {_format_values(requested, names)} differs from "
                    f"{_format_values(stored, names)} in run.json"
                )
                raise self._make_resume_error(difference, _INPUT_PARAMETERS[key], requested)

    def _make_resume_error(self, difference: str, parameter: str, value: object) -> CheckpointError:
        message = f"cannot resume {self.directory}: {difference}; restore it or use a new run directory"
        return CheckpointError(message, "run", parameter=parameter, value=value)

    def _has_validated_checkpoint(self) -> bool:
        return any(row.iteration and row.psnr is not None for row in self._checkpoint_rows.values())

    def _list_kept_rows(self) -> list[LogRow]:
        rows = [self._checkpoint_rows[iteration] for iteration in sorted(self._checkpoint_rows)]
        return [row for row in rows if self.checkpoints.get_weights_path(row.iteration).exists()]

    def _drop_stale_rows(self, current_iteration: int) -> None:
        """The row of the initial weights stays after their checkpoint is pruned, as the reference for the gain."""
        rows = [self.start, *self._list_kept_rows()]
        self._checkpoint_rows = {row.iteration: row for row in rows if row and row.iteration <= current_iteration}

    def _get_status(self) -> Status:
        return "done" if self.has_ended() else "paused"

    def _write_record(self) -> None:
        best = self.find_best()
        record = {
            "format": FORMAT,
            "status": self._get_status(),
            "seconds": self.get_training_seconds(max(self._checkpoint_rows, default=0)),
            "best": best.iteration if best else None,
            "recipe": self.recipe.as_dict(),
            "inputs": self._inputs,
            "legs": self.sessions,
            "hours": self.hours,
            "chosen": self.derived_fields,
            "checkpoints": [self._checkpoint_rows[iteration]._asdict() for iteration in sorted(self._checkpoint_rows)],
        }
        if self.start and best:
            record["weights"] = best.iteration  # `load_weights` takes this checkpoint instead of the latest
        write_json(self.directory / "run.json", record)


def _decode_row(values: Mapping[str, Any]) -> LogRow:
    optional_values = (None if values[name] is None else float(values[name]) for name in LogRow._fields[3:])
    return LogRow(int(values["iteration"]), float(values["seconds"]), float(values["rate"]), *optional_values)


def _format_values(values: Mapping[str, Any], names: list[str]) -> str:
    return " ".join(f"{name}={values.get(name)}" for name in names)
