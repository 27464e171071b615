"""Write the nets and solvers for stock `caffe train`, or the deploy net of a model."""

import argparse
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from hdcn.cli.options import add_recipe_options, add_weights_option
from hdcn.errors import ArgumentError, DatasetError
from hdcn.utils.progress import logger

if TYPE_CHECKING:
    from hdcn.data.shard_reader import Shards
    from hdcn.recipes.schema import StagedRecipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    add_recipe_options(parser)
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="shards for the train nets to read (default: those in --out)"
    )
    parser.add_argument(
        "--validation", metavar="NAME_OR_DIR", help="images for the test net (default: Val20 with --data, else none)"
    )
    parser.add_argument("--stock-loss", action="store_true", help="compute the loss without a Python layer")
    add_weights_option(parser)
    parser.add_argument(
        "--out", type=Path, default=Path("prototxt"), metavar="DIR", help="output directory (default: prototxt)"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="also replace files that hdcn did not write, or edited"
    )


def run_command(args: Namespace) -> None:
    """Generate the files and write them to `--out`."""
    from hdcn.caffe_backend.stock_files import write_stock_files

    files = _generate_deploy_files(args) if args.weights else _generate_training_files(args)
    write_stock_files(args.out, files, overwrite=args.overwrite)
    logger.info(f"wrote {', '.join(files)} in {args.out}")


def _generate_deploy_files(args: Namespace) -> dict[str, bytes]:
    from hdcn.caffe_backend.stock_files import DEPLOY_WEIGHTS, generate_deploy_files
    from hdcn.models.loading import load_weights
    from hdcn.utils.outputs import check_output_paths

    if args.recipe != "paper" or args.set or args.data or args.validation or args.stock_loss:
        message = "--weights writes only a deploy net, so it cannot be combined with the options for training"
        raise ArgumentError(message, parameter="weights", value=args.weights)
    loaded = load_weights(args.weights)
    check_output_paths([args.out / DEPLOY_WEIGHTS], overwrite=True, inputs=[loaded.path])
    return generate_deploy_files(loaded)


def _generate_training_files(args: Namespace) -> dict[str, bytes]:
    from hdcn.caffe_backend.stock_files import DEFAULT_PART_SIZES, generate_source_lists, generate_stock_files
    from hdcn.data.download import VALIDATION_SET, resolve_dataset_directory
    from hdcn.data.shard_reader import Shards
    from hdcn.recipes.loader import load_recipe

    recipe = load_recipe(args.recipe, args.set).require_stages()
    part_sizes = list(DEFAULT_PART_SIZES)
    source_lists = {}
    if args.data:
        shards = Shards(args.data)
        _check_shards(shards, recipe)
        part_sizes = shards.sizes
        source_lists = generate_source_lists(shards, args.out)
    validation = None
    if args.validation or args.data:
        validation = resolve_dataset_directory(args.validation or VALIDATION_SET, args.progress)
    return generate_stock_files(recipe, part_sizes, validation, python=not args.stock_loss) | source_lists


def _check_shards(shards: "Shards", recipe: "StagedRecipe") -> None:
    """The nets read the shards as they are, so a field that the user changed must have its value in the shards."""
    from hdcn.recipes.loader import PAPER

    defaults = PAPER.get_data_fields()
    for name, value in recipe.get_data_fields().items():
        if value not in (defaults[name], shards.recipe_fields[name]):
            message = f"the shards in {shards.directory} have {name}={shards.recipe_fields[name]}, not {value}"
            raise DatasetError(message, "data", parameter=name, value=value)
    shards.check_files()
