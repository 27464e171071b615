"""The photo model's baseline: waifu2x's photo models on ncnn, in fp32.

`python -m benchmarks.waifu2x INPUT_DIRECTORY OUTPUT_DIRECTORY PASSES` is the plain script for `hdcn upscale`.
HDCN_WAIFU2X names the directory `models-upconv_7_photo` of nihui/waifu2x-ncnn-vulkan.
"""

import os
import sys
from itertools import product
from pathlib import Path

import ncnn
import numpy as np
from PIL import Image

from hdcn.errors import WeightsError
from hdcn.utils.arrays import Array
from hdcn.utils.machine import get_thread_count

MODEL_DIRECTORY = Path(os.environ.get("HDCN_WAIFU2X", Path(__file__).parents[2] / "shared" / "peers" / "waifu2x"))
INPUT_PADDING = 7

_TILE_SIZE = 256


class Waifu2x:
    """The x2 model for one denoising level. Raises WeightsError if its files are not in MODEL_DIRECTORY."""

    def __init__(self, noise_level: int = 1, thread_count: int | None = None) -> None:
        self._net = ncnn.Net()
        self._net.opt.num_threads = thread_count or get_thread_count()
        self._net.opt.use_bf16_storage = False
        self._net.opt.use_fp16_storage = False
        stem = MODEL_DIRECTORY / f"noise{noise_level}_scale2.0x_model"
        if self._net.load_param(f"{stem}.param") or self._net.load_model(f"{stem}.bin"):
            message = f"waifu2x's models are not in {MODEL_DIRECTORY}: set HDCN_WAIFU2X"
            raise WeightsError(message, parameter="HDCN_WAIFU2X", value=MODEL_DIRECTORY)

    def forward(self, channels: Array) -> Array:
        """Map (3, H + 14, W + 14) float32 in [0, 1] to (3, 2H, 2W)."""
        extractor = self._net.create_extractor()
        extractor.input("Input1", ncnn.Mat(channels).clone())
        return np.array(extractor.extract("Eltwise4")[1])

    def upscale(self, lr_image: Array) -> Array:
        """Map (H, W, 3) uint8 to (2H, 2W, 3), in tiles."""
        height, width, _ = lr_image.shape
        padded = np.pad(lr_image, [(INPUT_PADDING, INPUT_PADDING), (INPUT_PADDING, INPUT_PADDING), (0, 0)], "edge")
        sr_image = np.empty((2 * height, 2 * width, 3), np.uint8)
        padded_size = _TILE_SIZE + 2 * INPUT_PADDING
        for top, left in product(range(0, height, _TILE_SIZE), range(0, width, _TILE_SIZE)):
            tile = padded[top : top + padded_size, left : left + padded_size]
            prediction = self.forward(np.divide(tile.transpose(2, 0, 1), 255, dtype=np.float32, order="C"))
            region = np.s_[2 * top : 2 * (top + _TILE_SIZE), 2 * left : 2 * (left + _TILE_SIZE)]
            sr_image[region] = (prediction.clip(0, 1) * 255 + 0.5).transpose(1, 2, 0)
        return sr_image


def upscale_directory(input_directory: Path, output_directory: Path, pass_count: int) -> None:
    """Upscale each file by 2 ** `pass_count`, and encode it with the settings of `hdcn upscale`."""
    model = Waifu2x()
    for path in input_directory.iterdir():
        pixels = np.asarray(Image.open(path).convert("RGB"))
        for _ in range(pass_count):
            pixels = model.upscale(pixels)
        Image.fromarray(pixels).save(output_directory / path.name, quality=95, subsampling="4:4:4", compress_level=3)


if __name__ == "__main__":
    upscale_directory(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
