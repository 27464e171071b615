"""A clean stop of training on Ctrl-C, SIGTERM or SIGHUP."""

import signal
from typing import Any, Self

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class StopOnSignal:
    """A `stop` callback. Until its first call a signal ends the command at once; afterward it is only recorded."""

    def __init__(self) -> None:
        self.status = 0  # the exit status that reports the signal
        self._previous_handlers: dict[int, Any] = {}

    def __call__(self) -> bool:
        """Return whether a signal has arrived. The first call installs the handlers."""
        for signal_number in () if self._previous_handlers else _SIGNALS:
            if (
                signal_number.name != "SIGHUP" or signal.getsignal(signal_number) != signal.SIG_IGN
            ):  # as it is under nohup
                self._previous_handlers[signal_number] = signal.signal(signal_number, self._record_signal)
        return bool(self.status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def _record_signal(self, signal_number: int, frame: object) -> None:
        self.status = self.status or 128 + signal_number
