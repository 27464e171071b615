"""Draw an image with a box, and each method's crop with its PSNR and SSIM, as PNG or PDF."""

import argparse
from pathlib import Path

from hdcn.cli.options import parse_scales
from hdcn.cli.scoring import (
    add_method_options,
    add_overwrite_option,
    resolve_named_weights,
    split_named_path,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `hdcn figure`."""
    add = parser.add_argument
    add("--image", type=Path, required=True, metavar="PATH", help="the ground-truth HR image")
    add("--scale", type=_parse_scale, required=True, metavar="S", help="the scale factor, from 2 to 16")
    add(
        "--box",
        type=_parse_box,
        metavar="X,Y,W,H",
        help="the crop, in HR pixels from the top left (default: the 80x80 region where bicubic loses the most)",
    )
    add_method_options(parser)
    add("-o", "--out", type=Path, required=True, metavar="FILE", help="output file: .png or .pdf")
    add_overwrite_option(parser)


def run_command(args: argparse.Namespace) -> None:
    """Write the figure, and print the box, the scores and the path."""
    from hdcn.evaluation.benchmark import check_unique_names, get_results_name
    from hdcn.experiments.figures import Box, write_figure

    locations = [(name, Path(path)) for name, path in map(split_named_path, args.results)]
    results = [(name or get_results_name(path), path) for name, path in locations]
    check_unique_names([name for name, _ in results])
    weights_args = argparse.Namespace(weights=args.weights or ["HDCN=hdcn"], recipe=None, set=[])
    comparison = write_figure(
        args.image,
        args.scale,
        args.out,
        weights=resolve_named_weights(weights_args, None),
        results=dict(results),
        box=Box(*args.box) if args.box else None,
        passes=args.passes,
        ensemble=args.ensemble,
        deploy=args.deploy,
        engine=args.engine,
        precision=args.precision,
        channels=args.channels,
        peak=args.peak,
        overwrite=args.overwrite,
    )
    print(f"{comparison.title}, --box {','.join(map(str, comparison.box))}")
    for name, _, score in comparison.panels:
        if score:
            print(f"{name}: {score.psnr:.2f} / {score.ssim:.4f}")
    print(args.out)


def _parse_scale(text: str) -> int:
    scales = parse_scales(text)
    if len(scales) > 1:
        raise argparse.ArgumentTypeError(f"must be one integer, not {text}")
    return scales[0]


def _parse_box(text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if len(parts) != 4 or not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"must be four non-negative integers X,Y,W,H, not {text}")
    return list(map(int, parts))
