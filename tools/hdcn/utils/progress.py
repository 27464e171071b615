"""Progress reporting. The library never prints: messages go to the logger `hdcn`."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

logger = logging.getLogger("hdcn")

_HEARTBEAT_SECONDS = 0.5  # between reports without progress, which only give the callback a chance to raise


class ProgressStatus(NamedTuple):
    """The argument of a progress callback."""

    task: str  # for example "training"
    done: int
    total: int
    unit: str
    detail: str = ""


ProgressCallback = Callable[[ProgressStatus], object]  # may raise, to cancel the work
StopCallback = Callable[[], bool]  # polled between steps; True ends training with a checkpoint


class ProgressTracker:
    """Counts the finished work of one task, from any thread, and passes it on to `progress`."""

    def __init__(self, progress: ProgressCallback | None, task: str, total: int, unit: str, done: int = 0) -> None:
        self.done = done
        self.total = total
        self._progress = progress
        self._task = task
        self._unit = unit
        self._lock = threading.Lock()
        self._last_report_time = -math.inf
        self.add(0)

    def add(self, count: int = 1, detail: str = "") -> None:
        """Report `count` more units as done. With 0 it is a heartbeat."""
        with self._lock:
            self.done += count
            if self._progress and (count or time.monotonic() - self._last_report_time > _HEARTBEAT_SECONDS):
                self._last_report_time = time.monotonic()
                self._progress(ProgressStatus(self._task, self.done, self.total, self._unit, detail))
