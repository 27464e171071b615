"""The trainer of the recipes that sample patches online: SOAP for the hidden layers, and Adam for the rest."""

import math
import time

import numpy as np
import torch
from torch import Tensor, nn

from hdcn.errors import CheckpointError
from hdcn.models.checkpoint import Checkpoint
from hdcn.models.initialization import MEAN_GRAY, make_whitening_matrix
from hdcn.models.weights import Weights, infer_architecture
from hdcn.recipes.schedule import get_learning_rate_factor
from hdcn.recipes.schema import OnlineRecipe
from hdcn.torch_backend.adam import compute_bias_correction
from hdcn.torch_backend.device import DeviceConfig
from hdcn.torch_backend.soap import Soap
from hdcn.torch_backend.trainer import BatchSource, TorchTrainer
from hdcn.utils.arrays import Array

_OUTPUT_SCALE = 0.02  # the typical magnitude of a residual


class Whitened(nn.Module):
    """Parameterizes the first layer on whitened inputs and the last at unit scale.

    `middle` holds the hidden layers' weights, and `outer` everything else.
    """

    whitening: Tensor

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        first, *middle, last = weights
        taps = first.weight.reshape(len(first.weight), -1)
        whitening = make_whitening_matrix(infer_architecture(weights))
        outer = [
            taps @ np.linalg.inv(whitening),
            first.bias + MEAN_GRAY * taps.sum(axis=1),
            np.stack([layer.bias for layer in middle]),
            np.append(last.weight, last.bias) / _OUTPUT_SCALE,
        ]
        self._sizes = [part.size for part in outer]
        self.outer = nn.Parameter(torch.tensor(np.concatenate(outer, axis=None), dtype=torch.float32))
        self.middle = nn.Parameter(torch.tensor(np.stack([layer.weight for layer in middle])).flatten(3))
        self.register_buffer("whitening", torch.tensor(whitening))

    def forward(self) -> Tensor:
        """Return the network's plain parameters as one vector, in Caffe's order."""
        first_weight, first_bias, middle_biases, last = self.outer.split(self._sizes)
        taps = first_weight.view(len(first_bias), -1) @ self.whitening
        middle = torch.cat([self.middle.flatten(1), middle_biases.view(len(self.middle), -1)], dim=1)
        return torch.cat([taps.flatten(), first_bias - MEAN_GRAY * taps.sum(1), middle.flatten(), last * _OUTPUT_SCALE])


class SoapTrainer(TorchTrainer):
    """Its optimizer state is the elapsed training time in seconds, followed by the tensors of both optimizers.

    Raises:
        CheckpointError: The checkpoint's optimizer state has other shapes than the recipe's network.
    """

    def __init__(
        self, recipe: OnlineRecipe, device: DeviceConfig, batches: BatchSource, checkpoint: Checkpoint
    ) -> None:
        self._recipe = recipe
        self._elapsed_seconds = 0.0
        self._whitened = Whitened(checkpoint.weights).to(device.device)
        betas = (recipe.beta1, recipe.beta2)
        self._soap = Soap(self._whitened.middle.data, betas, rotate=True)
        self._adam = Soap(self._whitened.outer.data, betas, rotate=False)
        self._tensors = self._soap.list_tensors() + self._adam.list_tensors()
        if checkpoint.optimizer_state:
            self._restore_optimizer_state(checkpoint)
        self._compiled_update = device.compile_function(self._apply_update)
        super().__init__(recipe, device, self._whitened, batches, checkpoint.iteration)

    @property
    def last_iteration(self) -> int:
        """The end of the budget; under one in minutes, extrapolated from the speed so far."""
        budget_seconds = self._recipe.budget_minutes * 60
        if not budget_seconds:
            return self._recipe.iterations
        if not self._elapsed_seconds:
            return 1
        return max(self.iteration, math.ceil(self.iteration * budget_seconds / self._elapsed_seconds))

    def train(self, iterations: int) -> float:
        """Run that many more iterations, charge their time to the budget, and return their mean loss."""
        start_time = time.monotonic()
        loss = super().train(iterations)
        self._elapsed_seconds += time.monotonic() - start_time
        return loss

    def _restore_optimizer_state(self, checkpoint: Checkpoint) -> None:
        seconds, *arrays = checkpoint.optimizer_state
        if seconds.shape or [array.shape for array in arrays] != [tensor.shape for tensor in self._tensors]:
            raise CheckpointError(
                f"the optimizer state of iteration {checkpoint.iteration} does not match the recipe's network",
                parameter="iteration",
                value=checkpoint.iteration,
            )
        self._elapsed_seconds = float(seconds)
        for tensor, array in zip(self._tensors, arrays, strict=True):
            tensor.copy_(torch.from_numpy(array))

    def _list_learning_rates(self, iteration_count: int) -> list[float]:
        recipe = self._recipe
        iterations = range(self.iteration, self.iteration + iteration_count)
        return [
            recipe.learning_rate * get_learning_rate_factor(recipe, index, index / self.last_iteration)
            for index in iterations
        ]

    def _update_parameters(self, learning_rate: float) -> None:
        recipe = self._recipe
        correction = compute_bias_correction(recipe.beta1, recipe.beta2, self.iteration)
        adam_learning_rate = learning_rate * recipe.adam_learning_rate / recipe.learning_rate
        decay = 1 - learning_rate * recipe.weight_decay
        factors = self._to_device(decay, learning_rate * correction, adam_learning_rate * correction)
        middle_gradient = self._whitened.middle.grad
        outer_gradient = self._whitened.outer.grad
        assert middle_gradient is not None
        assert outer_gradient is not None
        if self.iteration % recipe.refresh_every:
            self._compiled_update(middle_gradient, outer_gradient, factors)
        else:
            self._apply_update(middle_gradient, outer_gradient, factors, refresh=True)

    def _apply_update(
        self, middle_gradient: Tensor, outer_gradient: Tensor, factors: Tensor, *, refresh: bool = False
    ) -> None:
        decay, learning_rate, adam_learning_rate = factors

        def step_layers(optimizer: Soap, gradient: Tensor) -> None:
            optimizer.step(gradient, learning_rate, refresh=refresh)

        self._soap.parameter.mul_(decay)
        if self._thread_count == 1:
            step_layers(self._soap, middle_gradient)
        else:
            views = self._soap.split_layers(self._thread_count)
            list(self._map(step_layers, views, middle_gradient.chunk(self._thread_count)))
        self._adam.step(outer_gradient, adam_learning_rate)

    def _get_optimizer_state(self) -> list[Array]:
        return [np.array(self._elapsed_seconds), *(tensor.to("cpu", copy=True).numpy() for tensor in self._tensors)]
