"""Fine-tuning, and `hdcn.train`."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import hdcn
from hdcn.data.fine_tuning import FineTuneDataset, select_fine_tuning_images
from hdcn.errors import ArgumentError, DatasetError, WeightsError
from hdcn.models.formats.caffe import encode_caffemodel
from hdcn.models.loading import load_weights
from hdcn.recipes.loader import TUNE
from hdcn.training.run_directory import RunDirectory
from helpers import (
    TINY,
    TRAINING_IMAGES,
    get_cli_error,
    make_small_weights,
    make_train_arguments,
    read_astronaut_image,
    run_cli_successfully,
)
from matlab_compat import imresize
from reference import microscope

SHORT_SETTINGS = {
    "patch_size": 16,
    "budget_megapixels": 0.03,
    "validations": 2,
    "learning_rate": 3e-3,
    "adam_learning_rate": 3e-3,
}
OPTIONS = [f"--set={name}={value}" for name, value in SHORT_SETTINGS.items()]


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cells")
    microscope.write_datasets(directory)
    return directory


def write_weights(directory, widths):
    path = directory / "start.caffemodel"
    path.write_bytes(encode_caffemodel(make_small_weights(widths)))
    return path


@pytest.mark.parametrize("widths", [(6, 6, 1), (8, 8, 8, 12)], ids=["y_channel", "photo"])
@pytest.mark.parametrize("source", ["samples", "test", "test-pairs"])
def test_either_model_improves_on_its_initial_weights_with_hr_images_or_pairs(cells, tmp_path, widths, source):
    images = TRAINING_IMAGES if source == "samples" else cells / source
    result = hdcn.train(
        weights=write_weights(tmp_path, widths), images=images, settings=SHORT_SETTINGS, run=tmp_path / "run"
    )
    assert (result.status, result.iteration, result.log[0].iteration) == ("done", 30, 0)
    assert result.gain == result.best.psnr - result.log[0].psnr > 1
    assert load_weights(result.run).path == result.weights
    assert load_weights(result.run).architecture.hidden == widths[:-1]
    assert RunDirectory(result.run).data["pictures"] == (3 if source == "samples" else 5)


@pytest.mark.parametrize("widths", [(6, 6, 1), (8, 8, 8, 12)], ids=["y_channel", "photo"])
def test_greater_depth_starts_from_the_same_function_and_lesser_depth_is_rejected(tmp_path, widths):
    start = write_weights(tmp_path, widths)
    face = read_astronaut_image()[100:140, 200:240] / np.float32(255)
    result = hdcn.train(
        weights=start, images=TRAINING_IMAGES, settings=SHORT_SETTINGS | {"depth": 9}, run=tmp_path / "a", iterations=1
    )
    deep = result.run / "snapshots" / "iter_0.caffemodel"
    assert len(load_weights(deep).weights) == 9
    np.testing.assert_allclose(hdcn.Model(deep).upscale(face), hdcn.Model(start).upscale(face), atol=1e-4)
    with pytest.raises(WeightsError) as raised:
        hdcn.train(weights=deep, images=TRAINING_IMAGES, settings=SHORT_SETTINGS | {"depth": 8}, run=tmp_path / "b")
    assert (raised.value.parameter, raised.value.value) == ("depth", 9)


def test_gain_from_below_the_baseline_gives_no_warning(tmp_path, caplog):
    result = hdcn.train(
        weights=write_weights(tmp_path, (6, 6, 1)),
        images=TRAINING_IMAGES,
        settings=SHORT_SETTINGS,
        run=tmp_path / "run",
    )
    assert result.gain > 1
    assert result.best.psnr < result.best.bicubic + 0.2
    assert "WARNING" not in caplog.text


def test_run_without_gain_warns_and_loads_as_its_initial_weights(tmp_path):
    start = hdcn.train(
        weights=write_weights(tmp_path, (6, 6, 1)), images=TRAINING_IMAGES, settings=SHORT_SETTINGS, run=tmp_path / "a"
    ).weights
    args = (
        "train",
        "--weights",
        start,
        "--images",
        TRAINING_IMAGES,
        *OPTIONS,
        "--set=learning_rate=9",
        "--run",
        tmp_path / "b",
    )
    assert "WARNING" in run_cli_successfully(*args).err
    assert np.array_equal(*(load_weights(path).weights[1].weight for path in (tmp_path / "b", start)))


def test_paper_recipe_takes_the_architecture_of_trained_weights_and_its_final_learning_rate(
    shards, validation, tmp_path
):
    args = make_train_arguments(replace(TINY, depth=25, width=64), "torch", shards, validation, tmp_path / "run")
    for _ in range(2):
        run_cli_successfully(*args, "--weights", write_weights(tmp_path, (6, 6, 1)), "--iterations=1")
    run = RunDirectory(tmp_path / "run")
    assert [(row.iteration, row.rate) for row in run.log] == [(0, 0), (1, 0.01), (2, 0.01)]  # the final one
    assert run.recipe.architecture.hidden == (6, 6)


@pytest.mark.parametrize(("channels", "depth"), [(1, np.uint8), (1, np.uint16), (3, np.uint16)])
def test_patches_align_with_their_hr_images_at_full_bit_depth(tmp_path, channels, depth):
    rows, columns = np.indices((50, 60))
    ramp = (10 + 2 * rows + 2 * columns).astype(depth)  # in 16 bits, all of it is below one 8-bit gray level
    (tmp_path / "ramp.png").write_bytes(imagecodecs.png_encode(ramp))
    recipe = replace(TUNE, patch_size=16, colour=channels == 3)
    patches = FineTuneDataset(recipe, select_fine_tuning_images(recipe, [tmp_path], None))
    for index in range(30):
        inputs, hr_image = (patch * np.iinfo(depth).max / 255 for patch in patches.make_pair(index))
        inputs = imresize(inputs, 2)[4:-4, 4:-4] if channels == 3 else inputs
        assert inputs.shape == hr_image.shape == (16, 16, channels)
        assert np.ptp(hr_image) == pytest.approx(60)
        assert np.abs(inputs - hr_image)[3:-3, 3:-3].max() < 0.3


def test_given_lr_images_are_used_unchanged(tmp_path):
    hr_image = read_astronaut_image()[100:164, 200:264, 1]
    for name, pixels in ("a_HR.png", hr_image), ("a_LR.png", np.zeros((32, 32), np.uint8)):
        Image.fromarray(pixels).save(tmp_path / name)
    recipe = replace(TUNE, patch_size=64)
    inputs, target = FineTuneDataset(recipe, select_fine_tuning_images(recipe, [tmp_path], None)).make_pair(0)
    assert not inputs.any()
    assert np.allclose(target[..., 0], hr_image)


@pytest.mark.parametrize(
    ("widths", "options", "error_type", "parameter", "value"),
    [
        ((6, 4, 1), ["--images", TRAINING_IMAGES], WeightsError, "width", [4, 6]),
        ((6, 6, 12), ["--recipe=fast"], WeightsError, "channels", 3),
        ((6, 6, 1), ["--recipe=tune"], ArgumentError, "images", None),
    ],
)
def test_unsuitable_fine_tuning_input_is_rejected(tmp_path, widths, options, error_type, parameter, value):
    error = get_cli_error(
        error_type, "train", "--weights", write_weights(tmp_path, widths), "--run", tmp_path / "run", *options
    )
    assert (error.parameter, error.value) == (parameter, value)


def test_one_image_is_too_few_for_a_validation_split(validation, small_model, tmp_path):
    error = get_cli_error(DatasetError, "train", "--weights", small_model, "--images", validation, "--run", tmp_path)
    assert error.parameter == "images"


def test_train_runs_in_any_thread_with_callbacks_and_resumes_exactly(tmp_path):
    handler = signal.getsignal(signal.SIGINT)
    statuses = []
    options = {"weights": write_weights(tmp_path, (6, 6, 1)), "images": [TRAINING_IMAGES], "settings": SHORT_SETTINGS}
    with ThreadPoolExecutor() as pool:
        callbacks = {"progress": statuses.append, "stop": lambda: statuses[-1].done >= 3}
        stopped = pool.submit(hdcn.train, **options, **callbacks, run=tmp_path / "a").result()
    assert (stopped.status, stopped.iteration, statuses[-1].total) == ("stopped", statuses[-1].done, 30)
    assert signal.getsignal(signal.SIGINT) == handler
    resumed, uninterrupted = (hdcn.train(**options, run=tmp_path / name) for name in "ab")
    assert resumed.log[-1].psnr == uninterrupted.log[-1].psnr


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("hours", 0),
        ("hours", "8"),
        ("hours", True),
        ("minutes", float("nan")),
        ("minutes", 10**400),
        ("engine", "ncnn"),
        ("engine", ["torch"]),
        ("stage", 4),
        ("stage", "1"),
        ("iterations", 1.5),
        ("recipe", {"loss": "l1"}),
        ("settings", ["loss=l1"]),
        ("images", 3),
        ("images", b"images"),
        ("weights", np.zeros(3)),
        ("run", 1),
        ("data", b"data"),
        ("validation", ["Val20"]),
        ("progress", True),
        ("stop", "never"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_invalid_argument_raises_argument_error(name, value):
    with pytest.raises(ArgumentError) as raised:
        hdcn.train(**{name: value})
    assert raised.value.parameter == name
    assert raised.value.value is value


def test_lr_directory_pairs_with_the_images_for_fine_tuning_only(cells, tmp_path):
    hr_directory = shutil.copytree(cells / "test-pairs" / "HR", tmp_path / "sharp")
    lr_directory = shutil.copytree(cells / "test-pairs" / "LR", tmp_path / "binned")
    options = {"weights": write_weights(tmp_path, (6, 6, 1)), "settings": SHORT_SETTINGS, "iterations": 1}
    expected = hdcn.train(images=cells / "test-pairs", run=tmp_path / "a", **options)
    actual = hdcn.train(images=hr_directory, lr_directory=lr_directory, run=tmp_path / "b", **options)
    assert RunDirectory(actual.run).data == RunDirectory(expected.run).data
    with pytest.raises(hdcn.ArgumentError) as raised:
        hdcn.train("fast", images=hr_directory, lr_directory=lr_directory, run=tmp_path / "c")
    assert raised.value.parameter == "lr_directory"
