"""Running a `TrainingConfig`: loads the data, opens the run directory and the trainer, and starts the loop."""

import os
import time
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from hdcn.caffe_backend.stock_files import list_edited_files
from hdcn.data.download import resolve_dataset_directory
from hdcn.errors import CheckpointError, WeightsError
from hdcn.evaluation.validation import Validator
from hdcn.migrations import FORMER_PRETRAINED_DIGESTS
from hdcn.models.checkpoint import Checkpoint
from hdcn.models.initialization import insert_identity_layers
from hdcn.models.loading import load_weights
from hdcn.models.weights import Weights, infer_architecture
from hdcn.recipes.loader import PAPER
from hdcn.training.config import Training, TrainingConfig, TrainingStopped, check_config
from hdcn.training.datasets import DataRecord, DataRequest, TrainingData
from hdcn.training.log import LogRow
from hdcn.training.loop import TrainingLoop
from hdcn.training.pipelines import create_torch_trainer, get_pipeline, open_trainer
from hdcn.training.reporting import report_result, report_start
from hdcn.training.run_directory import RunDirectory
from hdcn.utils.dependencies import is_importable, require_module
from hdcn.utils.files import hash_file, lock_directory
from hdcn.utils.machine import list_nvidia_gpus
from hdcn.utils.progress import ProgressCallback, StopCallback, logger

_TIMING_FRACTION = 0.02  # of a time budget, spent on measuring the duration of an iteration
_MAX_TIMING_SECONDS = 20.0


def run_training(
    config: TrainingConfig, progress: ProgressCallback | None = None, stop: StopCallback | None = None
) -> Training:
    """Start or resume the run of `config`. Under torchrun, ranks other than 0 raise SystemExit when it ends.

    Raises:
        TrainingStopped: `stop` returned True.
        HdcnError: The subclass for any failure.
    """
    check_config(config)
    if config.engine == "caffe":
        result = _train_run(config, progress, stop)
    else:
        require_module("torch", "the torch engine")
        from hdcn.torch_backend.distributed import join_process_group

        with join_process_group() as is_rank_zero:
            if is_rank_zero:
                result = _train_run(config, progress, stop)
            else:
                _follow_rank_zero(config, stop)
        if not is_rank_zero:
            raise SystemExit
    if result.status == "stopped":
        raise TrainingStopped(result)
    return result


def select_validation_engine(training_engine: str, on_gpu: bool) -> str:
    """Return the training engine on a GPU. On a CPU, return "auto" if the faster inference engines are installed."""
    return "auto" if not on_gpu and is_importable("ncnn") else training_engine


def _train_run(config: TrainingConfig, progress: ProgressCallback | None, stop: StopCallback | None) -> Training:
    on_gpu = _trains_on_gpu(config)
    _report_preconditions(config, on_gpu)
    initial_weights, weights_record = _load_initial_weights(config)

    with lock_directory(config.run), TemporaryDirectory() as split_directory:
        data, data_record = _load_data(config, Path(split_directory), progress)
        validation_source = config.validation or config.recipe.validation_dataset or split_directory
        validator = Validator(
            resolve_dataset_directory(validation_source, progress),
            select_validation_engine(config.engine, on_gpu),
            config.recipe.protocol,
        )
        inputs = {"data": data_record, "validation": {"fingerprint": validator.fingerprint}, "start": weights_record}
        run = RunDirectory.open(config, inputs)
        if run.has_ended(config.stage):
            stage_prefix = f"stage {config.stage} of " if config.stage else ""
            logger.info(f"{stage_prefix}the run in {config.run} is done already")
            return _finish_run(run)

        checkpoint = run.load_resume_checkpoint() or Checkpoint(0, initial_weights, [])
        _check_previous_stage(config, checkpoint.iteration)
        if RunDirectory.has_trained(config.run):
            run.validate_unrecorded_checkpoints(validator.score)
        elif config.weights or config.hours:
            start_time = time.monotonic()
            initial_row = LogRow(0, 0.0, 0.0, None, *validator.score(initial_weights))
            if config.hours:
                config = _fit_to_time_budget(config, data, checkpoint, time.monotonic() - start_time)
                run = RunDirectory.open(config, inputs)
            if config.weights:  # they are the first checkpoint, so that the best one is never worse
                run.save_checkpoint(checkpoint, initial_row)
                run.commit_checkpoint(initial_row)

        with closing(open_trainer(config, data, checkpoint)) as trainer:
            report_start(run, checkpoint.iteration, trainer.engine_info)
            run.begin_session(checkpoint.iteration, asdict(trainer.engine_info) | _get_process_record())
            was_stopped = TrainingLoop(config, run, trainer, validator.score).run(progress, stop)
        return replace(run.get_result(), status="stopped") if was_stopped else _finish_run(run)


def _follow_rank_zero(config: TrainingConfig, stop: StopCallback | None) -> None:
    """Compute gradients for each trainer that rank 0 opens. This rank need not see the run directory."""
    from hdcn.torch_backend.device import select_training_device
    from hdcn.torch_backend.distributed import broadcast

    while message := broadcast(None):
        recipe, checkpoint = message
        if stop:
            stop()  # defers signals, so that rank 0 can save a checkpoint and then end all ranks
        with TemporaryDirectory() as split_directory:
            data, _ = _load_data(replace(config, recipe=recipe), Path(split_directory))
        create_torch_trainer(recipe, select_training_device(config.precision), data, checkpoint).follow()


def _trains_on_gpu(config: TrainingConfig) -> bool:
    if config.engine == "caffe":
        return bool(list_nvidia_gpus())  # the trainer raises if there is a GPU that Caffe cannot use
    from hdcn.torch_backend.device import select_training_device

    return select_training_device(config.precision).on_gpu


def _report_preconditions(config: TrainingConfig, on_gpu: bool) -> None:
    if config.recipe == PAPER and not (on_gpu or config.hours or config.weights):
        logger.info("The paper's schedule takes weeks on a CPU. --hours 8 (make all HOURS=8) scales it to eight hours.")
    edited_paths = list_edited_files(Path("prototxt")) if config.recipe.name == PAPER.name else []
    if edited_paths:
        logger.warning(
            f"WARNING: this run does not read the edits in {', '.join(map(str, edited_paths))}. To train from them, "
            "run `cd prototxt && hdcn caffe train --solver solver_stage1.prototxt` (see prototxt/README.md)."
        )
    if not is_importable("matplotlib"):
        logger.warning("curves.svg needs matplotlib, so only log.csv will be written: pip install matplotlib")


def _load_initial_weights(config: TrainingConfig) -> tuple[Weights, dict[str, str]]:
    """Return the weights, extended to the recipe's depth, and their record for run.json."""
    recipe = config.recipe
    if not config.weights:
        return recipe.make_initial_weights(), {}
    model = load_weights(config.weights)
    if model.architecture.channels != recipe.architecture.channels:
        input_type = "the Y channel" if model.architecture.channels == 1 else "RGB"
        message = f"{model.name} takes {input_type} as input, unlike the model of the {recipe.name} recipe"
        raise WeightsError(message, "recipe", parameter="channels", value=model.architecture.channels)
    depth = len(model.weights)
    if depth > recipe.depth:
        message = f"{model.name} has depth {depth}, above the recipe's depth={recipe.depth}"
        raise WeightsError(message, parameter="depth", value=depth)
    weights = insert_identity_layers(model.weights, recipe.depth)
    if infer_architecture(weights) != recipe.architecture:
        widths = sorted(set(model.architecture.hidden))
        message = f"{model.name} has width {', '.join(map(str, widths))}, but the recipe has width={recipe.width}"
        raise WeightsError(message, parameter="width", value=widths)
    if RunDirectory.has_trained(config.run):  # it continues from its own checkpoint, and only compares the record
        recorded_digest = RunDirectory(config.run).initial_weights_digest
        if recorded_digest in FORMER_PRETRAINED_DIGESTS.get(model.name, []):
            return weights, {"sha256": recorded_digest}
    return weights, {"sha256": hash_file(model.path)}


def _load_data(
    config: TrainingConfig, split_directory: Path, progress: ProgressCallback | None = None
) -> tuple[TrainingData, DataRecord]:
    validation_directory = resolve_dataset_directory(config.validation, progress) if config.validation else None
    is_resuming = RunDirectory.has_trained(config.run)
    resumed_fingerprint = RunDirectory(config.run).data.get("fingerprint") if is_resuming else None
    request = DataRequest(config, validation_directory, split_directory, resumed_fingerprint, progress)
    return get_pipeline(config.recipe).load_data(config.recipe, request)


def _check_previous_stage(config: TrainingConfig, iteration: int) -> None:
    if not config.stage:
        return
    stage_start = [0, *config.recipe.stage_ends][config.stage - 1]
    if iteration < stage_start:
        message = f"stage {config.stage} needs stage {config.stage - 1} to end first, at iteration {stage_start}"
        raise CheckpointError(message, parameter="stage", value=config.stage)


def _fit_to_time_budget(
    config: TrainingConfig, data: TrainingData, checkpoint: Checkpoint, validation_seconds: float
) -> TrainingConfig:
    """Return `config` with the recipe fields that make the run take `config.hours`."""
    assert config.hours
    budget_seconds = config.hours * 3600
    timing_seconds = min(_MAX_TIMING_SECONDS, _TIMING_FRACTION * budget_seconds)
    fields = get_pipeline(config.recipe).schedule.fit_to_time_budget(
        budget_seconds, validation_seconds, lambda: _measure_iteration_seconds(config, data, checkpoint, timing_seconds)
    )
    fields = {name: value for name, value in fields.items() if name not in config.explicit_fields}
    return replace(config, recipe=replace(config.recipe, **fields), derived_fields=config.derived_fields | set(fields))


def _measure_iteration_seconds(
    config: TrainingConfig, data: TrainingData, checkpoint: Checkpoint, timing_seconds: float
) -> float:
    logger.info("timing a few iterations, to fit the schedule")
    with closing(open_trainer(config, data, checkpoint)) as trainer:
        trainer.train(5 if trainer.engine_info.is_gpu else 1)  # warmup: allocation and compilation
        start_time = time.monotonic()
        iteration_count = 0
        while not iteration_count or time.monotonic() - start_time < timing_seconds:
            chunk_size = iteration_count // 2 + 1
            trainer.train(chunk_size)
            iteration_count += chunk_size
        return (time.monotonic() - start_time) / iteration_count


def _get_process_record() -> dict[str, str]:
    process_count = os.environ.get("WORLD_SIZE", "1")
    return {"processes": process_count} if int(process_count) > 1 else {}


def _finish_run(run: RunDirectory) -> Training:
    result = run.get_result()
    report_result(run, result)
    return result
