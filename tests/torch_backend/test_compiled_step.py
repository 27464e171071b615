"""The step that a GPU takes, traced as it would be there, but run by PyTorch's CPU kernels or on the meta device."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

from hdcn.models.checkpoint import Checkpoint
from hdcn.torch_backend.device import DeviceConfig
from hdcn.training.pipelines import create_torch_trainer
from helpers import TINY, TINY_FAST, flatten_checkpoint, read_astronaut_image

# The whitening matrix amplifies the first layer's steps, and their rounding errors, up to a hundredfold.
FAST = replace(TINY_FAST, weight_decay=0.01, refresh_every=4, adam_learning_rate=7e-4)


class SimulatedGpu(DeviceConfig):
    on_gpu = True

    def get_memory_info(self):
        return 2**36, 2**36

    def get_engine_info(self):
        return None


@pytest.fixture
def open_trainer(shards):
    def open_on_device(device, recipe, iteration=0):
        torch.compiler.reset()
        data = [read_astronaut_image()[..., 1]] if recipe.base == "fast" else shards
        return closing(
            create_torch_trainer(recipe, device, data, Checkpoint(iteration, recipe.make_initial_weights(), []))
        )

    return open_on_device


def compile_for_meta(graph, inputs):
    """The meta device's convolutions lay out their results otherwise than tracing expects, so views may not fit."""
    for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        node.target = torch.ops.aten.reshape.default
    graph.recompile()
    return make_boxed_func(graph)


def list_eager_operations(events):
    """Return those that Python launches one by one, except views, which launch nothing."""

    def is_nested(event):
        parent = event.cpu_parent
        return bool(parent) and (
            parent.name.startswith(("aten::", "Torch-Compiled", "CompiledFunc")) or is_nested(parent)
        )

    names = [event.name[6:] for event in events if event.name.startswith("aten::") and not is_nested(event)]
    return [name for name in names if name not in VIEWS]


VIEWS = {"detach", "detach_", "lift_fresh", "numpy_T", "select", "slice", "unbind", "unsqueeze", "view"}


@pytest.mark.parametrize("recipe", [TINY, FAST], ids=["staged", "fast"])
def test_step_has_under_20_eager_operations(open_trainer, recipe):
    with open_trainer(
        SimulatedGpu(torch.device("meta"), torch.bfloat16, aot_autograd(fw_compiler=compile_for_meta)), recipe, 1
    ) as trainer:
        total = torch.zeros((), device="meta")
        trainer._run_step(0.1, total)
        with torch.compiler.set_stance("fail_on_recompile"), torch.profiler.profile() as profile:
            trainer._run_step(0.01, total)
    operations = list_eager_operations(profile.events())
    assert 0 < len(operations) < 20, operations
    regions = [event for event in profile.events() if event.name.startswith("Torch-Compiled")]
    assert len(regions) == 3  # the weights, the loss and the update, each in one piece


@pytest.mark.parametrize(
    "recipe", [TINY, replace(TINY, solver="adam", learning_rate=1e-3), FAST], ids=["sgd", "adam", "fast"]
)
def test_compiled_steps_equal_eager_ones(open_trainer, recipe):
    results = []
    for compiler in None, "aot_eager":
        with open_trainer(SimulatedGpu(torch.device("cpu"), torch.float32, compiler), recipe) as trainer:
            losses, checkpoint = [trainer.train(2) for _ in range(4)], trainer.get_checkpoint()
        results.append(np.append(losses, flatten_checkpoint(replace(checkpoint, optimizer_state=[]))))
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-6)
