"""MATLAB's rules for image dtypes: their ranges and rounding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def get_max_value(image: Array) -> float:
    """Return the value of white. Raises TypeError unless the dtype is uint8, uint16, float32 or float64."""
    if image.dtype in (np.uint8, np.uint16):
        return float(np.iinfo(image.dtype).max)
    if image.dtype in (np.float32, np.float64):
        return 1.0
    raise TypeError(f"the image dtype must be uint8, uint16, float32 or float64, not {image.dtype}")


def store_rounded(values: Array, out: Array) -> None:
    """Assign `values` to `out` as MATLAB does: integers saturate, and halves round up. Overwrites `values`."""
    if out.dtype.kind == "u":
        values += 0.5 + 1e-9  # an is_integer half rounds up whatever order this CPU summed it in
        np.clip(values, 0, get_max_value(out), out=values)
    out[...] = values
