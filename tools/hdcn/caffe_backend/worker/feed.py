"""A Python data layer that takes each batch from the worker, so that one call of `solver.step` can run many steps."""

import json
from typing import Any, Callable, Sequence

import caffe


class Feed(caffe.Layer):  # type: ignore[misc]
    """`param_str` is the shape of every top."""

    load_next_batch: Callable[[], None]  # writes into the tops; the worker sets it

    def setup(self, bottom: Sequence[Any], top: Sequence[Any]) -> None:
        """Give the tops their shape."""
        for index in range(len(top)):  # some builds cannot iterate over `top`
            top[index].reshape(*json.loads(self.param_str))

    def reshape(self, bottom: Sequence[Any], top: Sequence[Any]) -> None:
        """Do nothing: the shape is constant."""

    def forward(self, bottom: Sequence[Any], top: Sequence[Any]) -> None:
        """Load the next batch into the tops."""
        Feed.load_next_batch()

    def backward(self, top: Sequence[Any], propagate_down: Sequence[bool], bottom: Sequence[Any]) -> None:
        """Do nothing: a data layer has no gradient."""
