"""The `hdcn` command.

Each subcommand is a module with `add_arguments(parser)` and `run_command(args)`, which imports the library lazily.
`args.progress` is the callback that draws progress, and `args.stop` the one that reports a signal.
"""

import argparse
import atexit
import gc
import importlib
import io
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from hdcn import __version__
from hdcn.cli.console import format_error, open_console, print_message
from hdcn.cli.options import parse_path
from hdcn.cli.signals import StopOnSignal
from hdcn.errors import HdcnError

COMMANDS = (
    "upscale",
    "recipe",
    "data",
    "train",
    "average",
    "curves",
    "clean",
    "bench",
    "score",
    "degrade",
    "figure",
    "report",
    "ablation",
    "demo",
    "export",
    "prototxt",
    "caffe",
    "doctor",
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("type", Path, parse_path)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def build_parser(names: Sequence[str] = COMMANDS) -> argparse.ArgumentParser:
    """Return the parser of the subcommands in `names`."""
    parser = _Parser(
        prog="hdcn", description="HDCN super-resolution: reproduce the paper, evaluate methods, or upscale images."
    )
    parser.add_argument("--version", action="version", version=f"hdcn {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in names:
        module = _import_command(name)
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser


def dispatch_command(args: argparse.Namespace) -> None:
    """Run the subcommand that `args` names, with progress and signal handling. Errors propagate."""
    args.stop = StopOnSignal()
    with open_console() as progress, args.stop:
        args.progress = progress
        _import_command(args.command).run_command(args)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status. A user error is printed as one line."""
    signal.signal(signal.SIGTERM, _exit_on_signal)
    gc.set_threshold(50_000)  # imports create many objects and little garbage
    atexit.register(gc.freeze)  # or Python would search all of PyTorch for garbage before it exits
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the console cannot show is no failure
    argv = sys.argv[1:] if argv is None else argv
    has_command = bool(argv) and argv[0] in COMMANDS
    args = build_parser(argv[:1] if has_command else COMMANDS).parse_args(argv)  # the others would slow the start
    try:
        dispatch_command(args)
    except KeyboardInterrupt:
        print_message("hdcn: interrupted")
        return 128 + signal.SIGINT
    except (HdcnError, OSError, MemoryError) as error:
        print_message(f"hdcn: {format_error(error, args)}")
        return args.stop.status or 1
    return args.stop.status


def _import_command(name: str) -> ModuleType:
    return importlib.import_module(f"hdcn.cli.{name}")


def _exit_on_signal(signal_number: int, frame: object) -> None:
    sys.exit(128 + signal_number)  # unwinds, so that partial files are removed
