"""Compare variants of a recipe over several seeds; by default, those that test the paper's claims."""

import argparse
from pathlib import Path

from hdcn.cli.options import (
    add_images_option,
    add_recipe_options,
    add_training_options,
    parse_names,
    parse_positive_int,
)
from hdcn.cli.scoring import add_overwrite_option
from hdcn.utils.paths import get_work_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `hdcn ablation`."""
    add_recipe_options(parser, "ablation")
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="FIELD=VALUE",
        help="compare the recipe with this variant; commas join several fields of one variant "
        "(repeatable; default: gradual=false and loss=l2, with verdicts on the paper's claims)",
    )
    add_training_options(parser)
    add_images_option(parser, "directories of training images")
    parser.add_argument(
        "--seeds", type=parse_positive_int, default=2, metavar="N", help="number of seeds for each variant (default: 2)"
    )
    parser.add_argument(
        "--sets",
        type=parse_names,
        default="Set5,Set14",
        metavar="NAME_OR_DIR,...",
        help="datasets on which the final weights are scored at x2 (default: Set5,Set14)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="directory for the runs and results (default: work/ablation; with --vary: work/variants)",
    )
    add_overwrite_option(parser)


def run_command(args: argparse.Namespace) -> None:
    """Train and score the variants, and print their table."""
    from hdcn.experiments.ablation import format_ablation, run_ablation
    from hdcn.recipes.loader import load_recipe
    from hdcn.training.config import TrainingConfig

    recipe = load_recipe(args.recipe, args.set)
    config = TrainingConfig(
        recipe,
        run=args.out or get_work_directory() / ("variants" if args.vary else "ablation"),
        engine=args.engine or recipe.engines[0],
        precision=args.precision or recipe.precision,
        data=args.data,
        images=args.images,
        validation=args.validation,
    )
    ablation = run_ablation(
        config, args.seeds, args.sets, vary=args.vary, overwrite=args.overwrite, progress=args.progress, stop=args.stop
    )
    print(format_ablation(ablation))
    print(f"Scores, curves and crops are in {config.run}.")
