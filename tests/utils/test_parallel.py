import threading
import time
from concurrent.futures import CancelledError

import pytest

from hdcn.utils.parallel import map_in_threads, raise_if_cancelled


@pytest.mark.parametrize("thread_count", [1, 3])
def test_results_keep_the_order_of_the_items(thread_count):
    with map_in_threads(lambda value: -value, range(20), thread_count) as results:
        assert list(results) == [-value for value in range(20)]


def test_leaving_the_block_cancels_nested_work():
    has_started = threading.Event()
    cancelled_items = []

    def wait_for_cancellation(item):
        has_started.set()
        try:
            for _ in range(3000):
                raise_if_cancelled()
                time.sleep(0.01)
        except CancelledError:
            cancelled_items.append(item)

    def run_nested_block(item):
        with map_in_threads(wait_for_cancellation, [item, item], 2) as results:
            list(results)

    with map_in_threads(run_nested_block, range(100), 2):
        has_started.wait()
    assert 1 <= len(cancelled_items) <= 4


@pytest.mark.parametrize("thread_count", [1, 2])
def test_exception_of_the_heartbeat_reaches_the_caller(thread_count):
    def raise_timeout():
        raise TimeoutError

    with pytest.raises(TimeoutError), map_in_threads(str, range(4), thread_count, raise_timeout) as results:
        list(results)


def test_heartbeat_may_itself_check_for_cancellation():
    with map_in_threads(str, range(3), 2, raise_if_cancelled) as results:
        assert list(results) == ["0", "1", "2"]
