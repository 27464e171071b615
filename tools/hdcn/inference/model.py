"""The Python interface: `hdcn.Model` and `hdcn.upscale`."""

import threading
from functools import cache
from typing import Literal, get_args

import numpy as np
from PIL import Image

from hdcn.errors import ArgumentError
from hdcn.image_io.pil import resize_pil_image
from hdcn.image_io.pixels import has_known_range
from hdcn.inference.cascade import Size, count_output_pixels
from hdcn.inference.engines import Engine, Precision, check_engine_options
from hdcn.inference.engines.choose import is_long_job
from hdcn.inference.periodic import upscale_periodic_image
from hdcn.inference.sizes import TargetSize
from hdcn.inference.tiling import PixelCallback, check_tile_size
from hdcn.inference.upscaler import Upscaler, open_deploy_upscaler, open_upscaler
from hdcn.models.loading import PRETRAINED, load_weights
from hdcn.utils.arguments import check_choice, check_flag
from hdcn.utils.arrays import Array
from hdcn.utils.paths import StrPath

Edge = Literal["default", "wrap"]


class Model:
    """Loaded weights, for any number of images.

    Args:
        weights: A pretrained model ("photo", the default, "hdcn" or "paper"), a weights file or a run directory.
        engine: The library that runs the network.
        precision: "auto" lets 8-bit images use bf16, or int8 for an RGB network, where the hardware supports it.
            Other images always use fp32.
        tile: The tile size in output pixels. Smaller tiles need less memory.
        deploy: A deploy prototxt for the caffemodel `weights`, to run any Y-channel net in real Caffe.

    Raises:
        ArgumentError: An argument has an invalid type or value.
        WeightsError: The weights cannot be loaded, or do not fit `deploy`.
    """

    def __init__(
        self,
        weights: StrPath | None = None,
        *,
        engine: Engine = "auto",
        precision: Precision = "auto",
        tile: int | None = None,
        deploy: StrPath | None = None,
    ) -> None:
        check_engine_options(engine, precision)
        check_tile_size(tile)
        self._precision = precision
        self._lock = threading.Lock()
        self._engine = engine
        self._tile = tile
        self._upscalers: dict[tuple[str, bool], Upscaler] = {}
        self._deploy_upscaler = None
        if deploy is None:
            self._loaded = load_weights(PRETRAINED["photo"] if weights is None else weights)
        else:
            self._deploy_upscaler = open_deploy_upscaler(deploy, weights, engine, precision, tile)

    def upscale[AnyImage: (Array, Image.Image)](
        self,
        image: AnyImage,
        scale: float | None = None,
        *,
        width: int | None = None,
        height: int | None = None,
        ensemble: bool = False,
        edge: Edge = "default",
    ) -> AnyImage:
        """Upscale `image` by `scale` (default: 2), or to an output `width` or `height`.

        Args:
            image: An array of shape (height, width) or (height, width, channels): gray or RGB, with or without
                straight alpha, as uint8, uint16 or floats in [0, 1]. The result has the same dtype and channels.
                For a PIL image the result is a PIL image in mode L, LA, RGB, RGBA or I;16, with its profile and EXIF.
            ensemble: Average over the 8 flips and rotations, at 8 times the cost.
            edge: "wrap" pads the image periodically, so that a seamless texture stays seamless.

        Raises:
            ArgumentError: An argument has an invalid type or value, or the output exceeds the size limits.
        """
        target = TargetSize(scale, width, height)
        check_choice("edge", edge, get_args(Edge))
        check_flag("ensemble", ensemble)

        def upscale_to_target(pixels: Array) -> Array:
            output_size = target.compute_output_size(pixels.shape[:2])
            return self.upscale_pixels(pixels, output_size, ensemble=ensemble, edge=edge)

        if isinstance(image, Image.Image):
            return resize_pil_image(image, upscale_to_target)
        sr_image = upscale_to_target(_validate_image(image))
        return sr_image[..., 0] if image.ndim == 2 else sr_image

    def upscale_pixels(
        self,
        pixels: Array,
        output_size: Size,
        progress_callback: PixelCallback | None = None,
        *,
        ensemble: bool,
        edge: Edge,
        job_pixel_count: int = 0,
    ) -> Array:
        """`upscale` without validation, for an array of shape (height, width, channels).

        `job_pixel_count` is the `count_output_pixels` of a batch that the image is part of.
        """
        pixel_count = max(job_pixel_count, count_output_pixels(pixels.shape[:2], output_size))
        upscaler = self.get_upscaler(pixels.dtype, 8 * pixel_count if ensemble else pixel_count)
        if edge == "wrap":
            return upscale_periodic_image(upscaler, pixels, output_size, progress_callback, ensemble=ensemble)
        return upscaler.upscale_image(pixels, output_size, progress_callback, ensemble=ensemble)

    def get_upscaler(self, dtype: np.dtype, pixel_count: int = 0) -> Upscaler:
        """Return the upscaler for a job of `pixel_count` output pixels of `dtype`. Its engine starts on first use."""
        if self._deploy_upscaler:
            return self._deploy_upscaler
        precision = self._precision if dtype == np.uint8 else "fp32"
        long_job = self._engine == "auto" and is_long_job(self._loaded.architecture, pixel_count)
        with self._lock:
            if (precision, long_job) not in self._upscalers:
                upscaler = open_upscaler(self._loaded.weights, self._engine, precision, self._tile, long_job=long_job)
                self._upscalers[precision, long_job] = upscaler
            return self._upscalers[precision, long_job]


def upscale[AnyImage: (Array, Image.Image)](
    image: AnyImage,
    scale: float | None = None,
    *,
    width: int | None = None,
    height: int | None = None,
    ensemble: bool = False,
    edge: Edge = "default",
) -> AnyImage:
    """`Model.upscale` with the pretrained photo model, which stays loaded between calls."""
    return _get_default_model().upscale(image, scale, width=width, height=height, ensemble=ensemble, edge=edge)


@cache
def _get_default_model() -> Model:
    return Model()


def _validate_image(image: object) -> Array:
    """Return `image` as height x width x channels, or raise ArgumentError."""
    if not isinstance(image, np.ndarray):
        message = f"image must be a NumPy array or a PIL image, not {type(image).__name__}"
        raise ArgumentError(message, parameter="image", value=type(image))
    pixels = np.asarray(image)  # a subclass such as np.matrix indexes differently
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        message = f"image must have shape (height, width) or (height, width, 1 to 4 channels), not {image.shape}"
        raise ArgumentError(message, parameter="image", value=image.shape)
    if has_known_range(pixels):
        return pixels
    if pixels.dtype.kind == "f":
        message = f"a float image must be in [0, 1], not in [{pixels.min():g}, {pixels.max():g}]"
    else:
        message = f"image must have dtype uint8, uint16 or float, not {pixels.dtype}"
    raise ArgumentError(message, parameter="image", value=pixels.dtype)
