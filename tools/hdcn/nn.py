"""The networks as a `torch.nn.Module`, for use in other PyTorch code."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from hdcn.errors import ArgumentError
from hdcn.models.architecture import HDCN, Architecture
from hdcn.models.formats.state_dict import to_state_dict
from hdcn.models.loading import load_weights
from hdcn.torch_backend.forward import apply_layers
from hdcn.utils.arguments import check_integer
from hdcn.utils.paths import StrPath


class Net(nn.Module):
    """One x2 pass of a network, with the Conv2d layers conv1, conv2 and so on, as in an exported .pth file.

    Args:
        weights: A pretrained model (default: "hdcn"), a weights file or a run directory.
        depth, width: Either one builds the paper's network untrained, with He initialization from PyTorch's global
            random generator. They are its convolution count (default: 25) and hidden channel count (default: 64).

    Raises:
        ArgumentError: An argument is invalid, or `weights` is combined with `depth` or `width`.
        WeightsError: The weights cannot be loaded.
    """

    bicubic: Tensor

    def __init__(self, weights: StrPath | None = None, *, depth: int | None = None, width: int | None = None) -> None:
        super().__init__()
        if depth is None and width is None:
            loaded = load_weights(weights)
            self._add_layers(loaded.architecture)
            self.load_state_dict({name: torch.tensor(array) for name, array in to_state_dict(loaded.weights).items()})
            return
        if weights is not None:
            message = "weights determine the depth and width: pass either weights, or depth and width"
            raise ArgumentError(message, parameter="weights", value=weights)
        self._add_layers(_make_architecture(depth, width))
        for parameter in self.parameters():
            if parameter.ndim == 4:
                nn.init.kaiming_normal_(parameter, nonlinearity="relu")
            else:
                nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        """Return the unclipped SR images for `images` in [0, 1], of shape batch x channels x height x width.

        A Y-channel network takes the bicubic upscale, and keeps its size. An RGB network doubles the LR image's size.
        """
        if not isinstance(images, Tensor | torch.fx.Proxy):
            message = f"images must be a torch.Tensor, not {type(images).__name__}"
            raise ArgumentError(message, parameter="images", value=type(images))
        architecture = self.architecture
        convolutions = [getattr(self, layer.name) for layer in architecture.layers]
        if architecture.upscale_factor == 1:
            return images + apply_layers(architecture, convolutions, images, inplace=False)
        padded = functional.pad(images, [architecture.input_padding] * 4, "replicate")
        residual = apply_layers(architecture, convolutions, padded, inplace=False)
        return functional.pixel_shuffle(functional.conv2d(padded, self.bicubic) + residual, architecture.upscale_factor)

    def _add_layers(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.input_format = "bicubic_y" if architecture.upscale_factor == 1 else "rgb"  # read by `hdcn.bench`
        for layer in architecture.layers:
            self.add_module(layer.name, nn.Conv2d(layer.in_channels, layer.out_channels, 3, padding=layer.pad))
        if architecture.upscale_factor > 1:
            self.register_buffer("bicubic", torch.tensor(architecture.make_bicubic_kernel()), persistent=False)


def _make_architecture(depth: int | None, width: int | None) -> Architecture:
    depth = len(HDCN.layers) if depth is None else depth
    width = HDCN.hidden[0] if width is None else width
    depth = check_integer("depth", depth, minimum=2)
    width = check_integer("width", width, minimum=1)
    return replace(HDCN, hidden=(width,) * (depth - 1))
