"""Score another method's SR images against their ground truth."""

import argparse
from pathlib import Path

from hdcn.cli.options import parse_positive_int
from hdcn.cli.scoring import add_metric_options, add_output_options, get_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `hdcn score`."""
    add = parser.add_argument
    add("results", type=Path, metavar="RESULTS", help="the SR images, as a directory or a pattern like 'DIR/*_A.png'")
    add("originals", metavar="ORIGINALS", help="the ground truth: a directory, or a public dataset such as Set5")
    add("--scale", type=parse_positive_int, required=True, metavar="S", help="the scale of the results")
    add("--border", type=int, metavar="N", help="pixels to shave from each side (default: the scale)")
    add_metric_options(parser)
    add_output_options(parser)


def run_command(args: argparse.Namespace) -> None:
    """Print the score, and write the requested files."""
    from hdcn.evaluation.benchmark import score
    from hdcn.evaluation.protocols import PAPER

    scores = score(
        args.results,
        args.originals,
        args.scale,
        channels=args.channels or PAPER.channels,
        border=args.border,
        peak=args.peak,
        outputs=get_outputs(args),
        overwrite=args.overwrite,
        progress=args.progress,
    )
    print(scores)
