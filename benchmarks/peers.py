"""Baselines that use other engines as their tutorials do, in fp32. Each engine is imported only when it is used."""

import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hdcn.models.architecture import HDCN
from hdcn.models.loading import load_weights
from hdcn.models.weights import Weights, to_blobs
from hdcn.recipes.loader import PAPER
from hdcn.utils.arrays import Array
from hdcn.utils.machine import get_thread_count
from tests.reference import plain

type ForwardPass = Callable[[Array], Array]  # (H, W) float32 Y channel in [0, 1] -> its residual

_TILE_SIZE = 768  # about 1.5 GB in ncnn


def _build_torch_module() -> Any:
    from benchmarks.plain_network import build_torch_module

    return build_torch_module(HDCN)


def make_training_step(batch_size: int) -> Callable[[], float]:
    """Return the paper's step on one batch that is already on the device. A GPU keeps PyTorch's default, TF32."""
    import torch
    from torch import nn

    device = "cuda" if torch.cuda.is_available() else "cpu"
    module = _build_torch_module().to(device)
    for parameter in module.parameters():
        if parameter.ndim == 4:
            nn.init.kaiming_normal_(parameter)
        else:
            nn.init.zeros_(parameter)
    optimizer = torch.optim.SGD(
        module.parameters(), PAPER.learning_rate, PAPER.momentum, weight_decay=PAPER.weight_decay
    )
    inputs, targets = torch.rand(2, batch_size, 1, PAPER.patch_size, PAPER.patch_size, device=device)

    def run_step() -> float:
        loss = torch.sqrt((inputs + module(inputs) - targets) ** 2 + PAPER.xi**2).sum() / batch_size
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(module.parameters(), PAPER.clip_gradients)
        optimizer.step()
        return loss.item()

    return run_step


def _make_caffe_pass(weights: Weights) -> ForwardPass:
    from hdcn.inference.engines.caffe_runtime import CaffeRuntime

    runtime = CaffeRuntime(weights)
    return lambda y_channel: runtime.compute_residual(y_channel[None])[0]


def _make_torch_pass(weights: Weights) -> ForwardPass:
    import torch

    module = _build_torch_module().requires_grad_(False)
    for parameter, blob in zip(module.parameters(), to_blobs(weights), strict=True):
        parameter.copy_(torch.from_numpy(blob))
    return lambda y_channel: module(torch.from_numpy(y_channel[None, None]))[0, 0].numpy()


def _make_onnxruntime_pass(weights: Weights) -> ForwardPass:
    import onnxruntime

    from hdcn.models.formats.onnx_model import build_residual_model

    session = onnxruntime.InferenceSession(build_residual_model(weights))
    return lambda y_channel: session.run(None, {"input": y_channel[None, None]})[0][0, 0]


def _make_ncnn_pass(weights: Weights) -> ForwardPass:
    import ncnn

    # ncnn's .param keys: 0 output channels, 1 kernel size, 4 padding, 5 has a bias, 6 weight count, 9 fused ReLU.
    lines = ["7767517", f"{len(weights) + 1} {len(weights) + 1}", "Input input 0 1 blob0"]
    parameters = b""
    for index, (weight, bias) in enumerate(weights):
        has_relu = index < len(weights) - 1
        options = f"0={len(bias)} 1=3 4=1 5=1 6={weight.size} 9={has_relu:d}"
        lines.append(f"Convolution conv{index} 1 1 blob{index} blob{index + 1} {options}")
        parameters += bytes(4) + weight.tobytes() + bias.tobytes()  # four zero bytes mark float32 weights
    net = ncnn.Net()
    net.opt.num_threads = get_thread_count()
    for option in "bf16_storage", "fp16_storage", "fp16_packed", "fp16_arithmetic":  # some are on by default on Arm
        setattr(net.opt, f"use_{option}", False)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "net.param").write_text("\n".join(lines))
        Path(directory, "net.bin").write_bytes(parameters)
        net.load_param(f"{directory}/net.param")
        net.load_model(f"{directory}/net.bin")

    def forward(y_channel: Array) -> Array:
        extractor = net.create_extractor()
        extractor.input("blob0", ncnn.Mat(y_channel[None]).clone())
        return np.array(extractor.extract(f"blob{len(weights)}")[1])[0]

    return forward


def make_forward_pass(engine: str) -> ForwardPass:
    """Return the pretrained 25-layer network on "Caffe", "PyTorch", "ONNX Runtime" or "ncnn"."""
    factories = {
        "Caffe": _make_caffe_pass,
        "PyTorch": _make_torch_pass,
        "ONNX Runtime": _make_onnxruntime_pass,
        "ncnn": _make_ncnn_pass,
    }
    return factories[engine](load_weights(None).weights)


def upscale_image(forward: ForwardPass, lr_image: Image.Image) -> Image.Image:
    """Upscale by 2 with Pillow's bicubic filter and color conversion, in tiles so that a large image fits in memory."""
    bicubic_image = lr_image.resize((2 * lr_image.width, 2 * lr_image.height), Image.Resampling.BICUBIC)
    y_image, *chroma_images = bicubic_image.convert("YCbCr").split()
    y_channel = np.asarray(y_image, np.float32) / 255
    prediction = y_channel.copy()
    radius = len(HDCN.layers)
    for top, left in product(range(0, y_image.height, _TILE_SIZE), range(0, y_image.width, _TILE_SIZE)):
        top_overlap = min(top, radius)
        left_overlap = min(left, radius)
        tile = y_channel[
            top - top_overlap : top + _TILE_SIZE + radius, left - left_overlap : left + _TILE_SIZE + radius
        ]
        residual = forward(tile.copy())[top_overlap:, left_overlap:]
        prediction[top : top + _TILE_SIZE, left : left + _TILE_SIZE] += residual[:_TILE_SIZE, :_TILE_SIZE]
    y_image = Image.fromarray((prediction.clip(0, 1) * 255 + 0.5).astype(np.uint8))
    return Image.merge("YCbCr", (y_image, *chroma_images)).convert("RGB")


def evaluate_directory(forward: ForwardPass, directory: Path) -> Array:
    """Return [[PSNR, SSIM] of bicubic, [PSNR, SSIM] of the network] at x2, averaged over the images of `directory`."""
    scores = []
    for path in sorted(directory.iterdir()):
        hr_image = plain.rgb2ycbcr(np.asarray(Image.open(path).convert("RGB")))[..., 0]
        hr_image = hr_image[: hr_image.shape[0] // 2 * 2, : hr_image.shape[1] // 2 * 2]
        bicubic_input = plain.imresize(plain.imresize(hr_image / 255, 0.5), 2)
        predictions = bicubic_input, bicubic_input + forward(np.ascontiguousarray(bicubic_input, np.float32))
        sr_images = [np.rint(prediction.clip(0, 1) * 255)[2:-2, 2:-2] for prediction in predictions]
        target = hr_image[2:-2, 2:-2]
        scores.append([(plain.psnr(sr_image, target), plain.ssim(sr_image, target)) for sr_image in sr_images])
    return np.mean(scores, axis=0)
