"""ALGD, the shards and the order of batches."""

import shutil
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from hdcn.data import algd, shard_builder, shard_writer
from hdcn.data.algd import assign_parts, compute_algd, compute_deltas
from hdcn.data.augmentation import count_patches, plan_variants
from hdcn.data.batch_sampler import StagedBatchSampler, count_patches_per_part
from hdcn.data.shard_builder import build_shards
from hdcn.data.shard_format import STEPS_PER_LEVEL
from hdcn.data.shard_reader import Shards
from hdcn.data.training_set import select_training_images
from hdcn.errors import ArgumentError, DatasetError, OutputExistsError
from hdcn.image_io.y_channel import read_y_channel
from hdcn.recipes.loader import FAST, PAPER
from helpers import (
    TINY,
    TRAINING_IMAGES,
    get_cli_error,
    make_recipe_options,
    read_astronaut_image,
    run_cli_successfully,
    start_cli_process,
)
from reference import plain


def make_data_arguments(images, out):
    return "data", *make_recipe_options(TINY), "--images", images, "--out", out


def compute_deltas_from_pixels(shards):
    inputs, labels = shards.read(np.arange(sum(shards.sizes)))
    deltas = []
    for patches, name in (labels / 1, "original"), (labels - inputs / STEPS_PER_LEVEL, "residual"):
        deltas.append(np.abs(patches - patches.mean((1, 2), keepdims=True)).sum((1, 2)) / shards.means[name])
    return deltas


def test_algd_is_equation_2():
    assert compute_algd(np.array([[0, 0, 9], [4, 8, 9]]), 2, 1).tolist() == [[3 + 3 + 1 + 5, 6.5 + 2.5 + 1.5 + 2.5]]


@given(arrays(np.uint8, (9, 14)), st.integers(1, 9), st.integers(1, 10))
def test_algd_matches_a_loop_over_patches(image, patch_size, stride):
    tops, lefts = (range(0, length - patch_size + 1, stride) for length in image.shape)
    patches = [[image[top : top + patch_size, left : left + patch_size] for left in lefts] for top in tops]
    expected = [[np.abs(patch - patch.mean()).sum() for patch in row] for row in patches]
    np.testing.assert_allclose(compute_algd(image, patch_size, stride), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "parameter"),
    [
        (("image.png", 2, 1), "image"),
        ((np.zeros((4, 4, 3)), 2, 1), "image"),
        ((np.full((4, 4), np.nan), 2, 1), "image"),
        ((np.zeros((4, 4), complex), 2, 1), "image"),
        ((np.zeros((4, 9)), 5, 1), "patch_size"),
        ((np.zeros((4, 4)), 2.0, 1), "patch_size"),
        ((np.zeros((4, 4)), 2, 0), "stride"),
    ],
)
def test_algd_rejects_invalid_arguments(arguments, parameter):
    with pytest.raises(ArgumentError) as raised:
        compute_algd(*arguments)
    assert raised.value.parameter == parameter


def test_deltas_are_equation_3():
    assert compute_deltas(np.array([[2, 6], [1, 9]]), np.array([4, 5])).tolist() == [[0.5, 1.5], [0.2, 1.8]]


def test_parts_follow_table_1():
    delta_o, delta_r = np.array([[2, 0.49], [1.2, 1.2], [1.2, 1.19], [0.8, 0.5], [0.79, 3]]).T
    expected = [algd.DROPPED, algd.PART_1, algd.PART_2, algd.PART_2, algd.REMAINDER]
    assert assign_parts(PAPER, delta_o, delta_r).tolist() == expected


def test_shards_match_the_reference_loop_and_store_each_patchs_deltas(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_writer, "_PIXELS_PER_SHARD", 40 * TINY.patch_size**2)
    monkeypatch.setattr(shard_builder, "_PIXELS_PER_WRITE", 7 * TINY.patch_size**2)
    shards = build_shards(TINY, [TRAINING_IMAGES], tmp_path)
    expected_parts = plain.partition_patches(TINY, [TRAINING_IMAGES])
    assert shards.sizes == [len(part) for part in expected_parts]
    assert len(list(tmp_path.glob("part1_*.h5"))) > 3
    indices_by_part = np.split(np.arange(sum(shards.sizes)), np.cumsum(shards.sizes)[:-1])
    for indices, expected_pairs in zip(indices_by_part, expected_parts, strict=True):
        inputs_by_label = defaultdict(list)  # a constant label can occur at several positions
        for bicubic_input, label in expected_pairs:
            inputs_by_label[label.tobytes()].append(bicubic_input)
        inputs, labels = shards.read(indices)
        assert Counter(label.tobytes() for label in labels) == Counter(label.tobytes() for _, label in expected_pairs)
        for stored_input, label in zip(inputs, labels, strict=True):
            errors = np.abs(stored_input / STEPS_PER_LEVEL - inputs_by_label[label.tobytes()])
            assert errors.max(axis=(1, 2)).min() < 0.01
    np.testing.assert_allclose(shards.read_deltas(), compute_deltas_from_pixels(shards), atol=2e-3)


def test_spooling_between_the_passes_does_not_change_the_shards(shards, tmp_path, monkeypatch):
    monkeypatch.setattr(
        shard_builder, "_MAX_SPOOL_FRACTION", 100
    )  # TINY's patches do not overlap, so `shards` had none
    spooled = build_shards(TINY, [TRAINING_IMAGES], tmp_path)
    assert spooled.fingerprint == shards.fingerprint
    assert {path.name for path in tmp_path.iterdir()} - {".lock"} == set(spooled.files)


def test_histogram_counts_kept_and_dropped_patches(shards):
    edges, counts = shards.delta_histogram
    assert counts.sum() == shards.counts["patches"]
    assert counts[:, edges[:-1] < TINY.drop_delta_r].sum() == shards.counts["dropped"]
    assert counts[edges[:-1] >= TINY.part1_delta_o][:, edges[:-1] >= TINY.part1_delta_r].sum() == shards.sizes[0]


def test_scale_factor_attributes_map_inputs_and_labels_to_the_same_range(shards):
    with h5py.File(shards.directory / "part1_000.h5", locking=False) as file:
        inputs, labels = (file[name][:] * file[name].attrs["scale_factor"] for name in ("part1_data", "part1_label"))
        assert all(dataset.attrs["description"] for dataset in file.values())
    assert 0.8 < labels.max() <= 1
    assert inputs.mean() == pytest.approx(labels.mean(), abs=0.01)


def test_released_shards_keep_their_fingerprint_and_give_deltas():
    [run_record] = Path(__file__).parents[1].glob("released/**/runs/continued/run.json")
    shards = Shards(run_record.parents[2] / "data" / "paper")
    assert shards.fingerprint in run_record.read_text()
    assert shards.delta_histogram is None
    np.testing.assert_allclose(shards.read_deltas(), compute_deltas_from_pixels(shards), rtol=1e-4)


def test_reader_limits_the_number_of_open_files(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_writer, "_PIXELS_PER_SHARD", 4 * TINY.patch_size**2)
    shards = build_shards(TINY, [TRAINING_IMAGES], tmp_path)
    assert len(list(tmp_path.glob("*.h5"))) > 256
    open_file_count = len(list(Path("/dev/fd").iterdir()))
    shards.read(np.arange(sum(shards.sizes)))
    assert len(list(Path("/dev/fd").iterdir())) - open_file_count < 200


def test_shards_depend_on_the_seed_but_not_on_the_thread_count(shards, tmp_path, monkeypatch):
    for thread_count in "1", "5":
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        process = start_cli_process(*make_data_arguments(TRAINING_IMAGES, tmp_path / thread_count))
        _, stderr = process.communicate()
        assert process.returncode == 0, stderr
        assert Shards(tmp_path / thread_count).fingerprint == shards.fingerprint
    assert build_shards(replace(TINY, seed=1), [TRAINING_IMAGES], tmp_path / "1").fingerprint != shards.fingerprint


def test_papers_images_give_the_papers_counts(datasets, caplog):
    images = select_training_images(PAPER, [])
    plans = plan_variants(PAPER, images)
    assert (len(images), sum(map(len, plans))) == (291, 1999)
    assert sum(count_patches(PAPER, variant) for plan in plans for variant in plan) > 700_000
    [warning] = caplog.messages
    assert "302003.jpg" in warning
    assert "Set5/woman" in warning


def test_fast_recipe_skips_a_rotated_and_downscaled_test_image(datasets, tmp_path):
    Image.open(datasets / "Set14" / "barbara.bmp").reduce(3).rotate(90, expand=True).save(tmp_path / "holiday.jpg")
    shutil.copy(datasets / "BSD200" / "302003.jpg", tmp_path)
    shutil.copy(TRAINING_IMAGES / "text.png", tmp_path)
    assert [image.path.name for image in select_training_images(FAST, [tmp_path])] == ["text.png"]


def test_unusable_images_are_named_and_skipped(tmp_path):
    directory = shutil.copytree(TRAINING_IMAGES, tmp_path / "my images")
    (directory / "truncated.png").write_bytes((TRAINING_IMAGES / "text.png").read_bytes()[:900])
    Image.new("L", (9, 90)).save(directory / "thin.png")
    (directory / "notes.txt").write_text("stray")
    stderr = run_cli_successfully(*make_data_arguments(directory, tmp_path / "out")).err
    assert "truncated.png" in stderr
    assert "thin.png is 9x90" in stderr
    assert "notes" not in stderr
    assert Shards(tmp_path / "out").counts["pictures"] == 4


def test_y_channel_keeps_its_bit_depth(tmp_path):
    gray_image = read_astronaut_image()[:40, :40, 0] * np.uint16(257)
    Image.fromarray(gray_image).save(tmp_path / "16-bit.png")
    assert np.array_equal(read_y_channel(tmp_path / "16-bit.png"), gray_image)


def test_miniswhite_tiff_of_zeros_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((9, 9), np.uint16), photometric="miniswhite")
    assert (read_y_channel(tmp_path / "a.tif") == 65535).all()


def test_constant_images_are_rejected(tmp_path):
    Image.new("L", (64, 64), 77).save(tmp_path / "constant.png")
    assert get_cli_error(DatasetError, *make_data_arguments(tmp_path, tmp_path / "out")).parameter == "images"


def test_interrupted_rebuild_leaves_no_manifest(shards, tmp_path, monkeypatch):
    directory = shutil.copytree(shards.directory, tmp_path / "data")

    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(shard_writer.PartWriter, "write", interrupt)
    with pytest.raises(KeyboardInterrupt):
        build_shards(replace(TINY, seed=1), [TRAINING_IMAGES], directory)
    with pytest.raises(DatasetError) as raised:
        Shards(directory)
    assert (raised.value.parameter, raised.value.value) == ("data", directory)


def test_another_programs_manifest_is_not_replaced(tmp_path):
    path = tmp_path / "manifest.json"
    path.write_text('{"name": "my site"}')
    assert get_cli_error(OutputExistsError, *make_data_arguments(TRAINING_IMAGES, tmp_path)).value == path
    assert path.read_text() == '{"name": "my site"}'


def test_batches_mix_the_parts_in_proportion():
    counts = [count_patches_per_part(PAPER, (18, 33, 20), stage) for stage in (1, 2, 3)]
    assert counts == [[64, 0, 0], [23, 41, 0], [16, 30, 18]]
    assert count_patches_per_part(replace(PAPER, gradual=False), (18, 33, 20), 1) == [16, 30, 18]


@given(st.tuples(st.integers(1, 40), st.integers(0, 40), st.integers(0, 40)), st.integers(0, 11))
def test_no_patch_repeats_before_its_part_is_exhausted(part_sizes, resume_iteration):
    sampler = StagedBatchSampler(TINY, part_sizes)
    batches = [sampler.get_indices(iteration) for iteration in range(12)]
    assert all(len(batch) == TINY.batch_size for batch in batches)
    assert np.array_equal(StagedBatchSampler(TINY, part_sizes).get_indices(resume_iteration), batches[resume_iteration])
    assert np.concatenate(batches[:4]).max() < part_sizes[0]
    for use_counts in np.split(np.bincount(np.concatenate(batches), minlength=sum(part_sizes)), np.cumsum(part_sizes)):
        assert use_counts.size == 0 or np.ptp(use_counts) <= 1
