"""The upscaler of the paper: the network refines the bicubic upscale of the Y channel, and chroma stays bicubic."""

from functools import partial

import numpy as np

from hdcn.image_io.pixels import get_max_value, has_alpha, is_transparent, store_pixels
from hdcn.inference.alpha import extract_color, remove_alpha_noise
from hdcn.inference.cascade import Size, run_cascade
from hdcn.inference.engines.runtime import InferenceEngine
from hdcn.inference.ensemble import run_self_ensemble
from hdcn.inference.lazy_channels import ArrayChannel, LazyChannel, NetworkChannel, ResizedChannel, list_row_bands
from hdcn.inference.tiling import PixelCallback, Tiling
from hdcn.utils.arrays import Array
from matlab_compat import rgb2ycbcr, ycbcr2rgb

# The network is trained on the studio-range Y of MATLAB's rgb2ycbcr, from 16 to 235.
_Y_OFFSET = np.float32(16 / 255)
_Y_RANGE = np.float32(219 / 255)


class LumaUpscaler:
    """An `Upscaler` for a network that maps a bicubic-upscaled Y channel to an SR image of the same size.

    Nothing is rounded or clipped between passes. See `open_upscaler` for `single_pass`.
    """

    def __init__(self, engine: InferenceEngine, tiling: Tiling, *, single_pass: bool) -> None:
        self.engine = engine
        self.tiling = tiling
        self._single_pass = single_pass

    def upscale_y_channel(
        self,
        lr_image: Array,
        output_size: Size,
        progress_callback: PixelCallback | None = None,
        *,
        ensemble: bool = False,
    ) -> Array:
        """See `Upscaler`. The result is not clipped."""
        sr_channel = self._upscale_channel(ArrayChannel(lr_image), output_size, progress_callback, ensemble)
        return sr_channel.read_rows(0, output_size[0])

    def upscale_image(
        self,
        lr_image: Array,
        output_size: Size,
        progress_callback: PixelCallback | None = None,
        *,
        ensemble: bool = False,
    ) -> Array:
        """See `Upscaler`. Alpha goes through the network as a gray image."""

        def upscale_channel(channel: LazyChannel) -> LazyChannel:
            return self._upscale_channel(channel, output_size, progress_callback, ensemble)

        color = extract_color(lr_image)
        is_rgb = color.shape[2] == 3
        if is_rgb:
            y_channel = upscale_channel(ArrayChannel(color, _convert_rgb_to_y))
            chroma = ResizedChannel(ArrayChannel(color, _convert_rgb_to_chroma), output_size)
        else:
            y_channel = upscale_channel(ArrayChannel(color[..., 0], _convert_gray_to_y))

        has_transparency = is_transparent(lr_image)
        if has_transparency:
            network_alpha = upscale_channel(ArrayChannel(lr_image[..., -1], _convert_gray_to_y))
            bicubic_alpha = ResizedChannel(ArrayChannel(lr_image[..., -1], _normalize_pixels), output_size)

        sr_image = np.empty((*output_size, lr_image.shape[2]), lr_image.dtype)
        for top, bottom in list_row_bands(output_size):
            band = sr_image[top:bottom]
            y_rows = y_channel.read_rows(top, bottom)
            if is_rgb:
                store_pixels(ycbcr2rgb(np.stack([y_rows, *chroma.read_rows(top, bottom)], axis=2)), band[..., :3])
            else:
                store_pixels(_convert_y_to_gray(y_rows), band[..., 0])
            if has_transparency:
                alpha_rows = _convert_y_to_gray(network_alpha.read_rows(top, bottom))
                store_pixels(remove_alpha_noise(alpha_rows, bicubic_alpha.read_rows(top, bottom)), band[..., -1])
            elif has_alpha(lr_image):
                band[..., -1] = get_max_value(lr_image)
        return sr_image

    def _upscale_channel(
        self, lr_channel: LazyChannel, output_size: Size, progress_callback: PixelCallback | None, ensemble: bool
    ) -> LazyChannel:
        network = partial(run_self_ensemble, self.engine) if ensemble else self.engine

        def run_pass(channel: LazyChannel, size: Size) -> LazyChannel:
            bicubic_input = ResizedChannel(channel, size)
            return NetworkChannel(bicubic_input, network, self.tiling, progress_callback)

        if self._single_pass:
            return run_pass(lr_channel, output_size)
        return run_cascade(lr_channel, lr_channel.size, output_size, run_pass, downscale=ResizedChannel)


def _normalize_pixels(pixels: Array) -> Array:
    return np.divide(pixels, get_max_value(pixels), dtype=np.float32)


def _convert_rgb_to_y(pixels: Array) -> Array:
    return rgb2ycbcr(_normalize_pixels(pixels))[..., 0]


def _convert_rgb_to_chroma(pixels: Array) -> Array:
    """Return Cb and Cr as 2 x height x width."""
    return np.moveaxis(rgb2ycbcr(_normalize_pixels(pixels)), 2, 0)[1:].copy()


def _convert_gray_to_y(pixels: Array) -> Array:
    """Return the Y channel that an RGB image with three equal channels would have."""
    return _normalize_pixels(pixels) * _Y_RANGE + _Y_OFFSET


def _convert_y_to_gray(y_channel: Array) -> Array:
    return (y_channel - _Y_OFFSET) / _Y_RANGE
