"""The baselines' network in plain PyTorch. It is apart from `peers`, so that `gpu` needs only training's libraries."""

from torch import nn

from hdcn.models.architecture import Architecture


def build_torch_module(architecture: Architecture) -> nn.Sequential:
    """Return the convolutions and ReLUs of `architecture`, with PyTorch's default initialization."""
    modules: list[nn.Module] = []
    for layer in architecture.layers:
        modules.append(nn.Conv2d(layer.in_channels, layer.out_channels, 3, padding=layer.pad))
        if layer.relu:
            modules.append(nn.ReLU())
    return nn.Sequential(*modules)
