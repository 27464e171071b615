"""The Adam update, shared by Caffe's Adam solver and by SOAP."""

from torch import Tensor

_EPSILON = 1e-8  # Caffe's default `delta`


def compute_bias_correction(beta1: float, beta2: float, iteration: int) -> float:
    """Return the learning rate multiplier that compensates for moments initialized to zero."""
    return (1 - beta2 ** (iteration + 1)) ** 0.5 / (1 - beta1 ** (iteration + 1))


def update_moments(mean: Tensor, square: Tensor, gradient: Tensor, betas: tuple[float, float]) -> Tensor:
    """Update the first and second moments in place, and return the step direction without bias correction."""
    beta1, beta2 = betas
    mean.lerp_(gradient, 1 - beta1)
    square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
    return mean / square.sqrt().add_(_EPSILON)
