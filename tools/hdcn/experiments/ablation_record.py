"""ablation.json: the scores and validation curves of an ablation's runs. It needs no weights or other files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from hdcn.errors import CheckpointError
from hdcn.migrations import migrate_recipe_fields
from hdcn.recipes.loader import from_dict
from hdcn.recipes.schema import Recipe
from hdcn.training.run_directory import RunDirectory
from hdcn.utils.files import open_versioned_json

FORMAT = 1
RECORD_NAME = "ablation.json"
EARLY_PSNR = "early validation PSNR"

type Variants = dict[str, dict[str, Any]]  # by name, the recipe fields that differ; the first is the baseline
type Curve = list[tuple[int, float]]  # iteration and validation PSNR

CLAIM_VARIANTS: Variants = {"gradual": {}, "plain": {"gradual": False}, "l2": {"loss": "l2"}}

_CLAIM_TITLES = {"gradual": "gradual, Charbonnier", "plain": "all parts at once, Charbonnier", "l2": "gradual, L2"}
_METRIC_DIGITS = {"PSNR": 3, "SSIM": 4, EARLY_PSNR: 3, "sharpness": 3, "steepness": 3}


@dataclass(frozen=True)
class Ablation:
    """The results of a finished ablation. A run is named VARIANT-INDEX, where the index counts seeds from 0.

    Attributes:
        recipe: That of the baseline's first run.
        sets: The datasets on which the final weights were scored at x2.
        metrics: By run: the keys of `_METRIC_DIGITS`, and "gain", the PSNR above the baseline on the first dataset.
        curves: By run. Empty if the record has none and the runs' logs are missing.
        data: The training data of the baseline, as run.json records it. Empty if it is unknown.
    """

    directory: Path
    recipe: Recipe
    variants: Variants
    sets: list[str]
    metrics: dict[str, dict[str, float]]
    curves: dict[str, Curve]
    data: dict[str, Any]

    @property
    def seed_count(self) -> int:
        """The number of runs of each variant."""
        return len(self.metrics) // len(self.variants)

    @property
    def tests_claims(self) -> bool:
        """Whether its variants are those that test the paper's claims."""
        return self.variants == CLAIM_VARIANTS

    def get_title(self, variant: str) -> str:
        """Return the name of `variant` for a table or a legend."""
        return _CLAIM_TITLES[variant] if self.tests_claims else variant

    def list_run_names(self, variant: str) -> list[str]:
        """Return the names of the runs of `variant`, in order of seed."""
        return [get_run_name(variant, index) for index in range(self.seed_count)]

    def list_values(self, variant: str, metric: str) -> list[float]:
        """Return `metric` for each seed."""
        return [self.metrics[name][metric] for name in self.list_run_names(variant)]

    def list_differences(self, variant: str, metric: str) -> list[float]:
        """Return `metric` of `variant` minus that of the baseline with the same seed."""
        baseline_values = self.list_values(next(iter(self.variants)), metric)
        return [value - base for value, base in zip(self.list_values(variant, metric), baseline_values, strict=True)]

    def build_table(self) -> list[list[str]]:
        """Return the headings, then each variant's mean ± sample standard deviation over the seeds."""
        lines = [["variant", "PSNR - baseline", *_METRIC_DIGITS]]
        for index, variant in enumerate(self.variants):
            difference = format_mean(self.list_differences(variant, "PSNR"), 3, sign="+") if index else "-"
            cells = [format_mean(self.list_values(variant, name), digits) for name, digits in _METRIC_DIGITS.items()]
            lines.append([self.get_title(variant), difference, *cells])
        return lines

    def encode(self, verdicts: Sequence[str]) -> str:
        """Return the content of ablation.json."""
        record = {
            "format": FORMAT,
            "recipe": self.recipe.as_dict(),
            "variants": self.variants,
            "data": self.data,
            "sets": self.sets,
            "runs": self.metrics,
            "verdicts": verdicts,
            "curves": self.curves,
        }
        return json.dumps(record, indent=1) + "\n"


def read_ablation(directory: Path) -> Ablation:
    """Read the record in `directory`. Version 0.1 left the curves and the training data in the run directories.

    Raises:
        CheckpointError: The record is missing or corrupt.
    """
    path = directory / RECORD_NAME
    if not path.is_file():
        message = f"there is no finished ablation in {directory}"
        raise CheckpointError(message, "ablation", parameter="ablation", value=directory)
    with open_versioned_json(path, FORMAT, CheckpointError) as record:
        variants = {str(name): dict(fields) for name, fields in record.get("variants", CLAIM_VARIANTS).items()}
        if not 0 < len(variants) <= len(record["runs"]):
            raise ValueError("it needs a run of each variant")
        seed_count = len(record["runs"]) // len(variants)
        names = [get_run_name(variant, index) for index in range(seed_count) for variant in variants]
        metrics = {name: {key: float(record["runs"][name][key]) for key in (*_METRIC_DIGITS, "gain")} for name in names}
        if "curves" in record:
            stored_curves = record["curves"]
            curves = {name: [(int(step), float(psnr)) for step, psnr in stored_curves[name]] for name in names}
            data = dict(record["data"])
        else:
            curves, data = _read_run_directories(directory, names)
        recipe = from_dict(migrate_recipe_fields(record["recipe"]))
        sets = [str(name) for name in record["sets"]]
    return Ablation(directory, recipe, variants, sets, metrics, curves if all(curves.values()) else {}, data)


def get_run_name(variant: str, seed_index: int) -> str:
    """Return the name of a run's directory, which is also its key in the record."""
    return f"{variant}-{seed_index}"


def get_validation_curve(run: RunDirectory) -> Curve:
    """Return the validated rows of the run's log."""
    return [(row.iteration, row.psnr) for row in run.log if row.psnr is not None]


def format_mean(values: Sequence[float], digits: int, sign: str = "") -> str:
    """Return "mean ± sample standard deviation", or a single value alone. `sign` is "+" to always print one."""
    mean = f"{fmean(values):{sign}.{digits}f}"
    return f"{mean} ± {stdev(values):.{digits}f}" if len(values) > 1 else mean


def _read_run_directories(directory: Path, names: Sequence[str]) -> tuple[dict[str, Curve], dict[str, Any]]:
    if not all(RunDirectory.exists(directory / name) for name in names):
        return {}, {}
    runs = {name: RunDirectory(directory / name) for name in names}
    return {name: get_validation_curve(run) for name, run in runs.items()}, runs[names[0]].data
