"""Delete the shards that hdcn built, and nothing else."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `hdcn clean`."""
    parser.add_argument(
        "directories", nargs="*", type=Path, metavar="DIR", help="shard directories (default: all in work/data)"
    )
    parser.add_argument("--force", action="store_true", help="also delete shards that an unfinished run needs")


def run_command(args: argparse.Namespace) -> None:
    """Delete the shards."""
    from hdcn.training.shard_use import delete_shards

    delete_shards(args.directories, force=args.force)
