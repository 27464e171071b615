"""`python -m hdcn.experiments.reproduction_page` writes docs/reproduction.md and its plots from runs/."""

from dataclasses import replace
from pathlib import Path

from hdcn.data.shard_format import MANIFEST
from hdcn.errors import DatasetError, HdcnError
from hdcn.evaluation.results import Row
from hdcn.evaluation.tables import format_markdown
from hdcn.experiments import records
from hdcn.experiments.ablation_record import RECORD_NAME
from hdcn.experiments.findings import collect_findings, describe_model, draw_plots, render_template
from hdcn.models.loading import PRETRAINED, load_weights
from hdcn.utils.files import encode_text, hash_file, write_atomically

PAGE_NAME = "reproduction.md"

_MODEL_NAME = "HDCN"
_RECORD_PATHS = (
    "paper/run.json",
    "paper/log.csv",
    "paper/scores.json",
    f"paper-data/{MANIFEST}",
    f"ablation/{RECORD_NAME}",
    "cascade.json",
)


def generate_reproduction_files() -> dict[str, bytes]:
    """Return the page and its plots, by their paths in docs/. The page lists the hash of every record that it uses.

    Raises:
        DatasetError: The recorded run or scores are not those of the pretrained `paper` model.
    """
    directory = records.RECORDS_DIRECTORY
    model = load_weights(PRETRAINED["paper"])
    experiment = records.find_experiment({_MODEL_NAME: model}, use_work_directory=False)
    if not experiment.run:
        raise DatasetError(f"{directory / 'paper'} is not the run of {model.path}", value=directory / "paper")
    rows = _read_model_rows(directory / "paper" / "scores.json", hash_file(model.path))
    plots = draw_plots(experiment)
    record_paths = [directory / name for name in _RECORD_PATHS if (directory / name).exists()]
    page = render_template(
        PAGE_NAME,
        findings=collect_findings(experiment, rows),
        description=describe_model(model, experiment.run),
        plots=plots,
        engine=next((row.model.engine for row in rows if row.model), None),
        model_digest=hash_file(model.path),
        record_digests={path: hash_file(path) for path in record_paths},
        format_markdown=format_markdown,
    )
    images = {f"reproduction/{name}.png": content for name, content in plots._asdict().items() if content}
    return {PAGE_NAME: encode_text(page), **images}


def _read_model_rows(path: Path, digest: str) -> list[Row]:
    rows = records.read_score_rows(path) if path.exists() else []
    model_rows = [row for row in rows if row.model]
    is_one_model = len({row.method for row in model_rows}) == 1
    if rows and not (is_one_model and all(row.model and row.model.sha256 == digest for row in model_rows)):
        message = f"{path} must hold the scores of the pretrained paper model alone: run bench --weights paper again"
        raise DatasetError(message, parameter="sha256", value=path)
    return [replace(row, method=_MODEL_NAME) if row.model else row for row in rows]


if __name__ == "__main__":
    try:
        for file_name, file_content in generate_reproduction_files().items():
            write_atomically(records.RECORDS_DIRECTORY.parent / "docs" / file_name, file_content)
    except HdcnError as error:
        raise SystemExit(f"hdcn: {error}") from None
