"""One training step, on any device and any number of processes. Subclasses supply the update rule."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from hdcn.errors import RecipeError
from hdcn.models.checkpoint import Checkpoint
from hdcn.models.losses import compute_loss
from hdcn.models.weights import from_blobs
from hdcn.recipes.schema import Recipe
from hdcn.torch_backend.device import DeviceConfig
from hdcn.torch_backend.distributed import broadcast, get_local_slice, get_process_count
from hdcn.torch_backend.forward import cast_parameters, compute_residual
from hdcn.utils.arrays import Array
from hdcn.utils.machine import get_thread_count

_CPU_MICRO_BATCH_PIXELS = 10_500  # four of the paper's patches, whose activations stay in cache
_GPU_BYTES_PER_ACTIVATION = 16  # fp32, with room for gradients and cuDNN's workspace
_FUSED_WIDTH = 64  # the only width at which the fused kernels have been measured


class BatchSource(ABC):
    """Supplies the patches of each iteration in three steps, of which only the last is compiled."""

    @abstractmethod
    def sample(self, iteration: int) -> Array:
        """Return one row for each patch of this iteration's batch. It depends only on the recipe and `iteration`."""

    @abstractmethod
    def fetch(self, rows: Array) -> tuple[Tensor, ...]:
        """Return the device tensors from which `prepare` makes the patches of some of the latest sampled `rows`."""

    @abstractmethod
    def prepare(self, parameters: list[Tensor], *fetched: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs and the target residuals, each of shape (patches, channels, height, width).

        `parameters` are the network's current ones. This is compiled, so it must not branch on a tensor's values.
        """

    def close(self) -> None:  # noqa: B027
        """Stop any worker processes."""


class TorchTrainer(ABC):
    """Trains `model`, whose forward call returns all of the network's parameters as one vector.

    The loss is differentiated with respect to that vector. The gradient is then passed back through `model`, where
    DistributedDataParallel averages it over processes. On a CPU each thread takes whole micro-batches, which is faster
    than splitting every convolution; their gradients are summed in order, so a run repeats bit for bit.

    A GPU finishes a small operation sooner than Python can launch the next. So there `model`, the loss and the update
    are each compiled, and values that change from step to step are passed as tensors, which avoids recompilation.

    Raises:
        RecipeError: `batch_size` is less than the number of processes.
    """

    def __init__(
        self, recipe: Recipe, device: DeviceConfig, model: nn.Module, batches: BatchSource, iteration: int
    ) -> None:
        self.iteration = iteration
        self.learning_rate = 0.0
        self.engine_info = device.get_engine_info()
        self._device = device
        self._model = model
        self._batches = batches
        self._architecture = recipe.architecture
        self._shapes = recipe.architecture.blob_shapes
        self._sizes = [math.prod(shape) for shape in self._shapes]
        self._is_mid_step = False

        self._process_count = get_process_count()
        if self._process_count > recipe.batch_size:
            raise RecipeError(
                f"batch_size={recipe.batch_size} cannot be split among {self._process_count} processes",
                parameter="batch_size",
                value=recipe.batch_size,
            )
        self._local_slice = get_local_slice(recipe.batch_size)
        self._compute_weights: Callable[[], Tensor] = device.compile_function(model)
        if distributed.is_initialized():
            self._compute_weights = DistributedDataParallel(self._compute_weights)

        self._forward = _select_forward(recipe, device)
        self._micro_batch_count = _count_micro_batches(recipe, device, self._local_slice)
        self._start_threads()
        self._compiled_loss = device.compile_function(
            partial(self._compute_loss, recipe), cuda_graph=self._micro_batch_count == 1
        )

    @property
    @abstractmethod
    def last_iteration(self) -> int:
        """The iteration count at which the recipe ends; an estimate under a budget in minutes."""

    @abstractmethod
    def _list_learning_rates(self, iteration_count: int) -> list[float]:
        """Return the learning rates of the next iterations."""

    @abstractmethod
    def _update_parameters(self, learning_rate: float) -> None:
        """Change the model's parameters by their gradients."""

    @abstractmethod
    def _get_optimizer_state(self) -> list[Array]: ...

    def train(self, iterations: int) -> float:
        """Run that many more iterations, and return their mean loss."""
        learning_rates = broadcast(self._list_learning_rates(iterations))
        self._is_mid_step = True
        loss = self._run_steps(learning_rates)
        self._is_mid_step = False
        return loss

    def follow(self) -> None:
        """On every rank but 0: run the steps that rank 0 runs, until it closes."""
        while learning_rates := broadcast(list[float]()):
            self._run_steps(learning_rates)
        self._release_resources()

    def compute_norms(self) -> tuple[float, float]:
        """Return the L2 norms of all parameters and of the latest gradient before clipping."""
        with torch.no_grad():
            return self._model().norm().item(), self._get_latest_gradient().norm().item()

    def get_checkpoint(self) -> Checkpoint:
        """Return a copy of the current state."""
        return Checkpoint(self.iteration, from_blobs(self._to_arrays(self._model())), self._get_optimizer_state())

    def close(self) -> None:
        """Release the other ranks, the threads and the workers."""
        if not self._is_mid_step:  # the other ranks would be waiting for a gradient, and a broadcast would deadlock
            broadcast([])
        self._release_resources()

    def _release_resources(self) -> None:
        self._pool.shutdown()
        self._batches.close()

    def _start_threads(self) -> None:
        on_gpu = self._device.on_gpu
        self._thread_count = 1 if on_gpu else min(get_thread_count(), self._micro_batch_count)
        # Beside a GPU, the CPU only runs SOAP's small eigendecompositions, whose threads stall on a busy machine.
        intra_op_thread_count = 1 if on_gpu else max(1, get_thread_count() // self._thread_count)
        limit_threads = partial(torch.set_num_threads, intra_op_thread_count)
        limit_threads()
        # Without the initializer, a thread's first convolutions would use all cores and round differently.
        self._pool = ThreadPoolExecutor(self._thread_count, initializer=limit_threads)
        self._map: Callable[..., Iterator[Any]] = map if on_gpu else self._pool.map

    def _run_steps(self, learning_rates: list[float]) -> float:
        total_loss = torch.zeros((), device=self._device.device)  # read once at the end, as reading stalls a GPU
        for learning_rate in learning_rates:
            self._run_step(learning_rate, total_loss)
        if self._process_count > 1:
            distributed.all_reduce(total_loss)
        return total_loss.item() / len(learning_rates)

    def _run_step(self, learning_rate: float, total_loss: Tensor) -> None:
        rows = self._batches.sample(self.iteration)[self._local_slice]
        micro_batches = np.array_split(rows, self._micro_batch_count)
        weights = self._compute_weights()
        gradient = torch.zeros_like(weights)
        for loss, partial_gradient in self._map(partial(self._compute_gradient, weights), micro_batches):
            total_loss += loss
            gradient.add_(partial_gradient, alpha=self._process_count)  # undoes the averaging over processes
        self._latest_gradient = gradient
        self._model.zero_grad()
        weights.backward(gradient)
        with torch.no_grad():
            self._update_parameters(learning_rate)
        self.iteration += 1
        self.learning_rate = learning_rate

    def _get_latest_gradient(self) -> Tensor:
        """With several processes, this is rank 0's estimate from its own patches."""
        return self._latest_gradient

    def _compute_gradient(self, weights: Tensor, rows: Array) -> tuple[Tensor, Tensor]:
        weights = weights.detach().requires_grad_()
        loss = self._compiled_loss(weights, *self._batches.fetch(rows))
        return loss.detach(), torch.autograd.grad(loss, weights)[0]

    def _compute_loss(self, recipe: Recipe, weights: Tensor, *fetched: Tensor) -> Tensor:
        parameters = cast_parameters(self._split_vector(weights), self._device.dtype)
        with torch.no_grad():
            inputs, targets = self._batches.prepare(parameters, *fetched)
        predictions = self._forward(self._architecture, parameters, inputs)
        return compute_loss(recipe.loss, recipe.xi, predictions - targets, recipe.batch_size)

    def _to_device(self, *values: float) -> Tensor:
        return torch.tensor(values, dtype=torch.float32).to(self._device.device, non_blocking=True)

    def _split_vector(self, vector: Tensor) -> list[Tensor]:
        return [piece.view(shape) for piece, shape in zip(vector.split(self._sizes), self._shapes, strict=True)]

    def _to_arrays(self, vector: Tensor) -> list[Array]:
        return [blob.numpy() for blob in self._split_vector(vector.detach().to("cpu", copy=True))]


def supports_fused_layers(recipe: Recipe) -> bool:
    """Return whether the network of `recipe` uses the fused GPU kernels on a device that has them."""
    return recipe.width == _FUSED_WIDTH and recipe.architecture.channels == 1


def _select_forward(recipe: Recipe, device: DeviceConfig) -> Callable[..., Tensor]:
    if device.fused and supports_fused_layers(recipe):
        from hdcn.torch_backend.fused import compute_fused_residual

        return compute_fused_residual
    if device.winograd:
        from hdcn.torch_backend.winograd.layers import compute_winograd_residual

        return compute_winograd_residual
    return compute_residual


def _count_micro_batches(recipe: Recipe, device: DeviceConfig, local_slice: slice) -> int:
    if device.on_gpu:
        total_bytes = device.get_memory_info()[1]
        max_pixels = total_bytes // (2 * _GPU_BYTES_PER_ACTIVATION * recipe.depth * recipe.width)
    else:
        max_pixels = _CPU_MICRO_BATCH_PIXELS * recipe.architecture.upscale_factor**2
    patch_count = local_slice.stop - local_slice.start
    count = math.ceil(patch_count / max(1, max_pixels // recipe.patch_size**2))
    if device.winograd:  # these kernels cannot split a micro-batch among cores
        count = max(count, min(get_thread_count(), patch_count))
    return int(count)
