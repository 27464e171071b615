"""The requested output size, and its limits."""

import math
from dataclasses import dataclass
from numbers import Real

from hdcn.errors import ArgumentError
from hdcn.inference.cascade import Size, list_pass_sizes

# Both apply to the cascade's last pass. The first allows a 200-megapixel photo at x2, or a 60-megapixel one at x4.
MAX_PIXEL_COUNT = 2**30
MAX_SIDE_LENGTH = 2**17


@dataclass(frozen=True)
class TargetSize:
    """A scale above 1, or an output width or height in pixels; x2 if none is given. Raises ArgumentError otherwise."""

    scale: float | None = None
    width: int | None = None
    height: int | None = None

    def __post_init__(self) -> None:
        arguments = self._get_arguments()
        if len(arguments) > 1:
            name, value = arguments[-1]
            raise ArgumentError("pass only one of scale, width and height", parameter=name, value=value)
        for name, value in arguments:
            if isinstance(value, bool) or not isinstance(value, Real):
                raise ArgumentError(f"{name} must be a number, not {value!r}", parameter=name, value=value)
        if self.scale is not None and not 1 < self.scale < math.inf:
            raise ArgumentError(f"scale must be above 1, not {self.scale}", parameter="scale", value=self.scale)
        for name, length in ("width", self.width), ("height", self.height):
            if length is not None and not (0 < length < math.inf and length == int(length)):
                raise ArgumentError(f"{name} must be a positive integer, not {length}", parameter=name, value=length)

    @property
    def tag(self) -> str:
        """The suffix of output file names: x2, w800 or h600."""
        if self.width:
            return f"w{self.width}"
        if self.height:
            return f"h{self.height}"
        return f"x{self._get_scale():g}"

    def compute_output_size(self, input_size: Size) -> Size:
        """Return (height, width), rounded to the nearest pixel.

        Raises:
            ArgumentError: The result is not larger than `input_size`, or exceeds the size limits.
        """
        [(parameter, value)] = self._get_arguments() or [("scale", 2)]
        scale = self._get_scale()
        for length, input_length in (self.height, input_size[0]), (self.width, input_size[1]):
            if length is not None:
                if int(length) <= input_length:
                    message = f"{parameter}={length} is not above the input's {parameter} of {input_length}"
                    raise ArgumentError(message, parameter=parameter, value=value)
                scale = min(int(length), 2 * MAX_SIDE_LENGTH) / input_length
        height, width = (math.floor(min(length * scale, 2 * MAX_SIDE_LENGTH) + 0.5) for length in input_size)

        description = f"{input_size[1]}x{input_size[0]} at {self.tag}"
        if (height, width) == input_size:
            raise ArgumentError(f"{description} rounds to the input size", parameter=parameter, value=value)
        last_pass_size = list_pass_sizes(input_size, (height, width))[-1]
        if math.prod(last_pass_size) > MAX_PIXEL_COUNT or max(last_pass_size) > MAX_SIDE_LENGTH:
            message = (
                f"{description} exceeds the limit of {MAX_PIXEL_COUNT / 1e6:,.0f} megapixels and "
                f"{MAX_SIDE_LENGTH:,} pixels per side, which applies at the next power of two"
            )
            raise ArgumentError(message, parameter=parameter, value=value)
        return height, width

    def _get_arguments(self) -> list[tuple[str, object]]:
        return [(name, value) for name, value in vars(self).items() if value is not None]

    def _get_scale(self) -> float:
        """Return the scale as a Python float, since NumPy's narrow types would overflow."""
        return float(min(self.scale, 1e308) if isinstance(self.scale, int) else self.scale or 2)
