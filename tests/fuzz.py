"""Passes corrupt copies of one file to its reader, under memory and CPU limits. Run by test_fuzz.py."""

import json
import random
import re
import resource
import sys
from collections import Counter
from pathlib import Path

from hdcn.data.shard_reader import Shards
from hdcn.errors import HdcnError
from hdcn.models.formats.caffe import read_caffemodel, read_solverstate
from hdcn.recipes.loader import load_recipe
from hdcn.training.run_directory import RunDirectory

NUMBERS = [b"-1", b"0", b"1e999", b"NaN", b"nan", b"9" * 30, b"9" * 5000]
REPLACEMENTS = [*NUMBERS, b"null", b"true", b'"x"', b"[]", b"{}", b"[[1]]", b"[" * 5000, b"1979-05-27"]


def read_shards(path):
    shards = Shards(path.parent)
    return shards.list_corrupt_files() or shards.read([0])


READERS = {
    ".caffemodel": read_caffemodel,
    ".solverstate": read_solverstate,
    ".npz": lambda path: RunDirectory(path.parents[1]).checkpoints.load(1),
    ".toml": lambda path: load_recipe(str(path)),
    "manifest.json": read_shards,
    "run.json": lambda path: RunDirectory(path.parent).checkpoints.load(1),
    "log.csv": lambda path: RunDirectory(path.parent).find_best(),
}


def corrupt_content(content, rng):
    """Replace one JSON-like value, overwrite a few bytes, or truncate."""
    offset = rng.randrange(len(content) if rng.random() < 0.5 else min(len(content), 80))
    mutation = rng.randrange(6)
    if mutation >= 3:
        value = rng.choice(list(re.finditer(rb'"[^"]*"|[\d.]+|\[[^][]*\]', content)))
        return content[: value.start()] + rng.choice(REPLACEMENTS) + content[value.end() :]
    patch = [b"", rng.randbytes(rng.randint(1, 4)), b"\xff" * 8 + b"\x7f"][mutation]
    return content[:offset] + patch + (content[offset + len(patch) :] if patch else b"")


def count_outcomes(path, case_count):
    """Return how many corrupt copies of `path` were accepted and rejected. Any other exception propagates."""
    reader = READERS.get(path.name) or READERS[path.suffix]
    original = path.read_bytes()
    reader(path)
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    rng = random.Random(0)
    outcomes = Counter()
    for _ in range(case_count):
        path.write_bytes(corrupt_content(original, rng))
        try:
            reader(path)
            outcomes["accepted"] += 1
        except HdcnError:
            outcomes["rejected"] += 1
    return outcomes


if __name__ == "__main__":
    print(json.dumps(count_outcomes(Path(sys.argv[1]), int(sys.argv[2]))))
