import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

from hdcn.data.patch_dataset import PatchDataset
from hdcn.errors import ArgumentError, DatasetError
from helpers import TINY


def test_items_are_the_parts_patches_in_unit_range(shards):
    dataset = PatchDataset(str(shards.directory), ["remainder", "part1"])
    assert len(dataset) == shards.sizes[2] + shards.sizes[0]
    inputs, labels = shards.read(np.array([sum(shards.sizes[:2]), shards.sizes[0] - 1]))
    for position, index in enumerate([0, -1]):
        bicubic_input, label = dataset[index]
        assert bicubic_input.shape == label.shape == (1, TINY.patch_size, TINY.patch_size)
        assert bicubic_input.dtype == label.dtype == torch.float32
        np.testing.assert_allclose(bicubic_input[0], inputs[position] / 64 / 255, rtol=1e-6)
        np.testing.assert_allclose(label[0], labels[position] / 255, rtol=1e-6)
    with pytest.raises(IndexError):
        dataset[len(dataset)]


def test_deltas_are_those_of_the_selected_part(shards):
    dataset = PatchDataset(shards.directory, "part2")
    delta_o, delta_r = dataset.read_deltas()
    assert len(delta_o) == len(delta_r) == len(dataset)
    label = dataset[3][1] * 255
    assert delta_o[3] == pytest.approx((label - label.mean()).abs().sum().item() / shards.means["original"], rel=1e-4)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_data_loader_worker_reads_the_same_patches(shards, start_method):
    dataset = Subset(PatchDataset(shards.directory), range(0, sum(shards.sizes), 50))
    [expected] = DataLoader(dataset, len(dataset))  # also opens the files before the worker starts
    [actual] = DataLoader(dataset, len(dataset), num_workers=1, multiprocessing_context=start_method)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("parts", ["part3", [], ["part1", "part1"], 1, None])
def test_invalid_parts_are_rejected(shards, parts):
    with pytest.raises(ArgumentError) as raised:
        PatchDataset(shards.directory, parts)
    assert (raised.value.parameter, raised.value.value) == ("parts", parts)


def test_directory_of_a_wrong_type_is_rejected():
    with pytest.raises(ArgumentError) as raised:
        PatchDataset(7)
    assert (raised.value.parameter, raised.value.value) == ("directory", 7)


def test_missing_shard_is_named(shards, tmp_path):
    directory = shutil.copytree(shards.directory, tmp_path / "data")
    (directory / "part1_000.h5").unlink()
    with pytest.raises(DatasetError) as raised:
        PatchDataset(directory)[0]
    assert raised.value.value == directory / "part1_000.h5"
