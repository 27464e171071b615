"""`hdcn demo`: shards, three stages of training and the benchmark, on the sample images."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from hdcn.data.shard_builder import build_shards
from hdcn.errors import EngineError
from hdcn.evaluation.benchmark import bench
from hdcn.evaluation.results import OutputFiles, Scores
from hdcn.experiments.figures import Box, encode_contact_sheet
from hdcn.inference.model import Model
from hdcn.models.architecture import SCALE
from hdcn.recipes.loader import DEMO
from hdcn.recipes.schema import STAGES
from hdcn.training.config import TrainingConfig
from hdcn.training.runner import run_training
from hdcn.utils.outputs import check_output_paths, write_output
from hdcn.utils.paths import SAMPLES_DIRECTORY
from hdcn.utils.progress import ProgressCallback, StopCallback, logger
from matlab_compat import imresize

_MIN_GAIN = 1.0  # dB over bicubic at x2
_TEST_DIRECTORY = SAMPLES_DIRECTORY / "test"
_DATASET_NAME = "samples"
_CROP = Box(110, 250, 180, 180)  # of astronaut.png


def run_demo(
    output_directory: Path,
    engine: str,
    *,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    stop: StopCallback | None = None,
) -> Scores:
    """Write data/, run/, bench.json and before-after.png in `output_directory`, and return the scores.

    Raises:
        OutputExistsError: One of those files may not be replaced.
        EngineError: The trained model is less than 1 dB above bicubic at x2.
    """
    data_directory = output_directory / "data"
    run_directory = output_directory / "run"
    figure_path = output_directory / "before-after.png"
    score_files = OutputFiles({"json": output_directory / "bench.json"}, [], overwrite)
    check_output_paths([figure_path], overwrite=overwrite)

    build_shards(DEMO, [SAMPLES_DIRECTORY / "train"], data_directory, overwrite=overwrite, progress=progress)
    config = TrainingConfig(DEMO, run_directory, engine, data=data_directory, validation=str(_TEST_DIRECTORY))
    for stage in STAGES:
        run_training(replace(config, stage=stage), progress, stop)

    scores = bench(run_directory, sets=_TEST_DIRECTORY, scales=[2, 4], progress=progress)
    scores = replace(scores, rows=[replace(row, set=_DATASET_NAME) for row in scores.rows])
    score_files.write(scores)
    write_output(figure_path, _draw_before_and_after(Model(run_directory, precision="fp32")))

    gain = scores.row("model", _DATASET_NAME, SCALE).psnr - scores.row("bicubic", _DATASET_NAME, SCALE).psnr
    if gain < _MIN_GAIN:
        message = f"the demo's model is {gain:+.2f} dB from bicubic, and should gain at least {_MIN_GAIN} dB"
        raise EngineError(message, "engine", parameter="gain", value=gain)
    logger.info(
        f"The demo's model beats bicubic by {gain:.2f} dB on images that it did not train on. See {figure_path}"
    )
    return scores


def _draw_before_and_after(model: Model) -> bytes:
    with Image.open(_TEST_DIRECTORY / "astronaut.png") as image:
        hr_image = np.asarray(image)
    lr_image = imresize(hr_image, 1 / SCALE)
    images = {
        f"bicubic x{SCALE}": imresize(lr_image, SCALE),
        f"HDCN x{SCALE}": model.upscale(lr_image, SCALE),
        "ground truth": hr_image,
    }
    return encode_contact_sheet({title: _CROP.crop(pixels) for title, pixels in images.items()}, magnification=2)
