"""The photo recipe's patches: cropped from photographs and synthetic images, augmented, and degraded like real images.

Runs resume on these patches, so their bits must not change: that fixes the order of the random draws and the
floating-point type of each step. NumPy is slow to broadcast over three channels, so OpenCV does the channel handling.
"""

import cv2
import numpy as np
from numpy.random import Generator

from hdcn.data.degradations import EverydayDegradation, apply_compression
from hdcn.data.photo.synthetic import draw_page, draw_pixel_art, draw_print_page
from hdcn.models.architecture import SCALE
from hdcn.recipes.schema import PhotoRecipe
from hdcn.utils.arrays import Array
from hdcn.utils.dependencies import is_importable

_HAS_NUMBA = is_importable("numba")  # without it, OpenCV and Pillow give the same pixels more slowly
if _HAS_NUMBA:
    from hdcn.data.photo import resampling

type Pair = tuple[Array, Array]  # the LR image and the HR image, uint8 RGB

_FILTERS = ("bicubic", "box", "Lanczos", "bilinear")
_FILTER_CDF = np.cumsum([0.27, 0.31, 0.27, 0.15])
_FILTER_RADIUS = 4  # LR pixels around a patch, so that it is downscaled as if within its whole image
_JPEG_BLOCK_SIZE = 16  # with chroma subsampling; a patch may lie anywhere on that grid
_ROTATIONS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
_FULL_DETAIL = 6.0  # the mean difference of adjacent pixels, in gray levels, from which a crop is always accepted


class PhotoPatchDataset:
    """Samples patches from `photos`, which are H x W x 3 of uint8. A patch depends only on the recipe and its index."""

    def __init__(self, recipe: PhotoRecipe, photos: list[Array]) -> None:
        self._recipe = recipe
        self._photos = photos
        self._input_padding = recipe.architecture.input_padding
        self._crop_size = recipe.patch_size + SCALE * (2 * (self._input_padding + _FILTER_RADIUS) + _JPEG_BLOCK_SIZE)
        shares = [recipe.flat_share, recipe.pixel_art_share, recipe.one_bit_share, recipe.page_share]
        self._source_cdf = np.cumsum(shares)
        rng = np.random.default_rng([recipe.seed, 4])
        self._pages = [draw_page(rng) for _ in range(recipe.pages)]
        self._sprites = [draw_pixel_art(rng, _choose_image(rng, photos)) for _ in self._pages[::2]]
        self._print_pages = [draw_print_page(rng) for _ in self._pages[::4]]

    def make_pair(self, index: int) -> Pair:
        """Return the LR patch, with the model's input padding on each side, and the HR patch of `patch_size`."""
        rng = np.random.default_rng([self._recipe.training_seed, 5, index])
        sources = [self._sample_ramp, self._sample_sprite, self._sample_one_bit, self._sample_page, self._sample_photo]
        lr_image, hr_image = sources[self._source_cdf.searchsorted(rng.random())](rng)
        padding = self._input_padding
        patch_size = self._recipe.patch_size
        top, left = (_FILTER_RADIUS + padding + rng.integers(_JPEG_BLOCK_SIZE, size=2)).tolist()
        end = patch_size // SCALE + padding
        lr_patch = lr_image[top - padding : top + end, left - padding : left + end]
        return lr_patch, hr_image[SCALE * top :, SCALE * left :][:patch_size, :patch_size]

    def _sample_photo(self, rng: Generator) -> Pair:
        size = self._crop_size
        zoom = np.exp(rng.uniform(np.log(self._recipe.least_zoom), np.log(self._recipe.most_zoom)))
        crop = _sample_detailed_crop(rng, self._photos, size if rng.random() < 0.3 else round(size / zoom))
        hr_image = self._augment_photo(rng, _resize_crop(crop, size))
        return self._degrade(rng, _transform_image(hr_image, int(rng.integers(8))))

    def _augment_photo(self, rng: Generator, image: Array) -> Array:
        recipe = self._recipe
        values = image.astype(np.float32)
        if rng.random() < recipe.recoloured_share:
            channels = cv2.split(values)
            values = cv2.merge([channels[index] for index in rng.permutation(3)])
            values *= rng.uniform(0.4, 1.15)
            values += rng.uniform(-10, 50)
        if rng.random() < recipe.grain_share:
            values += _sample_grain(rng, len(values))
        if rng.random() < recipe.crisp_share:
            strength = rng.uniform(0.3, 1.5)
            values += _to_rgb(strength * _apply_high_pass(_to_gray(values), rng.uniform(0.6, 1.4)))
        if rng.random() < recipe.soft_colour_share:
            values -= _apply_high_pass(values - _to_rgb(_to_gray(values)), rng.uniform(0.7, 1.6))
        return _quantize(values)

    def _sample_page(self, rng: Generator) -> Pair:
        return self._degrade(rng, _sample_detailed_crop(rng, self._pages, self._crop_size))

    def _sample_one_bit(self, rng: Generator) -> Pair:
        """As from a fax or a bitmap font. The HR image keeps its smooth edges.

        It loses the hairlines that the LR image lost, or the model would learn to hallucinate strokes.
        """
        hr_image = _sample_detailed_crop(rng, self._print_pages, self._crop_size)
        lr_image = (_downscale_with_filter(hr_image, "box") > rng.integers(108, 148)) * np.uint8(255)
        near_ink = cv2.erode(lr_image.repeat(SCALE, axis=0).repeat(SCALE, axis=1), np.ones((3, 3), np.uint8))
        hr_image = np.maximum(hr_image, near_ink)
        return (lr_image, hr_image) if rng.random() < 0.7 else (~lr_image, ~hr_image)

    def _sample_sprite(self, rng: Generator) -> Pair:
        hr_image = _sample_crop(rng, _choose_image(rng, self._sprites), self._crop_size, SCALE)
        return hr_image[::SCALE, ::SCALE], hr_image

    def _sample_ramp(self, rng: Generator) -> Pair:
        """A constant color, or with probability 0.5 a shallow gradient."""
        slopes = rng.normal(0, 0.3, (2, 1, 1, 1)) * rng.uniform(0.5, 1, 3) * (rng.random() < 0.5)
        offsets = (np.arange(self._crop_size) - self._crop_size / 2)[:, None]
        gradient = slopes[0] * offsets[:, None] + slopes[1] * offsets
        return self._degrade(rng, _quantize(np.rint(rng.integers(-32, 288, 3) + gradient)))

    def _degrade(self, rng: Generator, hr_image: Array) -> Pair:
        if rng.random() < self._recipe.grey_share:
            hr_image = _to_rgb(_to_gray(hr_image))
        return self._compress(rng, self._downscale(rng, hr_image)), hr_image

    def _downscale(self, rng: Generator, hr_image: Array) -> Array:
        if rng.random() < self._recipe.aliased_share:  # programs differ in which of the four pixels they keep
            top, left = rng.integers(SCALE, size=2)
            return hr_image[top::SCALE, left::SCALE]
        lr_image = _downscale_with_filter(hr_image, _FILTERS[_FILTER_CDF.searchsorted(rng.random(), "right")])
        if rng.random() < self._recipe.sharpened_share:
            values = lr_image.astype(np.float32)
            lr_image = _quantize(values + rng.uniform(0.3, 1.2) * _apply_high_pass(values, rng.uniform(0.6, 1.6)))
        return lr_image

    def _compress(self, rng: Generator, lr_image: Array) -> Array:
        recipe = self._recipe
        format_sample = rng.random()
        quality = round(rng.triangular(recipe.least_quality, 88, 98))
        if format_sample < recipe.webp_share:
            return apply_compression(lr_image, "WEBP", quality=quality, method=2)
        if format_sample < recipe.webp_share + recipe.jpeg_share:
            return _apply_jpeg(lr_image, quality, subsample_chroma=rng.random() < 0.85)
        return lr_image


def _sample_detailed_crop(rng: Generator, images: list[Array], size: int) -> Array:
    """Rejection sampling in proportion to the detail of a crop's center, up to a cap. Flat crops are rare."""
    while True:
        crop = _sample_crop(rng, _choose_image(rng, images), size)
        green = cv2.extractChannel(crop[size // 4 : -size // 4, size // 4 : -size // 4], 1)
        detail = _compute_mean_difference(green[1:], green[:-1]) + _compute_mean_difference(green[:, 1:], green[:, :-1])
        if rng.random() < 0.05 + detail / (2 * _FULL_DETAIL):
            return crop


def _compute_mean_difference(first: Array, second: Array) -> np.float32:
    return np.float32(cv2.norm(first, second, cv2.NORM_L1) / first.size)


def _sample_crop(rng: Generator, image: Array, size: int, alignment: int = 1) -> Array:
    """The crop's offsets are multiples of `alignment`. An image that is too small is mirrored."""
    top, left = (int(rng.integers(max(0, length - size) // alignment + 1)) * alignment for length in image.shape[:2])
    crop = image[top : top + size, left : left + size]
    if crop.shape[:2] == (size, size):
        return crop
    return np.pad(crop, [(0, size - len(crop)), (0, size - crop.shape[1]), (0, 0)], "symmetric")


def _resize_crop(crop: Array, size: int) -> Array:
    if len(crop) == size:
        return crop
    if len(crop) > 1.25 * size:
        return cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA)
    if _HAS_NUMBA:
        return resampling.resize_lanczos(crop, size)
    return cv2.resize(crop, (size, size), interpolation=cv2.INTER_LANCZOS4)


def _downscale_with_filter(hr_image: Array, filter_name: str) -> Array:
    if _HAS_NUMBA:
        return resampling.downscale_with_filter(hr_image, filter_name)
    return EverydayDegradation(filter_name)(hr_image, SCALE)


def _sample_grain(rng: Generator, size: int) -> Array:
    """Film grain or sensor noise: mostly in luma, and slightly wider than a pixel."""
    luma_noise, *channel_noises = cv2.split(rng.standard_normal((size, size, 4), np.float32))
    chroma_strength = rng.uniform(0, 0.6)
    noise = cv2.merge([luma_noise + chroma_strength * channel_noise for channel_noise in channel_noises])
    noise = cv2.GaussianBlur(noise, (0, 0), rng.uniform(0.3, 0.8))
    return noise * (np.exp(rng.uniform(np.log(0.7), np.log(5))) / noise.std())


def _transform_image(image: Array, transform: int) -> Array:
    """`apply_dihedral_transform` with a contiguous result, which NumPy is slow to make."""
    flipped = cv2.flip(image, 1) if transform >= 4 else image
    return cv2.rotate(flipped, _ROTATIONS[transform % 4]) if transform % 4 else flipped


def _apply_jpeg(image: Array, quality: int, *, subsample_chroma: bool) -> Array:
    """Gives the same pixels as Pillow, which also uses libjpeg-turbo but is slower on small images."""
    sampling = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420 if subsample_chroma else cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)
    return cv2.cvtColor(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)


def _apply_high_pass(values: Array, sigma: float) -> Array:
    blurred = cv2.GaussianBlur(values, (0, 0), sigma)
    return np.subtract(values, blurred, out=blurred)


def _to_gray(image: Array) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def _to_rgb(gray_image: Array) -> Array:
    return cv2.cvtColor(gray_image, cv2.COLOR_GRAY2RGB)


def _choose_image(rng: Generator, images: list[Array]) -> Array:
    return images[rng.integers(len(images))]


def _quantize(values: Array) -> Array:
    """Convert to float32, round halves to even, and clip to uint8."""
    return cv2.convertScaleAbs(cv2.max(values, 0.0))
