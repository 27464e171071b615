"""Run the whole pipeline in a few minutes, on the sample images of the package."""

import argparse
from pathlib import Path

from hdcn.cli.scoring import add_overwrite_option
from hdcn.utils.paths import get_work_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `hdcn demo`."""
    parser.add_argument(
        "--engine", choices=("caffe", "torch"), default="caffe", help="library that trains the model (default: caffe)"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="directory for the shards, run and results (default: work/demo)"
    )
    add_overwrite_option(parser)


def run_command(args: argparse.Namespace) -> None:
    """Run the demo and print its scores."""
    from hdcn.experiments.demo import run_demo

    directory = args.out or get_work_directory() / "demo"
    print(run_demo(directory, args.engine, overwrite=args.overwrite, progress=args.progress, stop=args.stop))
    print(f"\nIts run is {directory / 'run'}: `make report` takes that as RUN.")
