"""`hdcn ablation`: trains variants of a recipe over several seeds, and compares each with the baseline."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from hdcn.data.datasets import resolve_dataset
from hdcn.data.shard_format import MANIFEST
from hdcn.errors import ArgumentError, RecipeError
from hdcn.evaluation.methods import EvaluationSample, Method, ModelMethod
from hdcn.evaluation.metrics import compute_psnr, compute_score
from hdcn.evaluation.protocols import Protocol, get_protocol
from hdcn.evaluation.validation import list_scorable_samples
from hdcn.experiments.ablation_record import (
    CLAIM_VARIANTS,
    EARLY_PSNR,
    RECORD_NAME,
    Ablation,
    Variants,
    get_run_name,
    get_validation_curve,
)
from hdcn.experiments.figures import convert_to_8_bits, encode_contact_sheet, find_detailed_box
from hdcn.experiments.plots import encode_figure, plot_ablation_curves
from hdcn.experiments.verdicts import judge_training_claims
from hdcn.image_io.y_channel import convert_to_y_channel
from hdcn.inference.upscaler import open_upscaler
from hdcn.models.architecture import SCALE
from hdcn.models.loading import load_weights
from hdcn.recipes.loader import from_dict, get_default_data_directory, parse_settings
from hdcn.recipes.schema import Recipe
from hdcn.training.config import TrainingConfig, check_config
from hdcn.training.run_directory import RunDirectory
from hdcn.training.runner import run_training
from hdcn.training.shard_use import prepare_data
from hdcn.utils.arrays import Array
from hdcn.utils.dependencies import require_module
from hdcn.utils.outputs import check_output_paths, write_output
from hdcn.utils.progress import ProgressCallback, StopCallback, logger

CROPS_NAME = "crops.png"

_CURVES_NAME = "curves.svg"
_CLAIM_BASELINE_FIELDS = {"gradual": True, "loss": "charbonnier"}
_FIXED_FIELDS = ("base", "name", "trial")  # `trial` is what the seeds change
_CROP_SIZE = 96
_CROP_MAGNIFICATION = 3


def run_ablation(
    config: TrainingConfig,
    seed_count: int,
    sets: Sequence[str],
    *,
    vary: Sequence[str] = (),
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    stop: StopCallback | None = None,
) -> Ablation:
    """Train or resume each variant for each seed under `config.run`, and score the final weights at x2 on `sets`.

    It writes ablation.json, curves.svg and crops.png there. Each entry of `vary` defines a variant as FIELD=VALUE, or
    as several of those with commas. Without any, the variants are those that test the paper's claims.

    Raises:
        RecipeError: A variant is invalid or repeats another, or the recipe cannot test the paper's claims.
        HdcnError: The subclass for any failure of the data, the training or the output files.
    """
    variants = _parse_variants(config.recipe, vary) if vary else _get_claim_variants(config.recipe)
    check_config(config)
    require_module("matplotlib", "an ablation")
    check_output_paths([config.run / name for name in (RECORD_NAME, _CURVES_NAME, CROPS_NAME)], overwrite=overwrite)
    if not sets:
        raise ArgumentError("there is no dataset to score", "sets", parameter="sets", value=sets)
    protocol = get_protocol(config.recipe.protocol)
    datasets = [_list_samples(name, protocol, progress) for name in sets]
    configs = _prepare_configs(config, variants, overwrite, progress)

    runs = {}
    metrics = {}
    sr_images = {}
    for seed_index in range(seed_count):
        for variant, variant_config in configs.items():
            name = get_run_name(variant, seed_index)
            logger.info(f"== {name}")
            recipe = replace(variant_config.recipe, trial=config.recipe.trial + seed_index)
            run_training(replace(variant_config, recipe=recipe, run=config.run / name), progress, stop)
            runs[name] = RunDirectory(config.run / name)
            model = ModelMethod(name, open_upscaler(load_weights(config.run / name).weights, "auto", "fp32"))
            metrics[name] = _score_model(model, protocol, datasets) | {EARLY_PSNR: _compute_early_psnr(runs[name])}
            if seed_index == 0:
                sr_images[variant] = model.upscale(datasets[0][0])

    curves = {name: get_validation_curve(run) for name, run in runs.items()}
    data = next(iter(runs.values())).data
    ablation = Ablation(config.run, config.recipe, variants, list(sets), metrics, curves, data)
    _write_outputs(ablation, sr_images, datasets[0][0].pair.hr_image)
    return ablation


def format_ablation(ablation: Ablation) -> str:
    """Return the table of the variants with aligned columns, then any verdicts on the paper's claims."""
    table = ablation.build_table()
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
    statistic = f"Mean ± standard deviation over {ablation.seed_count} seeds" if ablation.seed_count > 1 else "One seed"
    return "\n".join([f"{statistic}, at x2 on {', '.join(ablation.sets)}.", "", *lines, "", *_list_verdicts(ablation)])


def compute_gradient_statistics(image: Array) -> Array:
    """Return the mean and the root mean square of the absolute differences between adjacent pixels.

    Both fall if texture is smoothed. Only the second falls if an edge is widened.
    """
    gradients = [np.abs(np.diff(image.astype(np.float32), axis=axis)) for axis in (0, 1)]
    mean = sum(gradient.mean() for gradient in gradients)
    root_mean_square = np.sqrt(sum(np.square(gradient).mean() for gradient in gradients))
    return np.array([mean, root_mean_square])


def _get_claim_variants(recipe: Recipe) -> Variants:
    if not recipe.stage_ends:
        message = f"testing the paper's claims needs a recipe with stages, and {recipe.name} has none"
        raise RecipeError(message, "recipe", "vary", parameter="recipe", value=recipe.name)
    for name, expected in _CLAIM_BASELINE_FIELDS.items():
        actual = getattr(recipe, name)
        if actual != expected:
            message = f"testing the paper's claims sets {name} for each run, so it cannot be {actual}"
            raise RecipeError(message, "set", "vary", parameter=name, value=actual)
    return CLAIM_VARIANTS


def _parse_variants(recipe: Recipe, vary: Sequence[str]) -> Variants:
    variants: Variants = {"baseline": {}}
    recipes = {"baseline": recipe}
    for text in vary:
        fields = parse_settings(text.split(","))
        for field in fields:
            if field in _FIXED_FIELDS:
                raise RecipeError(f"the recipe field {field} cannot vary", "vary", parameter=field, value=fields[field])
        changed = from_dict(recipe.as_dict() | fields)
        for other_name, other in recipes.items():
            if changed == other:
                message = f"the variant {text} trains the same weights as {other_name}"
                raise RecipeError(message, "vary", parameter="vary", value=text)
        fields = {field: getattr(changed, field) for field in fields}
        name = ",".join(f"{field}={str(value).lower()}" for field, value in fields.items())
        variants[name] = fields
        recipes[name] = changed
    return variants


def _list_samples(name: str, protocol: Protocol, progress: ProgressCallback | None) -> list[EvaluationSample]:
    by_image = list_scorable_samples(resolve_dataset(name, progress), protocol)
    return [sample for samples in by_image for sample in samples]


def _prepare_configs(
    config: TrainingConfig, variants: Variants, overwrite: bool, progress: ProgressCallback | None
) -> dict[str, TrainingConfig]:
    """Return each variant's configuration, and build its shards. A variant of a data field has shards of its own."""
    recipes = {name: replace(config.recipe, **fields) for name, fields in variants.items()}
    if not config.recipe.stage_ends:
        return {name: replace(config, recipe=recipe) for name, recipe in recipes.items()}

    def build_shards(recipe: Recipe, directory: Path) -> None:
        prepare_data(
            recipe, config.images, directory, validation=config.validation, overwrite=overwrite, progress=progress
        )

    data_fields = config.recipe.get_data_fields()
    data_variants = [name for name, recipe in recipes.items() if recipe.get_data_fields() != data_fields]
    if data_variants and config.data and not config.images:
        message = f"the variant {data_variants[0]} needs new shards, from the images of those in {config.data}"
        raise ArgumentError(message, "images", parameter="data", value=config.data)
    # Shards of the user's images stay with the runs, so that they do not replace those of the public datasets.
    directory = config.data or (config.run / "data" if config.images else get_default_data_directory(config.recipe))
    if config.images or not (config.data or (directory / MANIFEST).exists()):
        build_shards(config.recipe, directory)
    directories = dict.fromkeys(recipes, directory)
    for name in data_variants:
        directories[name] = config.run / f"data-{name}"
        build_shards(recipes[name], directories[name])
    return {name: replace(config, recipe=recipes[name], data=directories[name], images=()) for name in recipes}


def _score_model(model: Method, protocol: Protocol, datasets: list[list[EvaluationSample]]) -> dict[str, float]:
    """Sharpness and steepness are the two gradient statistics, as fractions of those of the ground truth."""

    def score_sample(sample: EvaluationSample) -> list[float]:
        sr_image = model.upscale(sample)
        hr_image = sample.pair.hr_image
        psnr, ssim = compute_score(sr_image, hr_image, SCALE)
        fractions = compute_gradient_statistics(sr_image) / compute_gradient_statistics(hr_image).clip(1e-6)
        gain = psnr - compute_psnr(protocol.baseline.upscale(sample), hr_image, SCALE)
        return [psnr, ssim, *fractions, gain]

    dataset_means = np.array([np.mean(list(map(score_sample, samples)), axis=0) for samples in datasets])
    means = dataset_means[:, :-1].mean(axis=0).tolist()
    return dict(zip(("PSNR", "SSIM", "sharpness", "steepness"), means, strict=True), gain=float(dataset_means[0, -1]))


def _compute_early_psnr(run: RunDirectory) -> float:
    """The mean of the first half of the scheduled validations. A pause adds others, which would shift it."""
    curve = get_validation_curve(run)
    interval = run.schedule.get_validation_interval(curve[-1][0])
    psnrs = [psnr for iteration, psnr in curve if iteration % interval == 0] or [curve[0][1]]
    return fmean(psnrs[: (len(psnrs) + 1) // 2])


def _list_verdicts(ablation: Ablation) -> list[str]:
    return list(map(str, judge_training_claims(ablation))) if ablation.tests_claims else []


def _write_outputs(ablation: Ablation, sr_images: dict[str, Array], hr_image: Array) -> None:
    write_output(ablation.directory / RECORD_NAME, ablation.encode(_list_verdicts(ablation)))
    write_output(ablation.directory / _CURVES_NAME, encode_figure(plot_ablation_curves(ablation), "svg"))
    box = find_detailed_box(convert_to_y_channel(np.atleast_3d(hr_image)), _CROP_SIZE)
    images = {ablation.get_title(variant): image for variant, image in sr_images.items()} | {"ground truth": hr_image}
    crops = {title: convert_to_8_bits(box.crop(image), hr_image) for title, image in images.items()}
    write_output(ablation.directory / CROPS_NAME, encode_contact_sheet(crops, _CROP_MAGNIFICATION))
