"""Generates the deploy, train and test nets as prototxt. No path and no user's text goes into them.

NVCaffe writes an Eltwise sum over its first bottom. So in every net here that bottom is a blob which no other layer
reads, forward or backward: never `data`, which the first layer needs for its gradient.
"""

from collections.abc import Sequence
from typing import Any

from hdcn.caffe_backend.text_format import EnumValue, format_layer
from hdcn.data.shard_format import DATA_UNIT, LABEL_UNIT, PARTS, STEPS_PER_LEVEL
from hdcn.errors import RecipeError
from hdcn.models.architecture import Architecture
from hdcn.models.losses import LOSSES
from hdcn.recipes.schedule import get_lr_mults
from hdcn.recipes.schema import StagedRecipe

TEST_SOURCE = "validation.txt"

_SUM = EnumValue("SUM")


def generate_deploy_prototxt(architecture: Architecture, *, include_skip_connection: bool = True) -> str:
    """Return the net from `data` to `output`, or without `include_skip_connection` only to the residual."""
    comment = "Reshape this to the image, with values in [0, 1]. It starts small because Caffe never shrinks a blob."
    input_layer = _format_input_layer(["data"], [1, architecture.channels, 8, 8], comment)
    layers = (
        _generate_model_layers(architecture)
        if include_skip_connection
        else _generate_convolution_layers(architecture, ())
    )
    return _format_net([input_layer, *layers])


def generate_train_prototxt(recipe: StagedRecipe, patch_counts: Sequence[int] | None, *, python: bool) -> str:
    """Return the train net.

    Args:
        recipe: Gives the architecture, the learning rate multipliers and the loss.
        patch_counts: The number of patches that a batch reads from the shards of each part. With None, the worker
            supplies the batches.
        python: Whether Python layers may be used. Without them, stock layers compute the same loss.
    """
    data_layers = _generate_shard_layers(patch_counts) if patch_counts else [_generate_feed_layer(recipe, python)]
    lr_mults = [get_lr_mults(recipe, layer_number) for layer_number in range(1, recipe.depth + 1)]
    model_layers = _generate_model_layers(recipe.architecture, lr_mults)
    return _format_net([*data_layers, *model_layers, *generate_loss_layers(recipe, python=python)])


def generate_test_prototxt(recipe: StagedRecipe, crop_size: int) -> str:
    """Return the net that outputs `psnr` and `bicubic_psnr` for one square crop at a time. The solver averages them."""
    source = {"source": TEST_SOURCE, "batch_size": 1}
    layers = [format_layer("input", "HDF5Data", [], ["data", "label"], hdf5_data_param=source)]
    layers += _generate_model_layers(recipe.architecture)
    log_options = {"base": 10, "scale": 2 / crop_size**2, "shift": 1e-10}
    log_comment = (
        f"log10(MSE): EuclideanLoss is half the sum of squares, so scale = 2 / {crop_size}^2 pixels. "
        "shift caps PSNR at 100 dB."
    )
    for name, blob in ("psnr", "output"), ("bicubic_psnr", "data"):
        layers += [
            format_layer(f"{blob}_error", "EuclideanLoss", [blob, "label"], loss_weight=0),
            format_layer(f"{blob}_log", "Log", [f"{blob}_error"], comment=log_comment, log_param=log_options),
            format_layer(name, "Power", [f"{blob}_log"], comment="PSNR = -10 log10(MSE)", power_param={"scale": -10}),
        ]
    return _format_net(layers)


def generate_loss_layers(recipe: StagedRecipe, *, python: bool, loss_weight: float = 1) -> list[str]:
    """Return the layers from the blobs `output` and `label` to `loss`: the recipe's entry of `LOSSES`.

    With `python`, the Charbonnier loss is our Python layer, which computes the same.

    Raises:
        RecipeError: The loss has an operation for which Caffe has no layer.
    """
    bottoms = ["output", "label"]  # in this order, since an Eltwise may write over its first bottom
    if python and recipe.loss == "charbonnier":
        options = {"module": "charbonnier", "layer": "CharbonnierLoss", "param_str": repr(recipe.xi)}
        comment = "Eq. 1: the sum of sqrt((output - label)^2 + xi^2), divided by the batch size. param_str is xi."
        return [format_layer("loss", "Python", bottoms, comment=comment, loss_weight=loss_weight, python_param=options)]
    bottom = "error"
    comment = f"The {recipe.loss} loss, with xi = {recipe.xi} if it has one. It starts from output - label."
    difference = {"operation": _SUM, "coeff": [1, -1]}
    layers = [format_layer(bottom, "Eltwise", bottoms, comment=comment, eltwise_param=difference)]
    for number, operation in enumerate(LOSSES[recipe.loss](recipe.xi), 1):
        try:
            layer_type, parameters = operation.get_caffe_layer()
        except NotImplementedError as error:
            message = f"Caffe cannot compute loss={recipe.loss}: {error}"
            raise RecipeError(message, "engine", parameter="loss", value=recipe.loss) from error
        layers.append(format_layer(f"penalty{number}", layer_type, [bottom], **parameters))
        bottom = f"penalty{number}"
    total = {"operation": _SUM, "coeff": 1 / recipe.batch_size}
    comment = f"The sum over all pixels; coeff = 1 / {recipe.batch_size}, the batch size."
    layers.append(
        format_layer("loss", "Reduction", [bottom], comment=comment, loss_weight=loss_weight, reduction_param=total)
    )
    return layers


def _generate_model_layers(architecture: Architecture, lr_mults: Sequence[tuple[float, float]] = ()) -> list[str]:
    """From the blob `data` to `output`. For training, `lr_mults` has each layer's values for its weight and bias."""
    layers = _generate_convolution_layers(architecture, lr_mults)
    last_layer = architecture.layers[-1]
    total = {"operation": _SUM}
    if architecture.upscale_factor == 1:
        comment = "The skip connection: the predicted residual plus the bicubic input."
        bottoms = [last_layer.name, "data"]
        return [*layers, format_layer("output", "Eltwise", bottoms, comment=comment, eltwise_param=total)]
    bicubic = {"num_output": last_layer.out_channels, "kernel_size": 5, "bias_term": False}
    shuffle = {
        "num_output": architecture.channels,
        "kernel_size": architecture.upscale_factor,
        "stride": architecture.upscale_factor,
        "bias_term": False,
    }
    bicubic_comment = "Bicubic upscaling and the pixel shuffle are fixed kernels, which the caffemodel stores."
    return [
        *layers,
        format_layer("bicubic", "Convolution", ["data"], comment=bicubic_comment, convolution_param=bicubic),
        format_layer("sum", "Eltwise", [last_layer.name, "bicubic"], eltwise_param=total),
        format_layer("shuffle", "Deconvolution", ["sum"], ["output"], convolution_param=shuffle),
    ]


def _generate_convolution_layers(architecture: Architecture, lr_mults: Sequence[tuple[float, float]]) -> list[str]:
    layers = []
    bottom = "data"
    for index, layer in enumerate(architecture.layers):
        options: dict[str, Any] = {"num_output": layer.out_channels, "kernel_size": 3, "pad": layer.pad}
        params = []
        if lr_mults:
            options["weight_filler"] = {"type": "msra"}
            params = [{"lr_mult": lr_mult} for lr_mult in lr_mults[index]]
        comment = "In each convolution, the first lr_mult is the weight's and the second the bias's." if params else ""
        layers.append(
            format_layer(
                layer.name,
                "Convolution",
                [bottom],
                comment=comment if index == 0 else "",
                param=params,
                convolution_param=options,
            )
        )
        if layer.relu:
            layers.append(format_layer(f"relu{index + 1}", "ReLU", [layer.name], [layer.name]))
        bottom = layer.name
    return layers


def _generate_feed_layer(recipe: StagedRecipe, python: bool) -> str:
    tops = ["data", "label"]
    shape = [recipe.batch_size, 1, recipe.patch_size, recipe.patch_size]
    comment = "`hdcn train` fills these blobs with each batch, in [0, 1], so that it can resume the order of patches."
    if not python:
        return _format_input_layer(tops, shape, comment)
    options = {"module": "feed", "layer": "Feed", "param_str": str(shape)}
    return format_layer("input", "Python", [], tops, comment=comment, python_param=options)


def _generate_shard_layers(patch_counts: Sequence[int]) -> list[str]:
    # HDF5Data's tops must have the names of the datasets, and Caffe allows one producer for each name.
    counts_by_part = {part: count for part, count in zip(PARTS, patch_counts, strict=True) if count}
    layers = []
    for part, count in counts_by_part.items():
        options = {"source": f"{part}.txt", "batch_size": count, "shuffle": True}
        comment = f"{count} of the batch's {sum(patch_counts)} patches: the parts in use are mixed by their sizes."
        tops = [f"{part}_data", f"{part}_label"]
        layers.append(format_layer(part, "HDF5Data", [], tops, comment=comment, hdf5_data_param=options))
    scalings = {
        "data": (DATA_UNIT, f"1 / (255 * {STEPS_PER_LEVEL}): inputs are int16, in 1/{STEPS_PER_LEVEL} gray levels"),
        "label": (LABEL_UNIT, "1 / 255: labels are uint8"),
    }
    for name, (unit, explanation) in scalings.items():
        bottoms = [f"{part}_{name}" for part in counts_by_part]
        comment = f"Scales to [0, 1] by {explanation}."
        layers += [
            format_layer(f"stored_{name}", "Concat", bottoms, concat_param={"axis": 0}),
            format_layer(name, "Power", [f"stored_{name}"], comment=comment, power_param={"scale": unit}),
        ]
    return layers


def _format_input_layer(tops: list[str], shape: list[int], comment: str) -> str:
    return format_layer("input", "Input", [], tops, comment=comment, input_param={"shape": {"dim": shape}})


def _format_net(layers: list[str]) -> str:
    return 'name: "HDCN"\n' + "".join(layers)
