"""Datasets of stored pairs."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from hdcn.data.datasets import get_public_name, open_dataset
from hdcn.data.degradations import EVERYDAY_DEGRADATIONS
from hdcn.data.fine_tuning import FineTuneDataset, select_fine_tuning_images, split_validation_images
from hdcn.errors import ArgumentError, DatasetError
from hdcn.recipes.loader import load_recipe
from helpers import read_astronaut_image
from matlab_compat import imresize, rgb2ycbcr

FACES = {"a": read_astronaut_image()[60:108, 180:240], "b": read_astronaut_image()[120:168, 200:260]}


def write_images(directory, pattern, scale=1):
    for name, face in FACES.items():
        path = directory / pattern.format(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(imresize(face, 1 / scale)).save(path)


def get_dataset_error(directory, scale=2):
    with pytest.raises(DatasetError) as raised:
        open_dataset(directory).list_sources(scale)[0].read()
    return raised.value


@pytest.fixture
def root(tmp_path_factory):
    """Unlike tmp_path, its name does not repeat the labels in the test's name."""
    return tmp_path_factory.mktemp("dataset")


@pytest.mark.parametrize(
    ("hr_pattern", "lr_pattern"),
    [
        ("HR/{}.png", "LR_bicubic/X4/{}x4.png"),
        ("DIV2K_valid_HR/{}.png", "DIV2K_valid_LR_bicubic/X4/{}x4.png"),
        ("DIV2K_valid_HR/{}.png", "DIV2K_valid_LR_mild/{}x4m.png"),
        ("GTmod12/{}.png", "LRbicx4/{}.png"),
        ("gt/{}.bmp", "lq/{}.png"),
        ("high_res/{}.png", "low_res/{}.png"),
        ("{}_GT.bmp", "X4/{}_GTx4.png"),
        ("x4/HR/{}.png", "x4/LR/{}.png"),
        ("GT/{}/0.png", "BIx4/{}/0.png"),
        ("sequences/{}/im4.png", "sequences_matlabLRx4/{}/im4.png"),
        ("val_sharp/{}/0.png", "val_sharp_bicubic/X4/{}/0.png"),
        ("HR/Set5/x4/{}_HR_x4.png", "LR/LRBI/Set5/x4/{}_LRBI_x4.png"),
        ("image_SRF_4/{}_SRF_4_HR.png", "image_SRF_4/{}_SRF_4_LR.png"),
    ],
)
def test_pairs_are_found_in_published_layouts(root, hr_pattern, lr_pattern):
    write_images(root, hr_pattern)
    write_images(root, lr_pattern, 4)
    sources = open_dataset(root).list_sources(4)
    expected = [(root / hr_pattern.format(name), root / lr_pattern.format(name)) for name in FACES]
    assert [(source.hr_path, source.lr_path) for source in sources] == expected
    (pair,) = sources[0].make_rgb_pairs(EVERYDAY_DEGRADATIONS)
    assert np.array_equal(pair.lr_image, imresize(FACES["a"], 1 / 4))
    assert np.array_equal(pair.hr_image, FACES["a"])
    error = get_dataset_error(root, 2)
    assert (error.parameter, error.value) == ("scale", 2)


def test_cropped_ground_truth_is_preferred_to_unlabeled_originals(root):
    for name, scale in {"original": 1, "GTmod12": 1, "LRbicx2": 2, "LRbicx3": 3}.items():
        write_images(root, name + "/{}.png", scale)
    dataset = open_dataset(root)
    assert dataset.scales == [2, 3]
    assert {path.parent.name for path in dataset.hr_paths} == {"GTmod12"}
    assert {path.parent.name for path in dataset.skipped_paths} == {"original"}


def test_ground_truth_cropped_for_each_scale_pairs_with_that_scale(root):
    for scale in 2, 3:
        write_images(root, f"image_SRF_{scale}/{{}}_SRF_{scale}_HR.png")
        write_images(root, f"image_SRF_{scale}/{{}}_SRF_{scale}_LR.png", scale)
        write_images(root, f"image_SRF_{scale}/{{}}_SRF_{scale}_SRCNN.png")
    for scale in 2, 3:
        names = [(source.hr_path.name, source.lr_path.name) for source in open_dataset(root).list_sources(scale)]
        assert names == [(f"{name}_SRF_{scale}_HR.png", f"{name}_SRF_{scale}_LR.png") for name in FACES]


@pytest.mark.parametrize("pattern", ["{}_GT.png", "HR/{}.png", "x2/{}.png", "{}_SRF_4_HR.png", "HR/10x/{}.png"])
def test_ground_truth_alone_serves_any_scale(root, pattern):
    write_images(root, pattern)
    assert [source.lr_path for source in open_dataset(root).list_sources(3)] == [None, None]


@pytest.mark.parametrize(
    ("pattern", "subdirectory"),
    [
        ("{}_LR.png", ""),
        ("DIV2K_valid_LR_bicubic/X2/{}x2.png", "DIV2K_valid_LR_bicubic"),
        ("DIV2K_valid_LR_bicubic/X2/{}x2.png", "DIV2K_valid_LR_bicubic/X2"),
        ("Set5/LRbicx2/{}.png", "Set5/LRbicx2"),
        ("LR/Set5/x2/{}.png", "LR/Set5/x2"),
    ],
)
def test_lr_images_are_never_ground_truth(root, pattern, subdirectory):
    write_images(root, pattern, 2)
    error = get_dataset_error(root / subdirectory)
    assert (error.parameter, error.value) == ("role", root / subdirectory)


def test_training_and_validation_splits_are_never_merged(root):
    write_images(root, "DIV2K_train_HR/{}1.png")
    write_images(root, "DIV2K_valid_HR/{}2.png")
    assert get_dataset_error(root).parameter == "split"
    assert len(open_dataset(root / "DIV2K_valid_HR").hr_paths) == 2


@pytest.mark.parametrize("subdirectory", ["", "HR"])
@pytest.mark.parametrize("track", ["LR_bicubic", "LR_unknown", "phone"])
def test_lr_directory_selects_a_track(root, subdirectory, track):
    write_images(root, "HR/{}.png")
    for name in {"LR_bicubic", "LR_unknown", track}:
        write_images(root, name + "/{}.png", 2)
    sources = open_dataset(root / subdirectory, root / track).list_sources(2)
    assert [source.files for source in sources] == [
        [root / "HR" / f"{n}.png", root / track / f"{n}.png"] for n in FACES
    ]


@pytest.mark.parametrize(
    ("corrupt", "parameter", "name"),
    [
        (lambda root: (root / "HR/a.png").unlink(), "hr", "LR/a.png"),
        (lambda root: (root / "LR/a.png").unlink(), "lr", "HR/a.png"),
        (lambda root: write_images(root, "HR/more/c{}.png"), "lr", "HR/more/ca.png"),
        (lambda root: write_images(root, "LR_unknown/{}.png", 2), "lr_directory", "HR/a.png"),
        (lambda root: Image.new("RGB", (15, 12)).save(root / "LR/ax4.png"), "lr", "HR/b.png"),
        (lambda root: write_images(root, "LR/{}x4.png", 3), "scale", "LR/ax4.png"),
        (lambda root: write_images(root, "GT/{}.png"), "name", "LR/a.png"),
        (lambda root: Image.new("RGB", (120, 96)).save(root / "LR/a.png"), "scale", "LR/a.png"),
        (lambda root: Image.new("RGB", (60, 48)).save(root / "LR/a.png"), "scale", "LR/a.png"),
        (lambda root: Image.new("RGB", (29, 24)).save(root / "LR/a.png"), "size", "LR/a.png"),
        (lambda root: Image.new("L", (30, 24)).save(root / "LR/a.png"), "format", "LR/a.png"),
    ],
)
def test_broken_pair_raises_with_its_path(root, corrupt, parameter, name):
    write_images(root, "HR/{}.png")
    write_images(root, "LR/{}.png", 2)
    corrupt(root)
    error = get_dataset_error(root)
    assert (error.parameter, error.value) == (parameter, root / name)


def test_mat_file_gives_the_same_pair_as_its_image(root):
    write_images(root, "images/{}.png")
    (root / "mat").mkdir()
    y_channel = rgb2ycbcr(FACES["a"])[..., 0].astype(float)
    savemat(root / "mat/a_x3.mat", {"im_gt_y": y_channel, "im_l_y": imresize(y_channel, 1 / 3)})
    expected, actual = (open_dataset(root / name).list_sources(3)[0].make_y_pair() for name in ("images", "mat"))
    assert np.array_equal(actual.hr_image, expected.hr_image)
    assert np.allclose(actual.lr_image, expected.lr_image)
    savemat(root / "mat/b.mat", {"im_gt_y": y_channel})
    assert get_dataset_error(root / "mat").value == root / "mat/b.mat"


def test_mat_file_with_bicubic_input_takes_its_scale_from_its_name(root):
    y_channel = rgb2ycbcr(FACES["a"])[..., 0].astype(float)
    savemat(root / "a_GT_x3.mat", {"im_gt_y": y_channel, "im_b_y": y_channel - 1})
    dataset = open_dataset(root)
    assert dataset.scales == [3]
    assert np.allclose(dataset.list_sources(3)[0].make_y_pair().lr_image, (y_channel - 1) / 255)


@pytest.mark.parametrize(("name", "expected"), [("set5", "Set5"), ("BSD100", "B100"), ("b100", "B100"), ("Set6", None)])
def test_public_dataset_names_ignore_case_and_have_aliases(name, expected):
    assert get_public_name(name) == expected


def test_fine_tuning_feeds_pre_upscaled_lr_images_unchanged(root):
    for index, image in enumerate(np.split(read_astronaut_image()[:96, 100:388, 0] // 2, 3, axis=1)):
        for name, pixels in ("sharp", image + 10), ("blurred", image):
            (root / name).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(root / name / f"{index}.png")
    recipe = replace(load_recipe("tune", []), patch_size=16)
    images = select_fine_tuning_images(recipe, [root / "sharp"], None, lr_directory=root / "blurred")
    (root / "held").mkdir()
    inputs, target = FineTuneDataset(recipe, split_validation_images(recipe, images, root / "held")).make_pair(0)
    assert target - inputs == pytest.approx(np.full((16, 16, 1), 10), abs=1e-3)
    assert open_dataset(root / "held").list_sources(2)[0].make_y_pair().is_pre_upscaled
    with pytest.raises(ArgumentError) as raised:
        select_fine_tuning_images(recipe, [root / "sharp"] * 2, None, lr_directory=root / "blurred")
    assert raised.value.parameter == "lr_directory"


@pytest.mark.parametrize(
    ("hr_pattern", "lr_pattern"),
    [("target/{}.png", "input/{}.png"), ("{}.png", "small/{}x2.png"), ("high/{}/im4.png", "low/{}/im4.png")],
)
def test_unlabeled_downscaled_copy_is_not_ground_truth(root, hr_pattern, lr_pattern):
    write_images(root, hr_pattern)
    write_images(root, lr_pattern, 2)
    error = get_dataset_error(root)
    assert (error.parameter, error.value) == ("role", root / lr_pattern.format("a"))


def test_different_images_of_one_name_are_ground_truth_at_any_size(root):
    for name, scale in ("a", 1), ("b", 2):
        (root / name).mkdir()
        Image.fromarray(imresize(FACES[name], 1 / scale)).save(root / name / "0.png")
    assert len(open_dataset(root).hr_paths) == 2


@pytest.mark.parametrize("name", ["BIx4", "BDx4", "val_sharp_bicubic/X4", "sequences_matlabLRx4"])
def test_directory_named_after_a_degradation_is_not_ground_truth(root, name):
    write_images(root / name, "{}.png", 4)
    assert get_dataset_error(root / name).parameter == "role"


def test_realsr_suffix_gives_the_scale_of_lr_images_at_hr_size(root):
    write_images(root, "{}_HR.png")
    write_images(root, "{}_LR4.png")
    assert open_dataset(root).scales == [4]


@pytest.mark.parametrize(
    ("hr_pattern", "pattern", "scale"), [("{}.png", "{}x2.png", 2), ("{}_GT.bmp", "{}_GT_x2.png", 1)]
)
def test_scaled_variant_beside_the_ground_truth_is_skipped(root, hr_pattern, pattern, scale):
    write_images(root, hr_pattern)
    write_images(root, pattern, scale)
    dataset = open_dataset(root)
    assert dataset.hr_paths == [root / hr_pattern.format(name) for name in FACES]
    assert dataset.skipped_paths == [root / pattern.format(name) for name in FACES]


def test_fine_tuning_rejects_a_directory_of_unlabeled_lr_images(root):
    write_images(root, "target/{}.png")
    write_images(root, "input/{}.png", 2)
    with pytest.raises(DatasetError) as raised:
        select_fine_tuning_images(load_recipe("tune", ["patch_size=16"]), [root / "target", root / "input"], None)
    assert (raised.value.parameter, raised.value.value) == ("role", root / "input/a.png")
