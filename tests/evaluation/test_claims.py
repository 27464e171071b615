from hdcn.evaluation.claims import judge_cascade_claims
from hdcn.evaluation.results import ModelInfo, Row, ScoreSettings

VDSR = [Row("VDSR", "B100", 2, 31.9, 0, "a paper"), Row("VDSR", "B100", 4, 27.3, 0, "a paper")]


def make_rows(passes, recipe, psnr_by_scale, sha256="same"):
    model = ModelInfo("weights", sha256, recipe, None, passes, "engine")
    settings = ScoreSettings("paper", "rounded")
    return [
        Row(passes, "B100", scale, psnr, 0, settings=settings, model=model) for scale, psnr in psnr_by_scale.items()
    ]


def list_verdicts(rows):
    return [sentence.split(": ")[1].split(".")[0] for sentence in judge_cascade_claims(rows + VDSR)]


def test_claims_are_not_tested_by_one_way_of_running_or_by_two_models():
    cascade = make_rows("cascade", "unknown", {2: 30, 4: 25})
    assert list_verdicts(cascade) == ["not tested"] * 2
    assert list_verdicts(cascade + make_rows("single", "unknown", {4: 27}, "other")) == ["not tested"] * 2


def test_claims_are_not_tested_by_a_model_trained_only_at_x2():
    rows = make_rows("cascade", "fast", {2: 32, 4: 27.2}) + make_rows("single", "fast", {4: 26})
    assert list_verdicts(rows) == ["not tested"] * 2


def test_multi_scale_model_is_compared_with_itself():
    rows = make_rows("cascade", "unknown", {2: 32, 4: 27.2}) + make_rows("single", "unknown", {2: 32, 4: 27.1})
    assert list_verdicts(rows) == ["supported", "contradicted"]
