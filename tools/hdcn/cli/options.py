"""Argument types and options that several commands share."""

import argparse
import math
from pathlib import Path

from hdcn.inference.engines import ENGINES, PRECISIONS

_RECIPE_NAMES = "paper, fast, fast-gpu, photo, photo-gpu, tune, demo, ablation"


def parse_path(text: str) -> Path:
    """Return a path. An empty string, as from an unset shell variable, is rejected rather than read as a dot."""
    if not text:
        raise argparse.ArgumentTypeError("must be a path, not an empty string")
    return Path(text)


def parse_positive_int(text: str) -> int:
    """Return an integer of at least 1."""
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be an integer of at least 1, not {text}")
    return int(text)


def parse_positive_float(text: str) -> float:
    """Return a finite number above 0."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"must be a finite number above 0, not {text}")
    return value


def parse_scales(text: str) -> list[int]:
    """Return the distinct integers from 2 to 16 in a list separated by commas or spaces."""
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and 2 <= int(part) <= 16 for part in parts):
        raise argparse.ArgumentTypeError(f"must be integers from 2 to 16, not {text}")
    return list(dict.fromkeys(map(int, parts)))


def parse_names(text: str) -> list[str]:
    """Return the distinct names in a list separated by commas or spaces. An existing directory is never split."""
    if Path(text).is_dir():
        return [text]
    names = []
    for part in map(str.strip, text.split(",")):
        names += [part] if part and Path(part).is_dir() else part.split()
    return list(dict.fromkeys(names))


def add_recipe_options(parser: argparse.ArgumentParser, default: str | None = "paper") -> None:
    """Add --recipe and --set."""
    default_text = default or "paper; tune with --weights and --images"
    parser.add_argument(
        "--recipe",
        default=default,
        metavar="R",
        help=f"a TOML file, or one of {_RECIPE_NAMES} (default: {default_text})",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="FIELD=VALUE",
        help="change a recipe field; `hdcn recipe` lists them (repeatable)",
    )


def add_images_option(parser: argparse.ArgumentParser, description: str) -> None:
    """Add --images, whose help begins with `description`."""
    parser.add_argument(
        "--images",
        nargs="+",
        action="extend",
        type=Path,
        default=[],
        metavar="DIR",
        help=f"{description} (default: the recipe's public datasets)",
    )


def add_weights_option(parser: argparse.ArgumentParser) -> None:
    """Add --weights for one model."""
    parser.add_argument(
        "--weights", metavar="W", help="a pretrained model (paper, hdcn or photo), a weights file or a run directory"
    )


def add_engine_options(parser: argparse.ArgumentParser, precision: str) -> None:
    """Add --engine and --precision for inference. `precision` is the default."""
    parser.add_argument("--engine", choices=ENGINES, default="auto", help="library that runs the model (default: auto)")
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default=precision,
        help=f"arithmetic of the model; auto allows bf16, and int8 for the photo model (default: {precision})",
    )


def add_training_options(parser: argparse.ArgumentParser) -> None:
    """Add --engine, --precision, --data and --validation for training."""
    parser.add_argument(
        "--engine",
        choices=("caffe", "torch"),
        help="library that trains the model (default: caffe for a staged recipe, else torch)",
    )
    parser.add_argument(
        "--precision",
        choices=("fp32", "auto"),
        help="arithmetic of training; auto selects bf16 where it is faster (default: fp32; auto for fast and photo)",
    )
    parser.add_argument("--data", type=Path, metavar="DIR", help="directory of the shards (default: work/data/RECIPE)")
    parser.add_argument(
        "--validation",
        metavar="NAME_OR_DIR",
        help="dataset that is scored during training (default: Val20; photo: Val12; tune: a split of --images)",
    )
