"""Verdicts on the paper's two claims about the cascade."""

from collections.abc import Sequence
from statistics import fmean

from hdcn.evaluation.results import Row

_MIN_DIFFERENCE = 0.02  # dB; scoring scripts differ by about this much
_CASCADE_CLAIM = "A cascade beats one multi-scale model"
_ACCUMULATION_CLAIM = "Errors accumulate on B100"


def judge_cascade_claims(rows: Sequence[Row]) -> list[str]:
    """Return one sentence for each claim, as "CLAIM: VERDICT. EVIDENCE".

    The only fair test is one multi-scale model run both as a cascade and in one pass. Without such rows the verdict is
    "not tested": a comparison between two models shows the quality of their weights.
    """
    method, differences = _compare_passes(rows)
    cascaded = [difference for (_, scale), difference in differences.items() if scale in (3, 4)]
    requirement = "not tested. That takes one multi-scale model, such as VDSR, run both ways (--passes both)"
    verdicts = [f"{_CASCADE_CLAIM}: {requirement} at x3 or x4.", f"{_ACCUMULATION_CLAIM}: {requirement} on B100 at x4."]
    if cascaded:
        verdicts[0] = (
            f"{_CASCADE_CLAIM}: {_judge_difference(fmean(cascaded))}. On identical weights ({method}), at x3 and x4, "
            f"the cascade leads one pass in {sum(difference > 0 for difference in cascaded)} of {len(cascaded)} cells, "
            f"by {fmean(cascaded):+.3f} dB on average. This is fair if they were trained at those scales."
        )
    if ("B100", 4) in differences:
        verdicts[1] = (
            f"{_ACCUMULATION_CLAIM}: {_judge_difference(-differences['B100', 4])}. There, at x4, two passes of "
            f"{method} differ from one by {differences['B100', 4]:+.3f} dB."
        )
    return verdicts


def _compare_passes(rows: Sequence[Row]) -> tuple[str, dict[tuple[str, int], float]]:
    """The first external model that was run both ways, and cascade minus single pass in dB, by dataset and scale."""
    by_weights: dict[str, dict[str, dict[tuple[str, int], Row]]] = {}
    for row in rows:
        is_paper_protocol = row.settings and row.settings.protocol == "paper"
        if is_paper_protocol and row.model and row.model.recipe == "unknown" and not row.model.ensemble:  # ours are x2
            by_weights.setdefault(row.model.sha256, {}).setdefault(row.model.passes, {})[row.set, row.scale] = row
    for by_passes in by_weights.values():
        cascade = by_passes.get("cascade", {})
        single = by_passes.get("single", {})
        differences = {cell: row.psnr - single[cell].psnr for cell, row in cascade.items() if cell in single}
        if differences:
            return next(iter(cascade.values())).method, differences
    return "", {}


def _judge_difference(difference: float) -> str:
    if abs(difference) <= _MIN_DIFFERENCE:
        return "no difference that we can measure"
    return "supported" if difference > 0 else "contradicted"
