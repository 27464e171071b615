"""Print every field of a recipe with its value and meaning, as TOML that --recipe reads."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `hdcn recipe`."""
    parser.add_argument(
        "name",
        nargs="?",
        default="paper",
        metavar="NAME",
        help="paper, demo, ablation, fast, fast-gpu, photo, photo-gpu, tune or a TOML file (default: paper)",
    )
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE", help="override a recipe field")


def run_command(args: argparse.Namespace) -> None:
    """Print the recipe on standard output."""
    from hdcn.recipes.loader import load_recipe
    from hdcn.recipes.reference import format_recipe

    print(format_recipe(load_recipe(args.name, args.set)), end="")
