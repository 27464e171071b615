from dataclasses import replace
from pathlib import Path

import pytest

from hdcn.evaluation.results import Row, read_published_rows
from hdcn.experiments.ablation_record import CLAIM_VARIANTS, EARLY_PSNR, Ablation
from hdcn.experiments.findings import collect_findings
from hdcn.experiments.records import Experiment
from hdcn.experiments.verdicts import (
    PAPER_METHODS,
    describe_training,
    judge_accuracy_claims,
    judge_differences,
    judge_training_claims,
)
from hdcn.models.loading import load_weights
from hdcn.recipes.loader import BUILT_IN, PAPER

PUBLISHED = read_published_rows()


def make_rows(margin):
    """Rows that are `margin(cell)` dB above the best of the paper's six methods."""
    best = {}
    for row in PUBLISHED:
        if row.method in PAPER_METHODS:
            best[row.set, row.scale] = max(row.psnr, best.get((row.set, row.scale), 0))
    return [Row("ours", *cell, psnr + margin(cell), 0.9, pictures=5) for cell, psnr in best.items()]


@pytest.mark.parametrize(
    ("margin", "expected"),
    [
        (lambda cell: 0.01, "supported"),
        (lambda cell: -0.1 if cell[0] == "B100" else 0.1, "supported"),
        (lambda cell: 0.1 if cell[0] in ("Set5", "Set14") else -0.1, "not reproduced"),
        (lambda cell: 0.004, "not reproduced"),  # a tie at the published precision
    ],
)
def test_headline_claim_needs_the_best_psnr_in_most_cells(margin, expected):
    assert judge_accuracy_claims(make_rows(margin) + PUBLISHED, "ours", "")[0].outcome == expected


def test_headline_verdict_is_tentative_on_some_cells_and_untested_without_all_methods():
    rows = [row for row in make_rows(lambda cell: 0.1) if (row.set, row.scale) == ("Set5", 2)]
    outcomes = [verdict.outcome for verdict in judge_accuracy_claims(rows + PUBLISHED, "ours", "")]
    assert outcomes == ["supported (tentative)", "not tested"]
    without_drcn = [row for row in PUBLISHED if row.method != "DRCN"]
    assert judge_accuracy_claims(rows + without_drcn, "ours", "")[0].outcome == "not tested"


@pytest.mark.parametrize(("weights", "expected"), [("hdcn", "supported, with another recipe"), ("photo", "not tested")])
def test_headline_verdict_is_qualified_for_another_recipe_or_network(weights, expected):
    experiment = Experiment("ours", load_weights(weights), None, None, None, [])
    assert collect_findings(experiment, make_rows(lambda cell: 0.1) + PUBLISHED).verdicts[0].outcome == expected


def test_table_2_has_the_six_methods_and_later_ones_are_separate():
    experiment = Experiment("ours", load_weights("paper"), None, None, None, [])
    findings = collect_findings(experiment, make_rows(lambda cell: 0) + PUBLISHED)
    assert {row.method for row in findings.paper_rows} == {"ours", *PAPER_METHODS}
    later_methods = {row.method for row in findings.later_rows}
    assert later_methods == {row.method for row in PUBLISHED} - {"Bicubic", *PAPER_METHODS} | {"ours"}


@pytest.mark.parametrize(
    ("differences", "gain", "expected"),
    [
        ([0.1, 0.12], 3, "supported"),
        ([-0.1, -0.12], 3, "contradicted"),
        ([0.3, -0.1], 3, "no measurable difference"),
        ([0.01, 0.01], 3, "no measurable difference"),
        ([0.1, 0.12], 1.9, "inconclusive"),
        ([0.5], 3, "supported (tentative)"),
        ([-0.5], 3, "contradicted (tentative)"),
    ],
)
def test_verdict_needs_trained_models_and_a_difference_beyond_the_range(differences, gain, expected):
    assert judge_differences(differences, 0.02, gain) == expected


def test_training_verdicts_compare_the_baseline_with_the_right_variant():
    base = {"PSNR": 35, "SSIM": 0.9, EARLY_PSNR: 31, "sharpness": 0.8, "steepness": 0.8, "gain": 3}
    metrics = {
        "gradual-0": base,
        "plain-0": base | {EARLY_PSNR: 30, "PSNR": 35.5},
        "l2-0": base | {"PSNR": 34, "steepness": 0.9},
    }
    recipe = replace(PAPER, iterations_per_epoch=260)
    verdicts = judge_training_claims(Ablation(Path(), recipe, CLAIM_VARIANTS, ["Set5"], metrics, {}, {}))
    expected = ["supported", "contradicted", "supported", "no measurable difference", "contradicted"]
    assert [verdict.outcome for verdict in verdicts] == [f"{outcome} (tentative)" for outcome in expected]
    for part in "iterations_per_epoch=260", "3.33%", "1 seed":
        assert all(part in verdict.source for verdict in verdicts)


def test_training_description_has_the_fraction_of_the_schedule_and_a_smaller_batch():
    assert "100%" in describe_training(PAPER, 273_420)
    description = describe_training(BUILT_IN["ablation"], 875)
    assert "0.32%" in description
    assert "0.12 times" in description
