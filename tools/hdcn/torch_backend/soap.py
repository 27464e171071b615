"""SOAP (Vyas et al. 2024): Adam in the eigenbases of the gradient's covariance along each axis."""

import copy

import torch
from torch import Tensor

from hdcn.torch_backend.adam import update_moments


class Soap:
    """Optimizes a stack of equal layers, of shape (layers, out_channels, in_channels, taps), with batched products.

    With `rotate=False` it is plain Adam, for a parameter of any shape.
    """

    def __init__(self, parameter: Tensor, betas: tuple[float, float], *, rotate: bool) -> None:
        self.parameter = parameter
        self.betas = betas
        self.mean = torch.zeros_like(parameter)
        self.square = torch.zeros_like(parameter)
        axis_sizes = parameter.shape[1:] if rotate else ()
        self.bases = [torch.eye(size).to(parameter).repeat(len(parameter), 1, 1) for size in axis_sizes]
        self.covariances = [torch.zeros_like(basis) for basis in self.bases]

    def list_tensors(self) -> list[Tensor]:
        """Return everything that a checkpoint must restore."""
        return [self.parameter, self.mean, self.square, *self.bases, *self.covariances]

    def split_layers(self, count: int) -> list["Soap"]:
        """Return views of this optimizer on `torch.chunk`s of its layers, which threads can step in parallel."""
        views = []
        for tensors in zip(*(tensor.chunk(count) for tensor in self.list_tensors()), strict=True):
            view = copy.copy(self)
            view.parameter, view.mean, view.square, *matrices = tensors
            view.bases = matrices[: len(self.bases)]
            view.covariances = matrices[len(self.bases) :]
            views.append(view)
        return views

    def step(self, gradient: Tensor, learning_rate: Tensor, *, refresh: bool = False) -> None:
        """Update the parameter. `learning_rate` includes the bias correction; `refresh` recomputes the bases first."""
        beta2 = self.betas[1]
        for axis, covariance in enumerate(self.covariances, 1):
            rows = gradient.movedim(axis, 1).flatten(2)
            covariance.baddbmm_(rows, rows.mT, beta=beta2, alpha=1 - beta2)
        if refresh:
            self._refresh_bases()
        direction = update_moments(self.mean, self.square, _rotate_axes(gradient, self.bases), self.betas)
        self.parameter.addcmul_(-learning_rate, _rotate_axes(direction, [basis.mT for basis in self.bases]))

    def _refresh_bases(self) -> None:
        """Move to the current eigenbases, transforming both moments."""
        # Always on the CPU: above 32x32, PyTorch 2.11 gives a GPU one matrix at a time, and waits for each.
        covariances = [covariance.cpu().nan_to_num(0, 0, 0).double() for covariance in self.covariances]
        bases = [torch.linalg.eigh(covariance).eigenvectors.to(self.parameter) for covariance in covariances]
        changes = [old.mT @ new for old, new in zip(self.bases, bases, strict=True)]
        self.mean.copy_(_rotate_axes(self.mean, changes))
        self.square.copy_(_rotate_axes(self.square, [change.square() for change in changes]))
        for old, new in zip(self.bases, bases, strict=True):
            old.copy_(new)


def _rotate_axes(stack: Tensor, bases: list[Tensor]) -> Tensor:
    shape = stack.shape
    for basis in bases:  # each product moves the first axis to the end, so three restore the order
        stack = stack.reshape(len(stack), basis.shape[1], -1).mT @ basis
    return stack.reshape(shape)
