"""Upscale images, or directories of images."""

import argparse
import sys
from argparse import Namespace
from pathlib import Path

from hdcn.cli.console import format_error, print_message
from hdcn.cli.options import add_engine_options, add_weights_option, parse_positive_float, parse_positive_int
from hdcn.errors import ArgumentError

_FORMATS = ("png", "jpeg", "jpg", "tiff", "tif", "webp", "avif", "jxl", "bmp")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the command's arguments."""
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="image files or directories")
    parser.add_argument(
        "-o", "--output", metavar="FILE_OR_DIR", help="output file or directory (default: NAME_x2.EXT beside the input)"
    )
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--scale", type=parse_positive_float, metavar="S", help="any scale factor above 1 (default: 2)")
    size.add_argument("--width", type=parse_positive_int, metavar="W", help="output width in pixels")
    size.add_argument("--height", type=parse_positive_int, metavar="H", help="output height in pixels")
    parser.add_argument("--format", type=str.lower, choices=_FORMATS, help="output format (default: the input's)")
    parser.add_argument(
        "--quality",
        type=parse_positive_int,
        metavar="Q",
        help="quality of JPEG, WebP, AVIF and JPEG XL output, from 1 to 100 (default: 95)",
    )
    parser.add_argument("--strip", action="store_true", help="drop all metadata, including GPS, except color and DPI")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--overwrite", action="store_true", help="replace existing outputs")
    existing.add_argument("--skip-existing", action="store_true", help="skip inputs whose outputs exist")
    parser.add_argument(
        "--ensemble", action="store_true", help="average over the 8 flips and rotations, at 8 times the cost"
    )
    parser.add_argument(
        "--edge",
        choices=("default", "wrap"),
        default="default",
        help="wrap pads periodically, so that a seamless texture stays seamless (default: the network's own padding)",
    )
    parser.add_argument(
        "--tile",
        type=parse_positive_int,
        metavar="N",
        help="tile size in output pixels; smaller tiles need less memory (default: chosen for the engine)",
    )
    add_weights_option(parser)
    parser.add_argument(
        "--deploy",
        type=Path,
        metavar="PROTOTXT",
        help="run the caffemodel of --weights in real Caffe with this deploy prototxt, for any Y-channel net",
    )
    add_engine_options(parser, "auto")


def run_command(args: Namespace) -> None:
    """Print the path of each output. The exit status is 1 if any input fails."""
    from hdcn.inference.batch import upscale_files
    from hdcn.inference.batch_plan import BatchRequest, FileResult
    from hdcn.inference.model import Model
    from hdcn.inference.sizes import TargetSize

    def print_result(result: FileResult) -> None:
        for warning in result.warnings:
            print_message(f"{result.source}: {warning}")
        if result.error:
            print_message(f"hdcn: {result.source}: {format_error(result.error, args)}")
        elif result.skipped:
            print_message(f"{result.output} exists: skipped")
        else:
            print_message(str(result.output), sys.stdout)

    request = BatchRequest(
        inputs=_parse_inputs(args),
        output=args.output,
        target=TargetSize(args.scale, args.width, args.height),
        format=args.format,
        quality=args.quality,
        strip=args.strip,
        overwrite=args.overwrite,
        skip_existing=args.skip_existing,
        ensemble=args.ensemble,
        edge=args.edge,
    )
    model = Model(args.weights, engine=args.engine, precision=args.precision, tile=args.tile, deploy=args.deploy)
    results = upscale_files(request, model, args.progress, print_result)
    if any(result.error for result in results):
        raise SystemExit(1)


def _parse_inputs(args: Namespace) -> list[Path]:
    if "-" in args.inputs:
        message = "cannot read an image from standard input or a pipe: save it to a file, and pass its path"
        raise ArgumentError(message, parameter="inputs", value="-")
    inputs = [Path(text) for text in args.inputs]
    if len(inputs) == 2 and not args.output and inputs[0].is_file() and not inputs[1].exists():
        message = f"{inputs[1]}: No such file or directory. If it is the output, put -o before it"
        raise ArgumentError(message, parameter="inputs", value=inputs[1])
    return inputs
