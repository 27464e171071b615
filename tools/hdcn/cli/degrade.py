"""Write the LR inputs of a protocol as PNG files, named as the HR images."""

import argparse
from pathlib import Path

from hdcn.cli.options import parse_positive_int
from hdcn.cli.scoring import add_overwrite_option, add_protocol_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `hdcn degrade`."""
    add = parser.add_argument
    add("dataset", metavar="DATASET", help="the HR images: a directory, or a public dataset such as Set5")
    add("--scale", type=parse_positive_int, required=True, metavar="S", help="the downscaling factor, from 2 to 16")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the directory for the LR images")
    add_protocol_option(parser)
    add_overwrite_option(parser)


def run_command(args: argparse.Namespace) -> None:
    """Write the images, and print their number."""
    from hdcn.data.datasets import resolve_dataset
    from hdcn.evaluation.image_files import write_lr_images
    from hdcn.evaluation.protocols import get_protocol

    paths = write_lr_images(
        resolve_dataset(args.dataset, args.progress),
        args.scale,
        args.output,
        get_protocol(args.protocol),
        overwrite=args.overwrite,
        progress=args.progress,
    )
    print(f"wrote {len(paths)} x{args.scale} LR image{'s' * (len(paths) != 1)} to {args.output}")
