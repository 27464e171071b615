"""Train or fine-tune a model, or resume a run."""

import argparse
from pathlib import Path

from hdcn.cli.options import (
    add_images_option,
    add_recipe_options,
    add_training_options,
    parse_positive_float,
    parse_positive_int,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `hdcn train`."""
    add_recipe_options(parser, None)
    add_images_option(parser, "directories of training images")
    parser.add_argument(
        "--lr-directory", type=Path, metavar="DIR", help="for fine-tuning, the x2 LR images that pair with --images"
    )
    parser.add_argument(
        "--weights",
        metavar="W",
        help="initial weights: a pretrained model's name, a file or a run directory (default: random initialization)",
    )
    parser.add_argument(
        "--hours",
        type=parse_positive_float,
        metavar="H",
        help="scale the complete schedule to about this time (default: the recipe's length)",
    )
    parser.add_argument(
        "--run", type=Path, metavar="DIR", help="directory for checkpoints and logs (default: work/runs/RECIPE)"
    )
    add_training_options(parser)
    parser.add_argument("--stage", type=int, choices=(1, 2, 3), help="pause at the end of this stage")
    limit = parser.add_mutually_exclusive_group()
    limit.add_argument("--iterations", type=parse_positive_int, metavar="N", help="pause after N more iterations")
    limit.add_argument("--minutes", type=parse_positive_float, metavar="M", help="pause after M more minutes")
    parser.add_argument(
        "--snapshot-minutes",
        type=parse_positive_float,
        default=8,
        metavar="M",
        help="maximum time between checkpoints (default: 8)",
    )


def run_command(args: argparse.Namespace) -> None:
    """Train. Raises TrainingStopped after a signal."""
    from hdcn.recipes.loader import parse_settings
    from hdcn.training.config import TrainingStopped
    from hdcn.training.train import train
    from hdcn.utils.machine import configure_allocator

    configure_allocator()
    result = train(
        args.recipe,
        settings=parse_settings(args.set),
        images=args.images,
        lr_directory=args.lr_directory,
        weights=args.weights,
        hours=args.hours,
        run=args.run,
        data=args.data,
        validation=args.validation,
        engine=args.engine,
        precision=args.precision,
        stage=args.stage,
        iterations=args.iterations,
        minutes=args.minutes,
        snapshot_minutes=args.snapshot_minutes,
        progress=args.progress,
        stop=args.stop,
    )
    if result.status == "stopped":
        raise TrainingStopped(result)
