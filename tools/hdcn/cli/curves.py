"""Plot the training curves of one or more runs."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `hdcn curves`."""
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="run directories")
    parser.add_argument(
        "-o",
        "--out",
        type=Path,
        default=Path("curves.svg"),
        metavar="FILE",
        help="output file: .svg, .png or .pdf (default: curves.svg)",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a file that is not an unedited output of hdcn"
    )


def run_command(args: argparse.Namespace) -> None:
    """Write the plot and print its path."""
    from hdcn.training.plots import plot_runs

    plot_runs(args.runs, args.out, overwrite=args.overwrite)
    print(args.out)
