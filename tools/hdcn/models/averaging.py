"""Averaging the checkpoints of one training run, which often scores higher than each of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hdcn.errors import ArgumentError, WeightsError
from hdcn.models.loading import LoadedWeights
from hdcn.models.provenance import UNKNOWN_PROVENANCE, Provenance
from hdcn.models.weights import Weights, from_blobs, to_blobs

_MIN_COSINE_SIMILARITY = 0.5  # of the first layers' weights; it is near 0 for different initializations


def average_weights(models: Sequence[LoadedWeights]) -> tuple[Weights, Provenance]:
    """Return the mean weights, with the provenance of the last model if all come from one recipe.

    Raises:
        ArgumentError: There are fewer than two models.
        WeightsError: The models differ in architecture or initialization.
    """
    if len(models) < 2:
        message = f"averaging needs at least 2 models, not {len(models)}"
        raise ArgumentError(message, parameter="weights", value=[model.name for model in models])
    last_model = models[-1]
    for model in models[:-1]:
        _check_compatibility(model, last_model)
    blob_groups = zip(*(to_blobs(model.weights) for model in models), strict=True)
    mean_weights = from_blobs([np.mean(blobs, axis=0) for blobs in blob_groups])
    has_one_recipe = len({model.provenance.recipe for model in models}) == 1
    return mean_weights, replace(last_model.provenance if has_one_recipe else UNKNOWN_PROVENANCE, averaged=True)


def _check_compatibility(model: LoadedWeights, reference: LoadedWeights) -> None:
    names = f"{model.path} and {reference.path}"
    if model.architecture != reference.architecture:
        raise WeightsError(f"{names} differ in depth or width", parameter="architecture", value=model.path)
    weight = model.weights[0].weight.ravel()
    reference_weight = reference.weights[0].weight.ravel()
    if weight @ reference_weight < _MIN_COSINE_SIMILARITY * np.linalg.norm(weight) * np.linalg.norm(reference_weight):
        message = f"{names} were trained from different initializations, so their mean is not a usable model"
        raise WeightsError(message, parameter="initialization", value=model.path)
