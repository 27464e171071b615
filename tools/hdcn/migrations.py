"""Migrations of data stored by earlier releases: run records, shard manifests and weights."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

RENAMED_RECIPE_FIELDS = {
    "epoch": "iterations_per_epoch",
    "rate": "learning_rate",
    "min_rate": "min_learning_rate",
    "outer_rate": "adam_learning_rate",
    "bias_rate": "bias_lr_mult",
    "last_layer_rate": "last_layer_lr_mult",
    "drop_every": "decay_every_epochs",
    "drop_factor": "decay_factor",
    "batch": "batch_size",
    "patch": "patch_size",
    "clip": "clip_gradients",
}

# The paper recipe's defaults up to commit 5530c5d. A run that recorded one keeps it, unless the user sets the field.
FORMER_PAPER_DEFAULTS = {"clip_gradients": 0.1}

# The SHA-256 of each pretrained model's earlier files. A run that started from one resumes under the model's name.
FORMER_PRETRAINED_DIGESTS = {
    "paper": ["21c4ee1e890a59b08f386a252c22ce63daac40033e98c6c973ac61965b81eaf1"],
    "photo": ["d11ea7f163fa774a59e04cdea9962cc368996cf2fc5902c9cf1701b9b2bfc70c"],
}

_PROVENANCE_SENTENCE = re.compile(
    r"HDCN, ([\w-]+) recipe( with changes)?, iteration (\d+)(, from earlier weights)?(, averaged)?"
)


def migrate_recipe_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return stored recipe `fields` under their current names."""
    return {RENAMED_RECIPE_FIELDS.get(name, name): value for name, value in fields.items()}


def migrate_run_record(record: Mapping[str, Any], log_rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the content of a run.json with current field names and all current keys.

    Up to commit 5530c5d, the scores and times of checkpoints were only in log.csv, whose rows are `log_rows`.
    """
    return {
        "hours": None,
        "checkpoints": list(log_rows),
        **record,
        "recipe": migrate_recipe_fields(record["recipe"]),
        "chosen": [RENAMED_RECIPE_FIELDS.get(name, name) for name in record.get("chosen", [])],
    }


def list_binding_input_keys(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> list[str]:
    """Return the keys of one of a run's `inputs` that must be equal for it to resume.

    Shards are identified by their source images, since another CPU may round their bytes differently. Commit 3e1811a
    recorded no `source`, so its runs are bound to the bytes until they resume once.
    """
    if "source" in stored:
        return ["source", "pictures"]
    return sorted({*stored, *requested} - {"source"}, reverse=True)


def migrate_provenance(text: str) -> dict[str, Any] | None:
    """Return the provenance keys for the sentence that version 0.1.0 stored in weights, or None for any other text."""
    match = _PROVENANCE_SENTENCE.fullmatch(text)
    if match is None:
        return None
    return {
        "recipe": match[1],
        "iteration": int(match[3]),
        "changed": bool(match[2]),
        "from_earlier": bool(match[4]),
        "averaged": bool(match[5]),
    }
