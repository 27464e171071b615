"""Thread pools whose work can be cancelled. This is the library's only cancellation mechanism."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

_cancellation_checks: ContextVar[tuple[Callable[[], object], ...]] = ContextVar("cancellation_checks", default=())


def raise_if_cancelled() -> None:
    """Raise if an enclosing `map_in_threads` block has ended or its heartbeat raises. Call it within long work."""
    for check in _cancellation_checks.get():
        check()


@contextmanager
def map_in_threads[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    thread_count: int,
    heartbeat: Callable[[], object] | None = None,
) -> Iterator[Iterator[R]]:
    """Yield an iterator over `function(item)` for all `items`, in order.

    Leaving the block drops the pending items, and makes `raise_if_cancelled` raise CancelledError in the running ones,
    including those of nested blocks. `raise_if_cancelled` also calls `heartbeat`, which lets a caller's progress
    callback raise. With one thread or one item the work runs in the calling thread, where Ctrl-C reaches it at once.
    """
    has_ended = threading.Event()

    def check_block() -> None:
        if has_ended.is_set():
            raise CancelledError
        if heartbeat:
            caller_context.copy().run(heartbeat)  # outside this block, so it may call `raise_if_cancelled` itself

    caller_context = copy_context()
    checks = (*_cancellation_checks.get(), check_block)

    def process_item(item: T) -> R:
        token = _cancellation_checks.set(checks)
        try:
            raise_if_cancelled()
            return function(item)
        finally:
            _cancellation_checks.reset(token)

    if thread_count == 1 or len(items) <= 1:
        yield map(process_item, items)
        return
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield pool.map(process_item, items)
    finally:
        has_ended.set()
        pool.shutdown(cancel_futures=True)
