"""The options that `bench`, `score`, `degrade` and `report` share, and the benchmark that they describe."""

import argparse
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hdcn.cli.options import add_engine_options, parse_names, parse_positive_float, parse_scales
from hdcn.errors import ArgumentError, CheckpointError
from hdcn.utils.paths import StrPath
from hdcn.utils.progress import logger

if TYPE_CHECKING:
    from hdcn.evaluation.benchmark import Benchmark

_LIST: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_OUTPUT_HELP = {
    "json": "write the rows as JSON",
    "csv": "write the rows as CSV",
    "markdown": "write the tables as Markdown, with the best two scores marked",
    "latex": "write one booktabs table over all scales",
    "per_picture": "write the score of each image as CSV",
}


def add_benchmark_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `open_benchmark` reads."""
    add_method_options(parser)
    add = parser.add_argument
    add("--recipe", metavar="R", help="score this recipe's run in work/runs, if it has a checkpoint")
    add("--set", action="append", default=[], metavar="FIELD=VALUE", help="a field that the run was trained with")
    add_protocol_option(parser)
    add(
        "--sets",
        type=parse_names,
        metavar="NAME_OR_DIR",
        help="datasets to score (default: Set5,Set14,B100,Urban100; everyday: Kodak,Screens)",
        **_LIST,
    )
    add(
        "--scales",
        type=parse_scales,
        metavar="N",
        help="scales to score (default: 2,3,4,8; everyday: 2; stored pairs: their own)",
        **_LIST,
    )
    add("--lr-directory", type=Path, metavar="DIR", help="the stored LR images of the one dataset in --sets")
    add(
        "--published",
        type=parse_names,
        metavar="NAME",
        help="published methods to list, or none (default: all that are comparable)",
        **_LIST,
    )


def add_method_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that select the methods to compare, and how they are run and scored."""
    add = parser.add_argument
    add("--weights", metavar="[NAME=]W", help="pretrained models, files, runs, or none (default: hdcn)", **_LIST)
    add("--results", metavar="NAME=DIR", help="other methods' SR images, as a directory or 'DIR/*_A.png'", **_LIST)
    add(
        "--passes",
        choices=("cascade", "single", "both"),
        default="cascade",
        help="how a model reaches scales beyond x2 (default: cascade)",
    )
    add(
        "--ensemble", action="store_true", help="add a method NAME+ for each model, averaged over 8 rotations and flips"
    )
    add("--deploy", type=Path, metavar="PROTOTXT", help="run the weights in Caffe with this Y-channel network")
    add_engine_options(parser, "fp32")
    add_metric_options(parser)


def add_protocol_option(parser: argparse.ArgumentParser) -> None:
    """Add --protocol."""
    parser.add_argument(
        "--protocol",
        choices=("paper", "everyday"),
        default="paper",
        help="how LR images are made: MATLAB's bicubic, or seven common filters and JPEG settings (default: paper)",
    )


def add_metric_options(parser: argparse.ArgumentParser) -> None:
    """Add --channels, which is None unless given, and --peak."""
    parser.add_argument(
        "--channels",
        choices=("rounded", "luminance", "rgb"),
        help="score rounded Y as MATLAB does, unrounded Y as BasicSR does, or RGB (default: rounded; everyday: rgb)",
    )
    parser.add_argument(
        "--peak",
        type=parse_positive_float,
        metavar="V",
        help="peak signal value, such as 4095 for 12-bit data (default: 255, or 65535 for 16 bits)",
    )


def add_output_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `get_outputs` reads, and --overwrite."""
    for name, description in _OUTPUT_HELP.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=Path, metavar="F", help=description)
    add_overwrite_option(parser)


def add_overwrite_option(parser: argparse.ArgumentParser) -> None:
    """Add --overwrite."""
    parser.add_argument("--overwrite", action="store_true", help="replace files that are not unedited outputs of hdcn")


def get_outputs(args: Namespace) -> dict[str, Path]:
    """Return the requested output path for each format."""
    return {name: getattr(args, name) for name in _OUTPUT_HELP if getattr(args, name)}


def open_benchmark(args: Namespace, run: Path | None = None) -> "Benchmark":
    """Return the benchmark that the options describe. `run` is scored unless --weights is given."""
    from hdcn.evaluation.benchmark import Benchmark, check_unique_names, get_results_name

    results = [(name or get_results_name(Path(path)), path) for name, path in map(split_named_path, args.results)]
    check_unique_names([name for name, _ in results])
    published = _flatten_lists(args.published)
    return Benchmark(
        resolve_named_weights(args, run),
        sets=_flatten_lists(args.sets),
        scales=_flatten_lists(args.scales),
        protocol=args.protocol,
        channels=args.channels,
        lr_directory=args.lr_directory,
        results=dict(results),
        published="none" if published == ["none"] else published,
        passes=args.passes,
        ensemble=args.ensemble,
        deploy=args.deploy,
        engine=args.engine,
        precision=args.precision,
        peak=args.peak,
        progress=args.progress,
    )


def resolve_named_weights(args: Namespace, run: Path | None) -> dict[str, StrPath]:
    """Return the weights that --weights, --recipe and --set, or else `run`, select, by row name."""
    from hdcn.evaluation.benchmark import check_unique_names, name_models

    if "none" in args.weights:
        if len(args.weights) > 1 or args.recipe or args.set:
            message = "--weights none conflicts with other weights, --recipe and --set"
            raise ArgumentError(message, parameter="weights", value="none")
        return {}
    given: list[tuple[str, StrPath]] = list(map(split_named_path, args.weights))
    if run and not given:
        given = [("", run)]
    paths = _resolve_recipe_weights([path for _, path in given], args.recipe, args.set)
    default_names = {path: name for name, path in name_models(paths).items()}
    named = [(name or default_names[path], path) for name, path in given or [("", paths[0])]]
    check_unique_names([name for name, _ in named])
    return dict(named)


def _resolve_recipe_weights(given: Sequence[StrPath], recipe: str | None, settings: Sequence[str]) -> list[StrPath]:
    """Return the `given` weights, or else the recipe's run, or else the pretrained model of its architecture.

    With `settings`, the first weights must be a run. Raises CheckpointError if a run was trained with other values than
    those of `settings` or of the recipe's TOML file.
    """
    from hdcn.models.loading import PRETRAINED

    if not (settings or recipe):
        return list(given) or [PRETRAINED["hdcn"]]
    from hdcn.recipes.loader import BUILT_IN, get_default_run_directory, load_recipe
    from hdcn.recipes.schema import describe_differences
    from hdcn.training.run_directory import RunDirectory

    requested = load_recipe(recipe or "paper", settings)
    directory = Path(given[0]) if given else get_default_run_directory(requested)
    if not any(directory.glob("snapshots/*.caffemodel")):
        if settings:
            message = f"{directory} is not a run with a checkpoint, so nothing there has {' '.join(settings)}"
            raise CheckpointError(message, "set", parameter="set", value=directory)
        if given:
            return list(given)
        name = "hdcn" if requested.architecture.channels == 1 else "photo"
        logger.warning(f"there is no checkpoint in {directory}, so the pretrained model {name} is scored")
        return [PRETRAINED[name]]

    fields = [setting.partition("=")[0].strip() for setting in settings]
    expected = requested.as_dict()
    actual = RunDirectory(directory).recipe.as_dict()
    if recipe and recipe not in BUILT_IN:
        defaults = BUILT_IN[expected["base"]].as_dict()
        fields += [field for field, value in defaults.items() if value != expected[field] and field != "name"]
    differences = describe_differences(
        *({field: values.get(field) for field in fields} for values in (actual, expected))
    )
    if differences:
        message = f"the run in {directory} was trained with other settings ({differences})"
        raise CheckpointError(message, "set", "weights", parameter="set", value=directory)
    return list(given) or [directory]


def split_named_path(argument: str) -> tuple[str, str]:
    """Split NAME=PATH. The name is empty if there is none; a path that exists is never split."""
    name, _, path = argument.partition("=")
    return (name, path) if path and not Path(argument).exists() else ("", argument)


def _flatten_lists[T](lists: Sequence[Sequence[T]]) -> list[T] | None:
    """Join the lists of an option's arguments. None means that the option was not given."""
    return list(dict.fromkeys(item for items in lists for item in items)) if lists else None
