from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdcn.data.degradations import EverydayDegradation, apply_compression
from hdcn.data.photo import patches, resampling
from hdcn.data.photo.patches import PhotoPatchDataset
from hdcn.image_io.dihedral import apply_dihedral_transform
from hdcn.recipes.loader import load_recipe
from helpers import read_astronaut_image
from matlab_compat import imresize

RECIPE = load_recipe("photo", ["patch_size=24", "pages=2"])


@pytest.fixture(scope="module")
def dataset():
    return PhotoPatchDataset(RECIPE, [read_astronaut_image(), read_astronaut_image()[100:130, 200:250]])


@given(index=st.integers(0, 10**9))
def test_patch_depends_only_on_its_index(dataset, index):
    lr_patch, hr_patch = dataset.make_pair(index)
    assert (lr_patch.shape, lr_patch.dtype) == ((16, 16, 3), "u1")
    assert (hr_patch.shape, hr_patch.dtype) == ((24, 24, 3), "u1")
    np.testing.assert_equal(dataset.make_pair(index), (lr_patch, hr_patch))


def test_lr_patch_is_aligned_with_its_hr_patch(dataset):
    pairs = [dataset.make_pair(index) for index in range(200)]
    upscaled = np.array([imresize(lr_patch / 1, 2) for lr_patch, _ in pairs])
    hr_patches = np.array([hr_patch for _, hr_patch in pairs])
    errors = {
        (top, left): np.abs(upscaled[:, top : top + 24, left : left + 24] - hr_patches).mean()
        for top in (3, 4, 5)
        for left in (3, 4, 5)
    }
    assert min(errors, key=errors.get) == (4, 4)


def test_pixel_art_target_is_the_nearest_neighbor_upscale():
    dataset = PhotoPatchDataset(replace(RECIPE, flat_share=0.0, pixel_art_share=1.0), [read_astronaut_image()])
    for lr_patch, hr_patch in map(dataset.make_pair, range(10)):
        assert np.array_equal(lr_patch[2:-2, 2:-2].repeat(2, axis=0).repeat(2, axis=1), hr_patch)


def test_sharpening_changes_only_luma_and_chroma_blur_only_chroma():
    def measure_gradients(**shares):
        """Return the mean horizontal difference of luma and of chroma."""
        disabled = dict.fromkeys(
            ["page_share", "pixel_art_share", "one_bit_share", "crisp_share", "soft_colour_share"], 0
        )
        dataset = PhotoPatchDataset(replace(RECIPE, **disabled | shares), [read_astronaut_image()])
        hr_patches = np.array([dataset.make_pair(index)[1] for index in range(300)], float)
        luma = hr_patches @ [[0.299], [0.587], [0.114]]
        return np.array([np.abs(np.diff(values, axis=1)).mean() for values in (luma, hr_patches - luma)])

    luma_ratio, chroma_ratio = measure_gradients(crisp_share=1) / measure_gradients()
    assert luma_ratio > 1.25
    assert chroma_ratio == pytest.approx(1, abs=0.15)
    luma_ratio, chroma_ratio = measure_gradients(soft_colour_share=1) / measure_gradients()
    assert luma_ratio == pytest.approx(1, abs=0.15)
    assert chroma_ratio < 0.75


@given(st.integers(1, 98), st.booleans(), st.integers(30, 100))
def test_opencv_jpeg_equals_pillows(quality, subsample_chroma, size):
    image = read_astronaut_image()[100 : 100 + size, 200 : 200 + size]
    expected = apply_compression(image, "JPEG", quality=quality, subsampling="4:2:0" if subsample_chroma else "4:4:4")
    assert np.array_equal(patches._apply_jpeg(image, quality, subsample_chroma=subsample_chroma), expected)


@pytest.mark.parametrize("transform", range(8))
def test_opencv_dihedral_transform_equals_numpys(transform):
    image = read_astronaut_image()[:9, :9]
    assert np.array_equal(patches._transform_image(image, transform), apply_dihedral_transform(image, transform))


def make_noise_image(size):
    """Its extreme values make the filters overshoot at both ends of the range."""
    return np.random.default_rng(size).choice(np.array([0, 1, 127, 254, 255], np.uint8), (size, size, 3))


@pytest.mark.parametrize("size", [80, 148, 184])  # the crops of RECIPE, photo and photo-gpu
def test_lanczos_resize_equals_opencvs_at_every_zoom(size):
    for image in map(make_noise_image, range(size // 4, size * 5 // 4 + 1)):
        expected = cv2.resize(image, (size, size), interpolation=cv2.INTER_LANCZOS4)
        assert np.array_equal(resampling.resize_lanczos(image, size), expected)


@given(st.sampled_from(patches._FILTERS), st.integers(28, 160))
def test_downscale_equals_pillows(filter_name, lr_size):
    image = make_noise_image(2 * lr_size)
    expected = EverydayDegradation(filter_name)(image, 2)
    assert np.array_equal(resampling.downscale_with_filter(image, filter_name), expected)


def test_patches_are_the_same_without_numba(dataset, monkeypatch):
    expected = [dataset.make_pair(index) for index in range(300)]
    monkeypatch.setattr(patches, "_HAS_NUMBA", False)
    np.testing.assert_equal([dataset.make_pair(index) for index in range(300)], expected)


def test_quantization_equals_numpys_rounding_and_clipping():
    values = np.arange(-300, 1200, dtype=np.float32).reshape(-1, 10, 3) / 4
    assert np.array_equal(patches._quantize(values), np.rint(values).clip(0, 255))
