"""The library's messages and progress on standard error."""

import importlib
import logging
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any, TextIO

from hdcn.errors import HdcnError
from hdcn.utils.dependencies import is_importable
from hdcn.utils.progress import ProgressCallback, ProgressStatus, logger


def print_message(message: str, file: TextIO | None = None) -> None:
    """Print a line, by default on standard error, without tearing a progress bar."""
    tqdm = _import_tqdm()
    with tqdm.external_write_mode(file) if tqdm else nullcontext():
        print(message, file=file or sys.stderr, flush=True)


def format_error(error: Exception, args: Namespace) -> str:
    """Return one line, with those of this command's options that could fix the error."""
    settings = error.see if isinstance(error, HdcnError) else ()
    options = [f"--{name.replace('_', '-')}" for name in settings if name in args]
    return (" ".join(str(error).splitlines()) or "out of memory") + (f" (see {', '.join(options)})" if options else "")


@contextmanager
def open_console() -> Iterator[ProgressCallback]:
    """Print the library's messages, and yield a callback that draws its progress."""
    handler = _MessageHandler()
    level = logger.level
    display = _ProgressBars() if _import_tqdm() else _ProgressLines()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield display.show
    finally:
        display.close()
        logger.removeHandler(handler)
        logger.setLevel(level)


def _import_tqdm() -> Any:
    """Return None where no bar can be drawn: without a terminal, or without the library."""
    return importlib.import_module("tqdm").tqdm if sys.stderr.isatty() and is_importable("tqdm") else None


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


class _ProgressBars:
    """One bar at a time, with the time left."""

    def __init__(self) -> None:
        self._bar: Any = None

    def show(self, status: ProgressStatus) -> None:
        if self._bar is None or self._bar.desc != status.task or status.done < self._bar.n:
            self.close()
            self._bar = _import_tqdm()(
                desc=status.task,
                total=status.total,
                initial=status.done,
                unit=status.unit,
                unit_scale=status.unit == "px",
                leave=False,
                mininterval=0.2,
                maxinterval=60,
                miniters=1,
                smoothing=0.05,
            )
        self._bar.total = status.total
        self._bar.set_postfix_str(status.detail, refresh=False)
        self._bar.update(status.done - self._bar.n)
        if status.done >= status.total:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


class _ProgressLines:
    """A line every 30 seconds, for a log file."""

    def __init__(self) -> None:
        self._first_status = ProgressStatus("", 0, 0, "")
        self._start_time = 0.0
        self._last_print_time = 0.0

    def show(self, status: ProgressStatus) -> None:
        now = time.monotonic()
        if status.task != self._first_status.task or status.done <= self._first_status.done:
            self._first_status = status
            self._start_time = now
            self._last_print_time = now
        elif now - self._last_print_time >= 30:
            remaining = (
                (now - self._start_time) * (status.total - status.done) / (status.done - self._first_status.done)
            )
            count = f"{status.done:,}/{status.total:,} {status.unit}"
            print_message(
                f"{status.task}: {count}, {timedelta(seconds=round(remaining))} left {status.detail}".rstrip()
            )
            self._last_print_time = now

    def close(self) -> None:
        pass
