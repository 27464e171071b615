"""The paper's claims, each with our measurement, a verdict, and the experiment behind it."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from hdcn.data.download import TEST_SETS
from hdcn.evaluation.claims import judge_cascade_claims
from hdcn.evaluation.results import Row
from hdcn.experiments.ablation_record import EARLY_PSNR, Ablation, format_mean
from hdcn.recipes.loader import BUILT_IN, PAPER
from hdcn.recipes.schema import Recipe, list_differences

PAPER_METHODS = ("A+", "RFL", "SRCNN", "FSRCNN", "DRCN", "VDSR")  # those of its Table 2
NOT_TESTED = "not tested"

_MIN_GAIN = 2.0  # dB over bicubic; weaker models say nothing about the claims


class Verdict(NamedTuple):
    """`outcome` is a few words, such as "supported". `source` names the experiment, and is empty if there is none."""

    claim: str
    outcome: str
    measurement: str
    source: str = ""

    def __str__(self) -> str:
        return f"{self.claim}: {self.outcome}. {self.measurement} {self.source}".rstrip()


class _AccuracyClaim(NamedTuple):
    text: str
    methods: Sequence[str]
    scales: Sequence[int]
    note: str = ""


class _TrainingClaim(NamedTuple):
    text: str
    variant: str  # which the baseline should beat
    metric: str
    min_difference: float


_ACCURACY_CLAIMS = (
    _AccuracyClaim(
        "Higher PSNR than A+, RFL, SRCNN, FSRCNN, DRCN and VDSR on most test sets", PAPER_METHODS, (2, 3, 4)
    ),
    _AccuracyClaim(
        "Better than LapSRN and VDSR at x8", ("LapSRN", "VDSR"), (8,), " The paper shows one image; we compare PSNR."
    ),
)
_TRAINING_CLAIMS = (
    _TrainingClaim("Gradual learning converges faster", "plain", EARLY_PSNR, 0.02),
    _TrainingClaim("Gradual learning ends with a higher PSNR", "plain", "PSNR", 0.02),
    _TrainingClaim("The Charbonnier loss gives a higher PSNR than L2", "l2", "PSNR", 0.02),
    _TrainingClaim("The Charbonnier loss blurs texture less than L2", "l2", "sharpness", 0.002),
    _TrainingClaim("The Charbonnier loss blurs edges less than L2", "l2", "steepness", 0.002),
)
_VARIANT_PHRASES = {"plain": "Against training on all parts at once", "l2": "Against L2"}


def judge_accuracy_claims(rows: Sequence[Row], method: str, source: str) -> list[Verdict]:
    """Compare the measured rows of `method` with the published ones among `rows`. `source` describes its training.

    A claim holds if `method` is above all of its methods in most cells, each a dataset at a scale. The verdict is
    tentative unless all cells were measured.
    """
    measured = {(row.set, row.scale): row.psnr for row in rows if row.measured and row.method == method}
    return [_judge_accuracy(claim, measured, rows, source) for claim in _ACCURACY_CLAIMS]


def judge_training_claims(ablation: Ablation | None) -> list[Verdict]:
    """Judge gradual learning and the loss by the paired runs of `ablation`."""
    if not (ablation and ablation.tests_claims):
        reason = "No ablation of this claim is recorded for this network and training set."
        return [Verdict(claim.text, NOT_TESTED, reason) for claim in _TRAINING_CLAIMS]
    min_gain = min(metrics["gain"] for metrics in ablation.metrics.values())
    verdicts = []
    for claim in _TRAINING_CLAIMS:
        differences = [-value for value in ablation.list_differences(claim.variant, claim.metric)]
        unit = " dB" if "PSNR" in claim.metric else ""
        measurement = f"{_VARIANT_PHRASES[claim.variant]}: {format_mean(differences, 3, '+')}{unit} in {claim.metric}."
        if min_gain < _MIN_GAIN:
            measurement += f" The weakest run is {min_gain:+.2f} dB from bicubic; a verdict needs {_MIN_GAIN:+.0f}."
        outcome = judge_differences(differences, claim.min_difference, min_gain)
        verdicts.append(Verdict(claim.text, outcome, measurement, describe_ablation(ablation)))
    return verdicts


def judge_cascade(rows: Sequence[Row], source: str) -> list[Verdict]:
    """Judge the two claims about the cascade, which needs one model in `rows` that was run both ways."""
    verdicts = []
    for sentence in judge_cascade_claims(rows):
        claim, _, remainder = sentence.partition(": ")
        outcome, _, measurement = remainder.partition(". ")
        verdicts.append(Verdict(claim, outcome, measurement, "" if outcome == NOT_TESTED else source))
    return verdicts


def judge_differences(differences: Sequence[float], min_difference: float, min_gain: float) -> str:
    """Return the outcome for a claim's advantage in each seed. `min_gain` is that of the weakest run, in dB.

    The mean counts if it exceeds both `min_difference` and the range over the seeds. One seed is only tentative.
    """
    if min_gain < _MIN_GAIN:
        return "inconclusive"
    mean = fmean(differences)
    if abs(mean) <= max(min_difference, max(differences) - min(differences)):
        outcome = "no measurable difference"
    else:
        outcome = "supported" if mean > 0 else "contradicted"
    return outcome if len(differences) > 1 else f"{outcome} (tentative)"


def describe_training(recipe: Recipe, iteration_count: int) -> str:
    """Name `recipe` with its changed fields, and the length of training as a fraction of the paper's."""
    built_in = BUILT_IN.get(recipe.name, BUILT_IN[recipe.base])
    if built_in.base != recipe.base:
        built_in = BUILT_IN[recipe.base]
    fields = recipe.get_binding_fields()
    changes = [f"{name}={fields[name]}" for name in list_differences(built_in.get_binding_fields(), fields)]
    changes = [change for change in changes if not change.startswith("name=")]
    title = f"{built_in.name} recipe" + (f" with {', '.join(changes)}" if changes else "")
    paper_iteration_count = PAPER.stage_ends[-1]
    percentage = f"{100 * iteration_count / paper_iteration_count:.3g}%"
    length = f"{iteration_count:,} iterations, {percentage} of the paper's schedule"
    if recipe.pixels_per_iteration != PAPER.pixels_per_iteration:
        length += f", on batches of {recipe.pixels_per_iteration / PAPER.pixels_per_iteration:.2g} times its pixels"
    return f"{title}; {length}"


def describe_ablation(ablation: Ablation) -> str:
    """Return a sentence with the baseline's recipe, the fraction of the schedule and the seed count."""
    recipe = ablation.recipe
    iteration_count = recipe.stage_ends[-1] if recipe.stage_ends else next(iter(ablation.curves.values()))[-1][0]
    seeds = f"{ablation.seed_count} seed{'s' * (ablation.seed_count > 1)}"
    return f"Ablation: {describe_training(recipe, iteration_count)}; {seeds}."


def _judge_accuracy(
    claim: _AccuracyClaim, measured: dict[tuple[str, int], float], rows: Sequence[Row], source: str
) -> Verdict:
    margins: dict[str, dict[tuple[str, int], float]] = {name: {} for name in claim.methods}
    for row in rows:
        cell = row.set, row.scale
        if not row.measured and row.method in margins and row.scale in claim.scales and cell in measured:
            margins[row.method][cell] = round(measured[cell], 2) - row.psnr  # at the precision of the published figure
    if not all(margins.values()):
        scales = ", ".join(f"x{scale}" for scale in claim.scales)
        return Verdict(claim.text, NOT_TESTED, f"No score at {scales} is comparable with those of all these methods.")

    cells = {cell for by_cell in margins.values() for cell in by_cell}
    lost_cells = {cell for by_cell in margins.values() for cell, margin in by_cell.items() if margin <= 0}
    win_count = len(cells) - len(lost_cells)
    outcome = "supported" if 2 * win_count > len(cells) else "not reproduced"
    means = ", ".join(f"{fmean(by_cell.values()):+.2f} against {name}" for name, by_cell in margins.items())
    measurement = (
        f"Above all of them in {win_count} of {len(cells)} cells (dataset and scale). Mean margin in dB: {means}."
    )
    total_count = len(TEST_SETS) * len(claim.scales)
    if len(cells) < total_count:
        outcome += " (tentative)"
        measurement += f" The claim covers {total_count} cells."
    return Verdict(claim.text, outcome, measurement + claim.note, source)
