"""Finds the run, the shards and the ablation that belong to a model, so that a report never mixes experiments.

The repository's `runs` directory has those of the pretrained `paper` model:

    paper/                      run.json, log.csv, scores.json (from `bench --json`) and any checkpoints
    paper-data/manifest.json    the manifest of its shards, without their pixels
    ablation/ablation.json      the ablation of the paper's claims
    cascade.json                `bench --passes both --json` of a multi-scale model
"""

import json
import math
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hdcn.data.shard_format import MANIFEST
from hdcn.data.shard_reader import Shards
from hdcn.errors import ArgumentError, DatasetError, HdcnError
from hdcn.evaluation.results import ModelInfo, Row, ScoreSettings
from hdcn.experiments.ablation_record import RECORD_NAME, Ablation, read_ablation
from hdcn.models.architecture import HDCN
from hdcn.models.loading import PRETRAINED, LoadedWeights, load_weights
from hdcn.models.weights import to_blobs
from hdcn.recipes.loader import get_default_data_directory
from hdcn.training.run_directory import RunDirectory
from hdcn.utils.paths import get_work_directory
from hdcn.utils.progress import logger

RECORDS_DIRECTORY = Path(__file__).parents[3] / "runs"


class Experiment(NamedTuple):
    """A model, and the records that belong to it. None and an empty list mean that there is no such record."""

    name: str  # of the model's rows
    model: LoadedWeights
    run: RunDirectory | None
    shards: Shards | None
    ablation: Ablation | None
    cascade_rows: list[Row]


def find_experiment(
    models: Mapping[str, LoadedWeights],
    *,
    run: Path | None = None,
    data: Path | None = None,
    ablation: Path | None = None,
    use_work_directory: bool = True,
) -> Experiment:
    """Return the experiment of the first model, or of the first that is from `run`.

    Shards and ablations are looked up in the work directory, then among the repository's records, and are skipped
    unless they match. A directory that is passed must match.

    Raises:
        ArgumentError: No model is from `run`, or `ablation` is of another network or training set.
        DatasetError: The shards in `data` are missing, or are not those of the run.
        CheckpointError: `run` or `ablation` is missing or corrupt.
    """
    if run:
        training_run: RunDirectory | None = RunDirectory(run)
        name = _select_model(models, RunDirectory(run))
    else:
        name = next(iter(models))
        training_run = find_run(models[name])
    model = models[name]
    cascade_path = RECORDS_DIRECTORY / "cascade.json"
    return Experiment(
        name,
        model,
        training_run,
        _find_shards(training_run, data, use_work_directory),
        _find_ablation(model, training_run, ablation, use_work_directory),
        read_score_rows(cascade_path) if model.architecture == HDCN and cascade_path.exists() else [],
    )


def find_run(model: LoadedWeights) -> RunDirectory | None:
    """Return the run of which `model` is a checkpoint, or the recorded run if it is the pretrained `paper` model."""
    if model.path == PRETRAINED["paper"]:
        directory = RECORDS_DIRECTORY / "paper"
    elif model.path.parent.name == "snapshots":
        directory = model.path.parent.parent
    else:
        return None
    run = RunDirectory(directory) if RunDirectory.exists(directory) else None
    return run if run and _is_from_run(model, run) else None


def read_score_rows(path: Path) -> list[Row]:
    """Return the rows that `bench --json` wrote for the paper's protocol. Raises DatasetError for another file."""
    try:
        return [_decode_row(record) for record in json.loads(path.read_bytes())]
    except (ValueError, LookupError, TypeError) as error:
        raise DatasetError(f"{path} is not an output of bench --json ({error!r})", value=path) from error


def format_path(path: Path) -> str:
    """Return `path` as text, relative to the repository if it is one of its records."""
    return path.relative_to(RECORDS_DIRECTORY.parent).as_posix() if RECORDS_DIRECTORY in path.parents else str(path)


def _select_model(models: Mapping[str, LoadedWeights], run: RunDirectory) -> str:
    for name, model in models.items():
        if _is_from_run(model, run):
            return name
    message = f"none of the weights is from the run in {run.directory}"
    raise ArgumentError(message, "run", "weights", parameter="run", value=run.directory)


def _is_from_run(model: LoadedWeights, run: RunDirectory) -> bool:
    """Compare with the run's checkpoint if it is kept, and otherwise the provenance with the run's record."""
    iteration = model.provenance.iteration
    if iteration is None or model.provenance.recipe != run.recipe.name or model.architecture != run.recipe.architecture:
        return False
    checkpoint_path = run.checkpoints.get_weights_path(iteration)
    if checkpoint_path.exists() and not model.provenance.averaged:
        return all(map(np.array_equal, to_blobs(model.weights), to_blobs(load_weights(checkpoint_path).weights)))
    return any(row.iteration == iteration for row in run.log)


def _find_shards(run: RunDirectory | None, directory: Path | None, use_work_directory: bool) -> Shards | None:
    if directory:
        shards = Shards(directory)
        if run and not _has_same_data(run, shards.get_run_record(), shards.recipe_fields):
            message = f"the run in {run.directory} was not trained on the shards in {directory}"
            raise DatasetError(message, "data", parameter="data", value=directory)
        return shards
    if not (run and run.recipe.stage_ends):
        return None
    candidates = [get_default_data_directory(run.recipe), run.directory.parent / "data"] if use_work_directory else []
    candidates.append(RECORDS_DIRECTORY / "paper-data")
    available = [Shards(candidate) for candidate in candidates if (candidate / MANIFEST).exists()]
    matching = [shards for shards in available if _has_same_data(run, shards.get_run_record(), shards.recipe_fields)]
    return max(matching, key=lambda shards: shards.delta_histogram is not None, default=None)


def _find_ablation(
    model: LoadedWeights, run: RunDirectory | None, directory: Path | None, use_work_directory: bool
) -> Ablation | None:
    def is_matching(ablation: Ablation) -> bool:
        if ablation.recipe.architecture != model.architecture:
            return False
        return not (run and ablation.data) or _has_same_data(run, ablation.data, ablation.recipe.get_data_fields())

    if directory:
        ablation = read_ablation(directory)
        if not is_matching(ablation):
            message = f"the ablation in {directory} is of another network or training set than {model.name}"
            raise ArgumentError(message, "ablation", parameter="ablation", value=directory)
        return ablation
    candidates = [get_work_directory() / "ablation"] if use_work_directory else []
    for candidate in [*candidates, RECORDS_DIRECTORY / "ablation"]:
        if (candidate / RECORD_NAME).exists():
            try:
                ablation = read_ablation(candidate)
            except HdcnError as error:
                logger.warning(f"skipping an ablation: {error}")
                continue
            if ablation.tests_claims and is_matching(ablation):
                return ablation
    return None


def _has_same_data(run: RunDirectory, data: Mapping[str, Any], data_fields: Mapping[str, Any]) -> bool:
    """Shards are the same if their bytes are, or if their source images and the recipe's data fields are."""
    if data.get("fingerprint") == run.data.get("fingerprint"):
        return True
    has_same_source = "source" in data and data["source"] == run.data.get("source")
    return has_same_source and data_fields == run.recipe.get_data_fields()


def _decode_row(record: Mapping[str, Any]) -> Row:
    def select_fields(record_type: type) -> dict[str, Any]:
        return {spec.name: record[spec.name] for spec in fields(record_type) if spec.name in record}

    return Row(
        record["method"],
        record["set"],
        record["scale"],
        float(record["psnr"]),
        math.nan if record["ssim"] is None else record["ssim"],
        record["source"],
        pictures=record.get("pictures"),
        settings=ScoreSettings(**select_fields(ScoreSettings)) if "channels" in record else None,
        model=ModelInfo(**select_fields(ModelInfo)) if "sha256" in record else None,
    )
