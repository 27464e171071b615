"""What the HTML report and the Markdown page share: verdicts, tables and plots, with no pixels of any dataset."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from hdcn.data.shard_reader import Shards
from hdcn.evaluation.results import Row
from hdcn.experiments.plots import encode_figure, plot_ablation_curves, plot_delta_density
from hdcn.experiments.records import Experiment, format_path
from hdcn.experiments.verdicts import (
    NOT_TESTED,
    PAPER_METHODS,
    Verdict,
    describe_ablation,
    describe_training,
    judge_accuracy_claims,
    judge_cascade,
    judge_training_claims,
)
from hdcn.models.architecture import HDCN
from hdcn.models.loading import PRETRAINED, LoadedWeights
from hdcn.recipes.loader import BUILT_IN
from hdcn.training.plots import create_curves_figure
from hdcn.training.run_directory import RunDirectory

type TextTable = list[list[str]]  # the first line has the headings

PART_NAMES = ("Part 1", "Part 2", "remainder", "dropped")

_PART_CONDITIONS = (
    "δo ≥ {part1_delta_o} and δr ≥ {part1_delta_r}",
    "of the rest, δo ≥ {part2_delta_o}",
    "the others that are kept",
    "δr < {drop_delta_r}, applied first",
)
_STAGE_DATA = ("Part 1", "Parts 1 and 2", "all three parts")


class Plots(NamedTuple):
    """PNG files. A plot is None if its record is missing."""

    deltas: bytes | None
    curves: bytes | None
    ablation: bytes | None


@dataclass(frozen=True)
class Findings:
    """The content of a page about one experiment.

    Attributes:
        paper_rows: The measured rows, and the published ones of the paper's six methods.
        later_rows: The model's rows and those of later published methods; empty if there are none.
    """

    experiment: Experiment
    verdicts: list[Verdict]
    paper_rows: list[Row]
    later_rows: list[Row]
    part_table: TextTable
    stage_table: TextTable
    training_platforms: list[str]


def collect_findings(experiment: Experiment, rows: Sequence[Row]) -> Findings:
    """Judge the paper's claims for `experiment`, whose measured and published scores are `rows`."""
    verdicts = [
        *_judge_accuracy(experiment, rows),
        *judge_training_claims(experiment.ablation),
        *_judge_cascade(rows, experiment.cascade_rows),
    ]
    paper_rows = [row for row in rows if row.measured or row.method in PAPER_METHODS]
    later_rows = [row for row in rows if not row.measured and row.method not in (*PAPER_METHODS, "Bicubic")]
    later_cells = {(row.set, row.scale) for row in later_rows}
    model_rows = [row for row in rows if row.measured and row.method == experiment.name]
    return Findings(
        experiment,
        verdicts,
        paper_rows,
        [row for row in model_rows if (row.set, row.scale) in later_cells] + later_rows,
        _build_part_table(experiment.shards) if experiment.shards else [],
        _build_stage_table(experiment.run) if experiment.run else [],
        _list_training_platforms(experiment.run) if experiment.run else [],
    )


def draw_plots(experiment: Experiment) -> Plots:
    """Plot the deltas of the experiment's shards, the curves of its run, and those of its ablation."""
    _, _, run, shards, ablation, _ = experiment
    figures = [
        plot_delta_density(shards) if shards else None,
        create_curves_figure({experiment.name: run.log}, run.recipe.baseline, [run.recipe.stage_ends])
        if run and run.log
        else None,
        plot_ablation_curves(ablation) if ablation and ablation.curves else None,
    ]
    return Plots(*(encode_figure(figure) if figure else None for figure in figures))


def describe_model(model: LoadedWeights, run: RunDirectory | None) -> str:
    """Return a sentence with the weights' name, their architecture and their training."""
    name = f"the pretrained model “{model.name}”" if model.path in PRETRAINED.values() else model.name
    architecture = model.architecture
    shape = f"{len(architecture.layers)} layers of up to {max(architecture.hidden)} channels"
    network = "the paper's network" if architecture == HDCN else f"{shape}, unlike the paper's network"
    return f"{name}, with {network}. Training: {describe_model_training(model, run)}."


def describe_model_training(model: LoadedWeights, run: RunDirectory | None) -> str:
    """Name the recipe and the fraction of the paper's schedule, as far as `run` or the provenance records them."""
    provenance = model.provenance
    if provenance.recipe is None or provenance.iteration is None:
        return "unknown, as hdcn did not train these weights"
    built_in = None if provenance.changed else BUILT_IN.get(provenance.recipe)
    recipe = run.recipe if run else built_in
    if recipe:
        text = describe_training(recipe, provenance.iteration)
    else:
        text = f"{provenance.recipe} recipe{' with changes' * provenance.changed}; {provenance.iteration:,} iterations"
    return text + "; started from trained weights" * provenance.from_earlier + "; averaged" * provenance.averaged


def render_template(name: str, **variables: object) -> str:
    """Render a file of the templates directory. In HTML, all text is escaped."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"path": format_path, "describe_ablation": describe_ablation}
    return environment.get_template(name).render(variables)


def _judge_accuracy(experiment: Experiment, rows: Sequence[Row]) -> list[Verdict]:
    """Scores of another network, or of weights of unknown origin, are stated but do not test the paper."""
    model = experiment.model
    source = f"{experiment.name}: {describe_model_training(model, experiment.run)}; one run."
    verdicts = judge_accuracy_claims(rows, experiment.name, source)
    if model.architecture != HDCN or model.provenance.recipe is None:
        return [verdict._replace(outcome=NOT_TESTED) for verdict in verdicts]
    recipe = experiment.run.recipe if experiment.run else BUILT_IN.get(model.provenance.recipe)
    qualifier = ", with another recipe" if recipe and not recipe.stage_ends else ""
    return [
        verdict if verdict.outcome == NOT_TESTED else verdict._replace(outcome=verdict.outcome + qualifier)
        for verdict in verdicts
    ]


def _judge_cascade(rows: Sequence[Row], recorded_rows: Sequence[Row]) -> list[Verdict]:
    """A model among `rows` that was run both ways takes precedence over the recorded one."""
    source = "Another project's weights, run as a cascade and in one pass: {}."
    measured = judge_cascade(rows, source.format("scored for this page"))
    recorded = judge_cascade(recorded_rows, source.format("runs/cascade.json"))
    return [
        other if verdict.outcome == NOT_TESTED else verdict for verdict, other in zip(measured, recorded, strict=True)
    ]


def _build_part_table(shards: Shards) -> TextTable:
    counts = [*shards.sizes, shards.counts["dropped"]]
    return [["part", "condition", "patches", "fraction"]] + [
        [name, condition.format(**shards.recipe_fields), f"{count:,}", f"{count / sum(counts):.1%}"]
        for name, condition, count in zip(PART_NAMES, _PART_CONDITIONS, counts, strict=True)
    ]


def _build_stage_table(run: RunDirectory) -> TextTable:
    if not run.recipe.stage_ends:
        return []
    log_rows = {row.iteration: row for row in run.log}
    lines = [["stage", "training data", "last iteration", "validation PSNR at x2", "above bicubic"]]
    for index, end in enumerate(run.recipe.stage_ends):
        row = log_rows.get(end)
        scores = ["-", "-"]
        if row and row.psnr is not None and row.bicubic is not None:
            scores = [f"{row.psnr:.2f} dB", f"{row.psnr - row.bicubic:+.2f} dB"]
        data = _STAGE_DATA[index if run.recipe.require_stages().gradual else -1]
        lines.append([str(index + 1), data, f"{end:,}", *scores])
    return lines


def _list_training_platforms(run: RunDirectory) -> list[str]:
    template = "{engine} {version} in {precision} on {device}, and hdcn {hdcn}"
    return list(dict.fromkeys(template.format_map(defaultdict(lambda: "?", session)) for session in run.sessions))
