"""A network in ncnn's .param and .bin formats."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hdcn.errors import EngineError
from hdcn.models.architecture import Convolution
from hdcn.models.weights import Weights

_MAGIC_NUMBER = 7767517
_FP32_FLAG = bytes(4)  # precedes each layer's weight
_ARRAY_ID_BASE = -23300  # an option with a list value has this ID minus its own
_ROW_AXIS = 1

# A .param file identifies options by number. These are their names in ncnn's manual.
_OPTION_IDS = {
    "Concat": {"axis": 0},
    "Crop": {"starts": 9, "ends": 10, "axes": 11},
    "Convolution": {
        "num_output": 0,
        "kernel_w": 1,
        "pad_left": 4,
        "bias_term": 5,
        "weight_data_size": 6,
        "activation_type": 9,
        "pad_top": 14,
        "pad_right": 15,
        "pad_bottom": 16,
    },
}


def generate_layer(layer_type: str, bottoms: Sequence[str], tops: Sequence[str], **options: int | list[int]) -> str:
    """Return one line of a .param file. The layer is named after its first top."""
    tokens = [layer_type, tops[0], len(bottoms), len(tops), *bottoms, *tops]
    for name, value in options.items():
        option_id = _OPTION_IDS[layer_type][name]
        if isinstance(value, list):
            tokens.append(f"{_ARRAY_ID_BASE - option_id}={len(value)},{','.join(map(str, value))}")
        else:
            tokens.append(f"{option_id}={value}")
    return " ".join(map(str, tokens))


def generate_convolution(description: Convolution, bottom: str, *, above: int, below: int) -> str:
    """Return the line of a convolution and its ReLU, with `above` and `below` rows of zero padding."""
    return generate_layer(
        "Convolution",
        [bottom],
        [description.name],
        num_output=description.out_channels,
        kernel_w=3,
        bias_term=1,
        weight_data_size=9 * description.in_channels * description.out_channels,
        activation_type=int(description.relu),
        pad_left=description.pad,
        pad_right=description.pad,
        pad_top=above,
        pad_bottom=below,
    )


def generate_row_concat(upper: str, lower: str, top: str) -> str:
    """Return the line of a layer that stacks the blob `upper` above the blob `lower`."""
    return generate_layer("Concat", [upper, lower], [top], axis=_ROW_AXIS)


def generate_last_rows_crop(bottom: str, top: str) -> str:
    """Return the line of a layer that outputs the last two rows of `bottom`."""
    return generate_layer("Crop", [bottom], [top], starts=[-2], ends=[2**31 - 1], axes=[_ROW_AXIS])


def load_net(net: Any, layers: list[str], weights: Weights, threads: int) -> Any:
    """Load the .param lines `layers` and `weights` into the ncnn.Net `net`, and return it. Raises EngineError."""
    net.opt.num_threads = threads
    for option in "bf16_storage", "fp16_storage", "fp16_packed", "fp16_arithmetic":  # some are on by default on Arm
        setattr(net.opt, f"use_{option}", False)
    blob_count = sum(int(top_count) for _, _, _, top_count, *_ in map(str.split, layers))
    with tempfile.TemporaryDirectory() as directory:  # loading from memory would leave ncnn pointing into our bytes
        param_path = Path(directory, "net.param")
        param_path.write_text(f"{_MAGIC_NUMBER}\n{len(layers)} {blob_count}\n" + "\n".join(layers))
        model_path = Path(directory, "net.bin")
        model_path.write_bytes(b"".join(_FP32_FLAG + weight.tobytes() + bias.tobytes() for weight, bias in weights))
        if net.load_param(str(param_path)) or net.load_model(str(model_path)):
            raise EngineError(f"ncnn cannot load the network from {directory}", parameter="engine", value="ncnn")
    return net
