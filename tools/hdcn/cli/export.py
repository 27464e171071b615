"""Write a model for ONNX, PyTorch or Caffe."""

import argparse
from argparse import Namespace
from pathlib import Path

from hdcn.cli.options import add_weights_option

OUTPUT_HELP = "output file, whose suffix selects the format: .onnx, .pth, .safetensors or .caffemodel"
OVERWRITE_HELP = "replace the output even if it is not an unedited output of hdcn"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the command's arguments."""
    add_weights_option(parser)
    output_help = f"{OUTPUT_HELP} (default: hdcn.onnx)"
    parser.add_argument("-o", "--out", type=Path, default=Path("hdcn.onnx"), metavar="FILE", help=output_help)
    parser.add_argument("--overwrite", action="store_true", help=OVERWRITE_HELP)


def run_command(args: Namespace) -> None:
    """Convert the weights. An output without a suffix is ONNX."""
    from hdcn.models.formats import encode_weights
    from hdcn.models.loading import load_weights

    model = load_weights(args.weights)
    content = encode_weights(model.weights, model.provenance, args.out.suffix or ".onnx")
    write_weights_file(args.out, content, inputs=[model.path], overwrite=args.overwrite)


def write_weights_file(path: Path, content: bytes, *, inputs: list[Path], overwrite: bool) -> None:
    """Write `content` to `path` by the rule of `utils.outputs`. Raises OutputError."""
    from hdcn.utils.outputs import check_output_paths, write_output
    from hdcn.utils.progress import logger

    check_output_paths([path], overwrite=overwrite, inputs=inputs)
    write_output(path, content)
    logger.info(f"wrote {path}")
