"""Write the paper's claims, tables and figures for one model as an HTML page."""

import argparse
from pathlib import Path

from hdcn.cli.scoring import add_benchmark_options, add_overwrite_option, open_benchmark
from hdcn.utils.paths import get_work_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `hdcn report`."""
    add_benchmark_options(parser)
    add = parser.add_argument_group("the experiment and the page", conflict_handler="resolve").add_argument
    add(
        "--weights",
        nargs="+",
        action="extend",
        default=[],
        metavar="[NAME=]W",
        help="pretrained models, files or runs; the page is about the first (default: --run, else paper)",
    )
    add("--run", type=Path, metavar="DIR", help="the run that the page is about (default: that of the weights)")
    add("--data", type=Path, metavar="DIR", help="the run's shards (default: work/data/RECIPE, if they match the run)")
    add(
        "--ablation",
        type=Path,
        metavar="DIR",
        help="an ablation of the same network and training set (default: work/ablation, else the recorded one)",
    )
    add("--deploy", type=Path, help=argparse.SUPPRESS)  # the report rejects it, and names the commands that take it
    add("--out", type=Path, metavar="FILE", help="the HTML file to write (default: work/report.html)")
    add_overwrite_option(parser)


def run_command(args: argparse.Namespace) -> None:
    """Write the page and print its path."""
    from hdcn.experiments.report import check_report_path, write_report

    output_path = args.out or get_work_directory() / "report.html"
    check_report_path(output_path)
    if _defaults_to_paper_model(args):
        args.weights = ["HDCN=paper"]
    write_report(
        open_benchmark(args, args.run),
        output_path,
        run=args.run,
        data=args.data,
        ablation=args.ablation,
        overwrite=args.overwrite,
        progress=args.progress,
    )
    print(output_path)


def _defaults_to_paper_model(args: argparse.Namespace) -> bool:
    """`--recipe paper`, which make passes, selects the user's own run once that has a checkpoint."""
    from hdcn.recipes.loader import PAPER, get_default_run_directory

    if args.weights or args.run or args.set or args.recipe not in (None, PAPER.name):
        return False
    return not (args.recipe and any(get_default_run_directory(PAPER).glob("snapshots/*.caffemodel")))
