"""The paper's network (Fig. 1), as the one description that every backend translates.

HDCN has 25 convolutions with 3x3 kernels. All but the last have 64 output channels and a ReLU. The input is the
Y channel of the low-resolution (LR) image after bicubic upscaling by 2, and zero padding keeps its size. The last
convolution outputs the residual, and a skip connection adds the input to it:

    LR ─ bicubic x2 ─┬─ conv1 ─ ReLU ─ conv2 ─ ReLU ─ ... ─ conv24 ─ ReLU ─ conv25 ─ + ─ SR
                     └───────────────────────────────────────────────────────────────┘

The photo network is not from the paper. It reads the RGB LR image, which has a quarter of the pixels. Its last
convolution outputs 2x2 subpixels for each color, and a pixel shuffle interleaves them:

    LR ─┬─ conv1 ─ ReLU ─ ... ─ conv16 ─ + ─ pixel shuffle ─ SR
        └─ bicubic x2, as subpixels ─────┘
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hdcn.utils.arrays import Array

SCALE = 2  # of one pass; the cascade reaches every other scale


class Convolution(NamedTuple):
    """One 3x3 convolution with stride 1 and a bias."""

    name: str
    in_channels: int
    out_channels: int
    pad: int  # pixels of zero padding on each side
    relu: bool  # whether a ReLU follows


@dataclass(frozen=True)
class Architecture:
    """A stack of convolutions whose output is added to the bicubic upscale. The defaults are the paper's."""

    hidden: tuple[int, ...]  # the output channel count of each convolution but the last
    channels: int = 1  # of the images, which are in [0, 1]: 1 for Y, 3 for RGB
    upscale_factor: int = 1  # output size over input size: 1 for a bicubic input, SCALE for an LR input

    @property
    def layers(self) -> list[Convolution]:
        """The convolutions, from conv1 to the one that outputs the residual."""
        channel_counts = (self.channels, *self.hidden, self.channels * self.upscale_factor**2)
        depth = len(self.hidden) + 1
        layers = []
        for number, (in_channels, out_channels) in enumerate(pairwise(channel_counts), start=1):
            pad = 0 if self.input_padding and number in (1, depth) else 1
            layers.append(Convolution(f"conv{number}", in_channels, out_channels, pad, relu=number < depth))
        return layers

    @property
    def receptive_radius(self) -> int:
        """The greatest distance, in input pixels, at which a pixel affects the output."""
        return len(self.layers)

    @property
    def blob_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of each layer's weight and bias, in Caffe's order."""
        shapes: list[tuple[int, ...]] = []
        for layer in self.layers:
            shapes += [(layer.out_channels, layer.in_channels, 3, 3), (layer.out_channels,)]
        return shapes

    @property
    def input_padding(self) -> int:
        """Input pixels on each side that have no output: 0 for the paper's network.

        The photo network's bicubic needs 2. Its first and last convolutions consume them instead of zero padding.
        """
        return 0 if self.upscale_factor == 1 else 2

    def make_bicubic_kernel(self) -> Array:
        """Return MATLAB's bicubic x2 as the weight of an unpadded 5x5 convolution to the photo network's subpixels."""
        left_taps = np.array([-3, 29, 111, -9, 0]) / 128
        taps = (left_taps, left_taps[::-1])
        subpixel_kernels = np.array([np.outer(vertical, horizontal) for vertical in taps for horizontal in taps])
        return np.kron(np.eye(self.channels)[..., None, None], subpixel_kernels[:, None]).astype(np.float32)

    def make_shuffle_kernel(self) -> Array:
        """Return the pixel shuffle as the weight of a deconvolution with kernel size and stride `upscale_factor`."""
        factor = self.upscale_factor
        subpixel_count = self.channels * factor**2
        return np.eye(subpixel_count, dtype=np.float32).reshape(subpixel_count, self.channels, factor, factor)


HDCN = Architecture(hidden=(64,) * 24)
PHOTO = Architecture(hidden=(48,) * 15, channels=3, upscale_factor=SCALE)
