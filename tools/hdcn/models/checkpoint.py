"""The state from which training resumes."""

from dataclasses import dataclass

from hdcn.models.weights import Weights
from hdcn.utils.arrays import Array


@dataclass(frozen=True)
class Checkpoint:
    """Weights and optimizer state. The batch order needs no state: it depends only on the seed and the iteration."""

    iteration: int
    weights: Weights
    optimizer_state: list[Array]  # empty at iteration 0
