"""Score models and other methods' results, beside bicubic and the published methods."""

import argparse
from pathlib import Path

from hdcn.cli.scoring import add_benchmark_options, add_output_options, get_outputs, open_benchmark


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `hdcn bench`."""
    add_benchmark_options(parser)
    parser.add_argument("--save", type=Path, metavar="DIR", help="write the SR images under this directory")
    add_output_options(parser)


def run_command(args: argparse.Namespace) -> None:
    """Print the table, and write the requested files."""
    benchmark = open_benchmark(args)
    print(benchmark.run(outputs=get_outputs(args), save=args.save, overwrite=args.overwrite, progress=args.progress))
