"""The two evaluation protocols: how an LR image is made, and which interpolation is the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

from hdcn.data.datasets import ImageSource, StoredImages
from hdcn.data.degradations import EVERYDAY_DEGRADATIONS, EverydayDegradation
from hdcn.data.download import EVERYDAY_SETS, TEST_SETS
from hdcn.errors import DatasetError
from hdcn.evaluation.methods import Bicubic, EvaluationSample, Method, PillowFilter
from hdcn.evaluation.metrics import SSIM_WINDOW
from hdcn.utils.arguments import check_choice


@dataclass(frozen=True)
class Protocol:
    """`sets`, `scales` and `channels` are defaults. Without `degradations`, LR images come from MATLAB's bicubic."""

    name: str
    sets: Sequence[str]
    scales: Sequence[int]
    channels: str
    interpolations: Sequence[Method]
    degradations: Sequence[EverydayDegradation] = ()

    @property
    def baseline(self) -> Method:
        """The interpolation that a method should beat."""
        return self.interpolations[-1]

    def list_cases(self, source: ImageSource) -> list[str]:
        """Return the name of each of the source's samples. A single sample has an empty name."""
        return [str(case) for case in self.degradations] if self.degradations and not source.lr_path else [""]

    def make_samples(
        self, source: ImageSource, channels: str | None = None, images: StoredImages | None = None
    ) -> list[EvaluationSample]:
        """Return a sample for each case. `images` is `source.read()`, if the caller has it.

        The paper's protocol upscales an unquantized Y channel. For other `channels` it upscales the quantized image
        in color, as BasicSR does.
        """
        channels = channels or self.channels
        if self.degradations:
            pairs = source.make_rgb_pairs(self.degradations, images)
        elif channels == "rounded" or (source.is_mat and channels == "luminance"):
            pairs = [source.make_y_pair(images)]
        else:
            pairs = [source.make_quantized_pair(images)]
        return [EvaluationSample(pair, source, case) for case, pair in zip(self.list_cases(source), pairs, strict=True)]

    def describe_degradation(self, channels: str) -> str:
        """Return how the LR images are made, as a clause."""
        if self.degradations:
            return "downscaled by one of Pillow's filters, then in three cases compressed as JPEG"
        precision = "in floating point" if channels == "rounded" else "and rounded to the bit depth"
        return f"downscaled by MATLAB's bicubic {precision}"


PAPER = Protocol("paper", TEST_SETS, (2, 3, 4, 8), "rounded", [Bicubic("bicubic")])
EVERYDAY = Protocol(
    "everyday", EVERYDAY_SETS, (2,), "rgb", [PillowFilter("bicubic"), PillowFilter("Lanczos")], EVERYDAY_DEGRADATIONS
)


def get_protocol(name: str) -> Protocol:
    """Return the protocol "paper" or "everyday". Raises ArgumentError for another name."""
    protocols = {protocol.name: protocol for protocol in (PAPER, EVERYDAY)}
    check_choice("protocol", name, list(protocols))
    return protocols[name]


def check_scorable(source: ImageSource, border: int) -> tuple[int, int]:
    """Return the cropped HR shape. Raises DatasetError unless SSIM's window fits inside `border`."""
    height, width = source.read_shape()
    if min(height, width) < 2 * border + SSIM_WINDOW:
        size = f"{width}x{height} when cropped for x{source.scale}"
        message = f"{source.hr_path} is too small to score inside a border of {border}: it is {size}"
        raise DatasetError(message, parameter="size", value=source.hr_path)
    return height, width
