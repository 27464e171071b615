"""int8 inference with ONNX Runtime."""

from functools import cache, partial

import numpy as np

from hdcn.image_io.pixels import store_pixels
from hdcn.inference.engines import int8_model
from hdcn.inference.engines.onnx_runtime import ENGINE_NAME, MAX_THREAD_COUNT, OnnxRuntime, OnnxSession
from hdcn.inference.engines.runtime import InferenceEngine, ResidualRuntime, compute_detail_mask, compute_flat_mask
from hdcn.models.architecture import SCALE
from hdcn.models.formats import onnx_model
from hdcn.models.weights import Weights, infer_architecture
from hdcn.utils.arrays import Array
from hdcn.utils.machine import get_thread_count, has_cpu_feature
from matlab_compat import imresize, shave

_MIRROR_PADDING = 6  # the step to the zero padding overflows int8, so it is moved this many pixels outside the tile
_CALIBRATION_SIZE = 48  # of the LR image on which the activation ranges are measured

# Second differences of an input in [0, 1] above which the activations overflow, so that the tile runs in fp32.
_MAX_LUMA_CURVATURE = 0.4
_MAX_RGB_CURVATURE = 1.75
# Dithering overflows them at lower contrast. This bounds the sum over both axes, averaged over a block. It is at most
# 0.55 on downscaled validation photos, and 1.16 on a checkerboard of the grays 76 and 150.
_MAX_RGB_BLOCK_CURVATURE = 1.0
_BLOCK_SIZE = 16


def open_int8_runtime(weights: Weights) -> InferenceEngine:
    """Quantize `weights`, and return the int8 engine for their architecture."""
    return Int8RgbRuntime(weights) if infer_architecture(weights).channels == 3 else Int8LumaRuntime(weights)


def has_int8_dot_product() -> bool:
    """Return whether the CPU has VNNI or Arm's dot product. NumPy does not detect AVX-VNNI, so that is measured."""
    return has_cpu_feature("ASIMDDP") or (has_cpu_feature("AVX2") and not _has_saturating_products())


@cache
def _has_saturating_products() -> bool:
    """Without VNNI, x86 adds pairs of products in 16 bits, which two large weights overflow."""
    model, expected = int8_model.build_saturation_test_model()
    return bool(OnnxSession(model)(np.full((16, 3, 3), 255, np.uint8))[0].min() < expected)


class Int8LumaRuntime(ResidualRuntime):
    """The int8 engine for a Y-channel network. A tile with very sharp edges runs in fp32."""

    tile_size = (560, 560)

    def __init__(self, weights: Weights) -> None:
        super().__init__(infer_architecture(weights))
        self.name = f"{ENGINE_NAME}, int8"
        self.thread_count = min(get_thread_count(), MAX_THREAD_COUNT)
        scene = imresize(_draw_calibration_scene(channel_count=1), 1 / 4)
        bicubic_input = imresize((16 + 219 * scene) / 255, SCALE)
        ranges = _measure_activation_ranges(weights, bicubic_input, min_median_fraction=0.3, headroom=1.3)
        self._session = OnnxSession(int8_model.build_luma_model(weights, ranges, seven_bits=_has_saturating_products()))
        self._get_fp32_runtime = cache(partial(OnnxRuntime, weights))

    def compute_residual(self, inputs: Array) -> Array:
        """See `ResidualRuntime`."""
        if _compute_max_curvature(inputs) > _MAX_LUMA_CURVATURE:
            return self._get_fp32_runtime().compute_residual(inputs)
        padded = np.pad(inputs[0], _MIRROR_PADDING, mode="symmetric")
        residual = _crop_mirror_padding(self._session(padded[None])[0])
        return residual * compute_detail_mask(inputs, 4)  # quantization could shift a flat region by one gray level


class Int8RgbRuntime:
    """The int8 engine for an RGB network. The graph maps uint8 pixels to uint8 pixels, which saves work in NumPy.

    A tile with isolated black pixels on white or the reverse, as in 1-bit text, or with dithering runs in fp32.
    """

    tile_size = (400, 400)

    def __init__(self, weights: Weights) -> None:
        self.name = f"{ENGINE_NAME}, int8"
        self.thread_count = min(get_thread_count(), MAX_THREAD_COUNT)
        self._architecture = infer_architecture(weights)
        scene = _draw_calibration_scene(channel_count=3)
        lr_image = np.hstack([imresize(scene, 1 / 4).clip(0, 1), scene[::4, ::4]])  # with and without antialiasing
        ranges = _measure_activation_ranges(weights, lr_image, min_median_fraction=0.9, headroom=1.1)
        self._session = OnnxSession(int8_model.build_rgb_model(weights, ranges, seven_bits=_has_saturating_products()))
        self._get_fp32_runtime = cache(partial(OnnxRuntime, weights))

    def __call__(self, tile: Array) -> Array:
        """See `InferenceEngine`."""
        if tile.dtype != np.uint8:
            quantized_tile = np.empty(tile.shape, np.uint8)
            store_pixels(tile, quantized_tile)
            return self(quantized_tile) / np.float32(255)
        inputs = tile.transpose(2, 0, 1).astype(np.int16, order="C")
        if _overflows_rgb_network(inputs):
            return self._get_fp32_runtime()(tile)
        [sr_tile] = self._session(np.ascontiguousarray(tile))
        is_flat = compute_flat_mask(self._architecture, inputs)
        if is_flat.any():
            unpadded_tile = shave(tile, self._architecture.input_padding)
            for row, column in np.ndindex(SCALE, SCALE):
                np.copyto(sr_tile[row::SCALE, column::SCALE], unpadded_tile, where=is_flat[..., None])
        return sr_tile


def _overflows_rgb_network(inputs: Array) -> bool:
    """`inputs` is int16 from 0 to 255, of shape 3 x height x width."""
    vertical = np.abs(np.diff(inputs, 2, axis=1))
    horizontal = np.abs(np.diff(inputs, 2, axis=2))
    if max(vertical.max(), horizontal.max()) > 255 * _MAX_RGB_CURVATURE:
        return True
    curvature = vertical[:, :, 1:-1] + horizontal[:, 1:-1]
    channel_count, height, width = curvature.shape
    block_height = min(_BLOCK_SIZE, height)
    block_width = min(_BLOCK_SIZE, width)
    curvature = curvature[:, : height - height % block_height, : width - width % block_width]
    row_sums = curvature.reshape(channel_count, -1, block_height, curvature.shape[2]).sum(axis=2, dtype=np.int16)
    max_block_sum = row_sums.reshape(-1, block_width).sum(axis=1).max()
    return bool(max_block_sum > 255 * _MAX_RGB_BLOCK_CURVATURE * block_height * block_width)


def _compute_max_curvature(inputs: Array) -> float:
    return max(float(np.abs(np.diff(inputs, 2, axis)).max(initial=0)) for axis in (1, 2))


def _crop_mirror_padding(features: Array) -> Array:
    return features[:, _MIRROR_PADDING:-_MIRROR_PADDING, _MIRROR_PADDING:-_MIRROR_PADDING]


def _draw_calibration_scene(channel_count: int) -> Array:
    """Return a seeded synthetic image of edges and strokes in [0, 1], at 4 times the calibration size."""
    rng = np.random.default_rng(0)
    size = 4 * _CALIBRATION_SIZE
    y, x = np.mgrid[:size, :size] / size
    scene = np.ones((size, size, channel_count))
    for length in np.geomspace(0.4, 0.03, 40):
        top, left = rng.random(2)
        angle = rng.integers(8) * np.pi / 8
        along, across = (np.cos(axis) * (x - left) + np.sin(axis) * (y - top) for axis in (angle, angle + np.pi / 2))
        stroke = (abs(along) < length + 0.05) & (abs(across) < length * rng.random() ** 2 + 0.01)
        colors = [np.zeros(channel_count), np.ones(channel_count), rng.random(channel_count)]
        scene[stroke] = colors[rng.integers(3)]
    return scene


def _measure_activation_ranges(
    weights: Weights, image: Array, *, min_median_fraction: float, headroom: float
) -> list[Array]:
    """Return the maximum of each ReLU channel on `image`, times `headroom`.

    A channel that `image` hardly activates gets `min_median_fraction` of its layer's median range.
    """
    session = OnnxSession(onnx_model.build_activations_model(weights))
    activations = session(image.transpose(2, 0, 1).astype(np.float32, order="C"))
    ranges = []
    for features in activations[:-1]:
        maxima = _crop_mirror_padding(features).max(axis=(1, 2))
        ranges.append(np.maximum(maxima, max(min_median_fraction * np.median(maxima), 1e-6)) * headroom)
    return ranges
