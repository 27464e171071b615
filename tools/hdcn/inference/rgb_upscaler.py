"""The upscaler for the photo network, which maps an RGB LR image to an SR image of twice its size."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from hdcn.image_io.pixels import get_max_value, is_transparent, store_pixels
from hdcn.inference.alpha import extract_color, remove_alpha_noise
from hdcn.inference.cascade import Size, run_cascade
from hdcn.inference.engines.runtime import InferenceEngine
from hdcn.inference.ensemble import average_images, run_self_ensemble
from hdcn.inference.lazy_channels import resize_image
from hdcn.inference.tiling import Network, PixelCallback, Span, Tiling, plan_tiling
from hdcn.models.architecture import SCALE, Architecture
from hdcn.utils.arrays import Array


class RgbUpscaler:
    """An `Upscaler` for an RGB network. See `open_upscaler` for the arguments.

    The output of each pass is clipped and rounded to the image's dtype, as the network's training inputs were.
    """

    def __init__(self, engine: InferenceEngine, architecture: Architecture, tile: int | None, parallel: bool) -> None:
        self.engine = engine
        input_tile = -(-int(tile) // SCALE) if tile else None
        self.tiling: Tiling = plan_tiling(engine, architecture.receptive_radius, input_tile, parallel)
        self._input_padding = architecture.input_padding

    def upscale_y_channel(
        self,
        lr_image: Array,
        output_size: Size,
        progress_callback: PixelCallback | None = None,
        *,
        ensemble: bool = False,
    ) -> Array:
        """See `Upscaler`. The channel is upscaled as a gray image, and clipped to [0, 1]."""
        gray_image = lr_image[..., None].astype(np.float32)
        return self.upscale_image(gray_image, output_size, progress_callback, ensemble=ensemble)[..., 0]

    def upscale_image(
        self,
        lr_image: Array,
        output_size: Size,
        progress_callback: PixelCallback | None = None,
        *,
        ensemble: bool = False,
    ) -> Array:
        """See `Upscaler`. Alpha goes through the network as a gray image."""
        network = partial(run_self_ensemble, self.engine) if ensemble else self.engine
        run_pass = partial(self._run_pass, network=network, progress_callback=progress_callback)

        def upscale_channels(pixels: Array) -> Array:
            return run_cascade(pixels, pixels.shape[:2], output_size, run_pass, downscale=resize_image)

        color = extract_color(lr_image)
        sr_color = _upscale_with_gain(color[..., :1] if _is_gray(color) else color, upscale_channels)
        if sr_color.shape[2] == lr_image.shape[2]:
            return sr_color

        sr_image = np.full((*output_size, lr_image.shape[2]), get_max_value(lr_image), lr_image.dtype)
        sr_image[..., : color.shape[2]] = sr_color
        if is_transparent(lr_image):
            alpha = lr_image[..., -1:]
            network_alpha = _upscale_with_gain(alpha, upscale_channels)
            sr_image[..., -1:] = remove_alpha_noise(network_alpha, resize_image(alpha, output_size))
        return sr_image

    def _run_pass(
        self, lr_image: Array, output_size: Size, network: Network, progress_callback: PixelCallback | None
    ) -> Array:
        """Upscale 1 or 3 channels by 2. Gray is input as three equal channels, and output as their mean."""
        height, width, channel_count = lr_image.shape
        radius = self.tiling.receptive_radius
        padding = [(self._input_padding, self._input_padding)] * 2 + [(0, 0)]
        sr_image = np.empty((*output_size, channel_count), lr_image.dtype)

        def upscale_tile(rows: Span, columns: Span) -> int:
            top, bottom = rows
            left, right = columns
            first_row = max(0, top - radius)
            first_column = max(0, left - radius)
            lr_tile = np.pad(lr_image[first_row : bottom + radius, first_column : right + radius], padding, "edge")
            sr_tile = network(lr_tile.repeat(3, axis=2) if channel_count == 1 else lr_tile)

            target = sr_image[SCALE * top : SCALE * bottom, SCALE * left : SCALE * right]
            target_height, target_width, _ = target.shape
            sr_tile = sr_tile[SCALE * (top - first_row) :, SCALE * (left - first_column) :]
            sr_tile = sr_tile[:target_height, :target_width]
            target[...] = average_images(np.split(sr_tile, 3, axis=2)) if channel_count == 1 else sr_tile
            return target_height * target_width

        tiles = list(product(self.tiling.split_rows(height), self.tiling.split_columns(width)))
        self.tiling.process_tiles(upscale_tile, tiles, progress_callback)
        return sr_image


def _is_gray(color: Array) -> bool:
    return all((row == row[:, :1]).all() for row in color)


def _upscale_with_gain(pixels: Array, upscale: Callable[[Array], Array]) -> Array:
    """Upscale a dark 16-bit or float image multiplied by a power of two, and divide the result by it.

    Cameras and microscopes store 10 or 12 bits in 16, and the network would treat such a signal as noise.
    """
    if pixels.dtype == np.uint8:
        return upscale(pixels)
    max_value = get_max_value(pixels)
    peak = float(pixels.max()) / max_value
    if not 2**-14 < peak < 0.25:
        return upscale(pixels)
    gain = 2 ** int(-np.log2(peak) - 0.25)  # leaves headroom for overshoot at edges
    sr_image = upscale((pixels * gain).astype(pixels.dtype, copy=False))  # astype restores the byte order
    for row in sr_image:
        store_pixels(row / (gain * max_value), row)
    return sr_image
