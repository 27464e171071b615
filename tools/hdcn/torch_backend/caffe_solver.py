"""Caffe's SGD and Adam solvers in PyTorch, step for step, on the shards."""

import numpy as np
import torch
from torch import Tensor, nn

from hdcn.data.batch_sampler import StagedBatchSampler
from hdcn.data.shard_format import DATA_UNIT, LABEL_UNIT
from hdcn.data.shard_reader import Shards
from hdcn.models.checkpoint import Checkpoint
from hdcn.models.weights import to_blobs
from hdcn.recipes.schedule import get_learning_rate, get_lr_mults, get_stage_end
from hdcn.recipes.schema import StagedRecipe
from hdcn.torch_backend.adam import compute_bias_correction, update_moments
from hdcn.torch_backend.device import DeviceConfig
from hdcn.torch_backend.trainer import BatchSource, TorchTrainer
from hdcn.utils.arrays import Array

_ADAM_BETA2 = 0.999  # Caffe's default `momentum2`


class ShardBatches(BatchSource):
    """Batches from the shards. With `resident`, all patches are copied to the device once."""

    def __init__(self, recipe: StagedRecipe, shards: Shards, device: torch.device, *, resident: bool) -> None:
        self._sampler = StagedBatchSampler(recipe, shards.sizes)
        self._shards = shards
        self._device = device
        self._resident: list[Tensor] = []
        if resident:
            shape = (sum(shards.sizes), recipe.patch_size, recipe.patch_size)
            self._resident = [torch.empty(shape, dtype=dtype, device=device) for dtype in (torch.int16, torch.uint8)]
            for rows, *arrays in shards.read_all():
                for tensor, array in zip(self._resident, arrays, strict=True):
                    tensor[rows] = torch.from_numpy(array)

    def sample(self, iteration: int) -> Array:
        """Return the patch indices of the batch."""
        return self._sampler.get_indices(iteration)

    def fetch(self, rows: Array) -> tuple[Tensor, ...]:
        """Return the stored inputs and labels, each of shape (patches, height, width)."""
        if self._resident:
            indices = torch.from_numpy(rows).to(self._device, non_blocking=True)
            return tuple(tensor[indices] for tensor in self._resident)
        return tuple(torch.from_numpy(array).to(self._device, non_blocking=True) for array in self._shards.read(rows))

    def prepare(self, parameters: list[Tensor], *fetched: Tensor) -> tuple[Tensor, Tensor]:
        """Scale the stored integers to [0, 1]."""
        data, labels = fetched
        inputs = data[:, None] * DATA_UNIT
        return inputs, labels[:, None] * LABEL_UNIT - inputs


class _ParameterVector(nn.Module):
    def __init__(self, vector: Tensor) -> None:
        super().__init__()
        self.vector = nn.Parameter(vector)

    def forward(self) -> Tensor:
        return self.vector.clone()


class CaffeSolverTrainer(TorchTrainer):
    """Trains a staged recipe. Its optimizer state is the `history` of Caffe's solverstate."""

    def __init__(self, recipe: StagedRecipe, device: DeviceConfig, shards: Shards, checkpoint: Checkpoint) -> None:
        def concatenate_blobs(blobs: list[Array]) -> Tensor:
            return torch.from_numpy(np.concatenate(blobs, axis=None)).to(device.device)

        self._recipe = recipe
        blobs = to_blobs(checkpoint.weights)
        self._parameters = _ParameterVector(concatenate_blobs(blobs))
        history = checkpoint.optimizer_state or [np.zeros_like(blob) for blob in blobs * recipe.moment_count]
        self._moments = [
            concatenate_blobs(history[start : start + len(blobs)]) for start in range(0, len(history), len(blobs))
        ]
        lr_mults = [lr_mult for index in range(recipe.depth) for lr_mult in get_lr_mults(recipe, index + 1)]
        self._lr_mults = concatenate_blobs(list(map(np.full_like, blobs, lr_mults)))
        self._is_trainable = self._lr_mults != 0
        self._compiled_update = device.compile_function(self._apply_update)

        resident = device.on_gpu and 2 * shards.bytes < device.get_memory_info()[0]
        batches = ShardBatches(recipe, shards, device.device, resident=resident)
        super().__init__(recipe, device, self._parameters, batches, checkpoint.iteration)

    @property
    def last_iteration(self) -> int:
        """The end of stage 3."""
        return get_stage_end(self._recipe, 3)

    def _list_learning_rates(self, iteration_count: int) -> list[float]:
        return [get_learning_rate(self._recipe, self.iteration + offset) for offset in range(iteration_count)]

    def _update_parameters(self, learning_rate: float) -> None:
        if self._recipe.solver == "adam":
            learning_rate *= compute_bias_correction(self._recipe.momentum, _ADAM_BETA2, self.iteration)
        assert self._parameters.vector.grad is not None
        self._compiled_update(self._parameters.vector.grad, self._to_device(learning_rate))

    def _apply_update(self, gradient: Tensor, learning_rate: Tensor) -> None:
        recipe = self._recipe
        weights = self._parameters.vector
        gradient = gradient * self._is_trainable  # Caffe computes none for a frozen blob, so the norm excludes it
        norm = torch.linalg.vector_norm(gradient, dtype=torch.float64)
        gradient *= (recipe.clip_gradients / norm).clamp(max=1).float()
        gradient.add_(weights, alpha=recipe.weight_decay)  # after clipping, and on the biases too
        if recipe.solver == "sgd":  # the learning rate goes inside the momentum, unlike in torch.optim.SGD
            [history] = self._moments
            weights.sub_(history.mul_(recipe.momentum).addcmul_(learning_rate * gradient, self._lr_mults))
        else:
            mean, square = self._moments
            direction = update_moments(mean, square, gradient, (recipe.momentum, _ADAM_BETA2))
            weights.addcmul_(-learning_rate * direction, self._lr_mults)

    def _get_latest_gradient(self) -> Tensor:
        """The one that is clipped: of the whole batch, without frozen blobs."""
        assert self._parameters.vector.grad is not None
        return self._parameters.vector.grad * self._is_trainable

    def _get_optimizer_state(self) -> list[Array]:
        return [blob for moment in self._moments for blob in self._to_arrays(moment)]
