"""Check this machine: try upscaling and both training engines, and suggest what to run next."""

import argparse
from argparse import Namespace

from hdcn.errors import ArgumentError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    parser.add_argument("--require", choices=("caffe", "torch"), help="fail unless this engine trains correctly")
    parser.add_argument(
        "--precision", choices=("fp32", "auto"), help="with --require: the precision to check (default: fp32)"
    )
    parser.add_argument("--gpu", action="store_true", help="with --require: fail unless it trains on a GPU")


def run_command(args: Namespace) -> None:
    """Print the result of each check, or of the one that `--require` names."""
    from hdcn.diagnostics import check_engine, run_checks

    if args.require:
        print(check_engine(args.require, args.precision or "fp32", gpu=args.gpu))
        return
    if args.gpu or args.precision:
        raise ArgumentError("--gpu and --precision need --require, to name the engine", parameter="require")
    for result in run_checks():
        print(f"{result.component}: {'' if result.is_available else 'unavailable: '}{result.description}")
    print("next: `hdcn upscale IMAGE`; `make demo` to try the pipeline; `make all` to rerun the paper")
