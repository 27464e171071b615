"""The losses, each defined once for both engines. `charbonnier` is the paper's Eq. 1.

A loss is a chain of operations on the error (output minus ground truth), summed over all pixels and divided by the
batch size. Caffe gets one stock layer for each operation, and PyTorch calls its `apply`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol


class Operation(Protocol):
    """One step of a loss."""

    def apply(self, values: Any) -> Any:
        """Return the result for a torch tensor of shape (batch, channels, height, width), with the same shape."""

    def get_caffe_layer(self) -> tuple[str, dict[str, Any]]:
        """Return the type and the parameter messages of the equivalent Caffe layer."""


@dataclass(frozen=True)
class Power:
    """(shift + scale * x) ** power."""

    power: float = 1
    scale: float = 1
    shift: float = 0

    def apply(self, values: Any) -> Any:
        """See `Operation.apply`."""
        if self.scale != 1:
            values = values * self.scale
        if self.shift:
            values = values + self.shift
        return values.sqrt() if self.power == 0.5 else values**self.power

    def get_caffe_layer(self) -> tuple[str, dict[str, Any]]:
        """See `Operation.get_caffe_layer`."""
        changed = {name: value for name, value in vars(self).items() if value != getattr(Power, name)}
        return "Power", {"power_param": changed}


class AbsoluteValue:
    """|x|, with a gradient of 0 at 0."""

    def apply(self, values: Any) -> Any:
        """See `Operation.apply`."""
        return values.abs()

    def get_caffe_layer(self) -> tuple[str, dict[str, Any]]:
        """See `Operation.get_caffe_layer`."""
        return "AbsVal", {}


class PatchMean:
    """Replaces every value by the mean of its patch. For the torch engine only."""

    def apply(self, values: Any) -> Any:
        """See `Operation.apply`."""
        return values.mean((1, 2, 3), keepdim=True).expand_as(values)

    def get_caffe_layer(self) -> tuple[str, dict[str, Any]]:
        """Raise NotImplementedError: no recipe that runs on Caffe offers a loss with this operation."""
        raise NotImplementedError("PatchMean has no Caffe layer")


# The recipe field `loss` selects the entry, and the field `xi` is its argument.
LOSSES: dict[str, Callable[[float], list[Operation]]] = {
    "charbonnier": lambda xi: [Power(2), Power(0.5, shift=xi**2)],
    "l2": lambda xi: [Power(2), Power(scale=0.5)],
    "l1": lambda xi: [AbsoluteValue()],
    "patch_rms": lambda xi: [Power(2), PatchMean(), Power(0.5, shift=xi**2)],
}


def compute_loss(name: str, xi: float, errors: Any, batch_size: int) -> Any:
    """Return the part of a batch's loss that is due to `errors`, a torch tensor (patches, channels, height, width)."""
    penalties = errors
    for operation in LOSSES[name](xi):
        penalties = operation.apply(penalties)
    return penalties.sum() / batch_size
