"""Write the mean of several checkpoints of one training run."""

import argparse
from argparse import Namespace
from pathlib import Path

from hdcn.cli.export import OUTPUT_HELP, OVERWRITE_HELP, write_weights_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the command's arguments."""
    parser.add_argument("weights", nargs="+", metavar="W", help="pretrained models, weights files or run directories")
    parser.add_argument("-o", "--out", type=Path, required=True, metavar="FILE", help=OUTPUT_HELP)
    parser.add_argument("--overwrite", action="store_true", help=OVERWRITE_HELP)


def run_command(args: Namespace) -> None:
    """Average the weights. An output without a suffix is a caffemodel."""
    from hdcn.models.averaging import average_weights
    from hdcn.models.formats import encode_weights
    from hdcn.models.loading import load_weights

    models = [load_weights(source) for source in args.weights]
    weights, provenance = average_weights(models)
    content = encode_weights(weights, provenance, args.out.suffix or ".caffemodel")
    write_weights_file(args.out, content, inputs=[model.path for model in models], overwrite=args.overwrite)
