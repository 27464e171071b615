"""Download the training images and build the shards."""

import argparse
from pathlib import Path

from hdcn.cli.options import add_images_option, add_recipe_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `hdcn data`."""
    add_recipe_options(parser)
    add_images_option(parser, "directories of training images")
    parser.add_argument("--validation", metavar="NAME_OR_DIR", help="exclude duplicates of this dataset's images")
    parser.add_argument("--out", type=Path, metavar="DIR", help="directory for the shards (default: work/data/RECIPE)")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace files that hdcn did not write, or shards that an unfinished run needs",
    )


def run_command(args: argparse.Namespace) -> None:
    """Prepare the recipe's training data."""
    from hdcn.recipes.loader import load_recipe
    from hdcn.training.shard_use import prepare_data

    recipe = load_recipe(args.recipe, args.set)
    prepare_data(
        recipe, args.images, args.out, validation=args.validation, overwrite=args.overwrite, progress=args.progress
    )
