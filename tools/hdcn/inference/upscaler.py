"""The interface of an upscaler, and the choice between the Y-channel upscaler and the RGB upscaler."""

from pathlib import Path
from typing import Protocol

from hdcn.errors import ArgumentError
from hdcn.inference.cascade import Size
from hdcn.inference.engines import check_engine_options
from hdcn.inference.engines.choose import open_engine
from hdcn.inference.engines.runtime import InferenceEngine
from hdcn.inference.luma_upscaler import LumaUpscaler
from hdcn.inference.rgb_upscaler import RgbUpscaler
from hdcn.inference.tiling import PixelCallback, Tiling, check_tile_size, plan_tiling
from hdcn.models.architecture import SCALE
from hdcn.models.loading import load_weights, resolve_weights_path
from hdcn.models.weights import Weights, infer_architecture
from hdcn.utils.arguments import convert_path_argument
from hdcn.utils.arrays import Array
from hdcn.utils.paths import StrPath

_UNTILED_LENGTH = 2**31
_ASSUMED_RECEPTIVE_RADIUS = 32  # of a net that cannot be tiled; it sets only the width of periodic padding


class Upscaler(Protocol):
    """A network on an engine, for any number of images, from any thread.

    In both methods, `ensemble` averages every pass over the 8 dihedral transforms of its input, and both raise
    WeightsError if the network outputs NaN or infinity.
    """

    engine: InferenceEngine
    tiling: Tiling

    def upscale_y_channel(
        self,
        lr_image: Array,
        output_size: Size,
        progress_callback: PixelCallback | None = None,
        *,
        ensemble: bool = False,
    ) -> Array:
        """Upscale a height x width array of floats in [0, 1] to a float32 array of `output_size`."""

    def upscale_image(
        self,
        lr_image: Array,
        output_size: Size,
        progress_callback: PixelCallback | None = None,
        *,
        ensemble: bool = False,
    ) -> Array:
        """Upscale height x width x channels: gray or RGB, with or without straight alpha.

        The dtype is uint8, uint16 or a float in [0, 1]. The result has the same dtype, and is clipped to its range.
        """


def open_upscaler(
    weights: Weights,
    engine: str,
    precision: str,
    tile: int | None = None,
    *,
    parallel: bool = True,
    single_pass: bool = False,
    long_job: bool = True,
) -> Upscaler:
    """Start `engine` with `weights`, and return the upscaler for their architecture.

    Args:
        tile: The tile size in output pixels, or None for the engine's preferred size.
        parallel: Whether tiles run in threads. Pass False if the caller has a thread for each image.
        single_pass: Upscale to the output size by bicubic and run the network once, as multi-scale VDSR does.
        long_job: Whether the engine "auto" may be one that starts slowly. See `is_long_job`.

    Raises:
        ArgumentError: An argument is invalid, or `single_pass` is set for an RGB network.
        EngineError, MissingDependencyError: The engine cannot start.
    """
    check_tile_size(tile)
    architecture = infer_architecture(weights)
    if architecture.upscale_factor == 1:
        runtime = open_engine(weights, engine, precision, long_job=long_job)
        tiling = plan_tiling(runtime, architecture.receptive_radius, tile, parallel)
        return LumaUpscaler(runtime, tiling, single_pass=single_pass)
    if single_pass:
        message = f"an RGB network upscales only by {SCALE}, so it must be cascaded and cannot run in a single pass"
        raise ArgumentError(message, parameter="single_pass", value=single_pass)
    return RgbUpscaler(open_engine(weights, engine, precision, long_job=long_job), architecture, tile, parallel)


def open_deploy_upscaler(
    deploy: StrPath,
    weights: StrPath | None,
    engine: str = "auto",
    precision: str = "auto",
    tile: int | None = None,
    *,
    single_pass: bool = False,
) -> Upscaler:
    """Return a Y-channel upscaler that runs the prototxt `deploy` with the caffemodel `weights` in real Caffe, in fp32.

    The net must map the bicubic upscale, in [0, 1], to the SR image. One with an unknown receptive field is not tiled.

    Raises:
        ArgumentError: `weights` is None, or `engine`, `precision` or `tile` cannot be honored.
        WeightsError: A file is missing, or the two do not describe such a net.
        EngineError: Caffe cannot start.
    """
    from hdcn.inference.engines.caffe_runtime import DeployRuntime

    prototxt = convert_path_argument("deploy", deploy)
    check_engine_options(engine, precision)
    check_tile_size(tile)
    if engine not in ("auto", "caffe"):
        message = f"a deploy prototxt runs only on engine=caffe, not engine={engine}"
        raise ArgumentError(message, "engine", parameter="engine", value=engine)
    if precision == "int8":
        message = "a deploy prototxt runs only in precision=fp32, not precision=int8"
        raise ArgumentError(message, "precision", parameter="precision", value=precision)

    runtime = DeployRuntime(prototxt, resolve_deploy_caffemodel(weights))
    if runtime.receptive_radius is not None:
        tiling = plan_tiling(runtime, runtime.receptive_radius, tile, parallel=False)
    elif tile is None:
        tiling = Tiling(_UNTILED_LENGTH, _UNTILED_LENGTH, _ASSUMED_RECEPTIVE_RADIUS, thread_count=1)
    else:
        message = f"{prototxt} has a layer with an unknown receptive field, so it cannot run with tile={tile}"
        raise ArgumentError(message, "tile", parameter="tile", value=tile)
    return LumaUpscaler(runtime, tiling, single_pass=single_pass)


def resolve_deploy_caffemodel(weights: StrPath | None) -> Path:
    """Return the caffemodel that `weights` names. Raises ArgumentError for None, and as `load_weights` does."""
    if weights is None:
        raise ArgumentError("a deploy prototxt needs its caffemodel as weights", "weights", parameter="weights")
    path = resolve_weights_path(weights)
    return load_weights(path).path if path.is_dir() else path
