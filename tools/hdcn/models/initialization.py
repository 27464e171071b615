"""Initial weights for training. They are seeded, and identical on every engine."""

import numpy as np

from hdcn.models.architecture import Architecture
from hdcn.models.weights import Layer, Weights, from_blobs
from hdcn.utils.arrays import Array

MEAN_GRAY = 0.45

_IDENTITY_NOISE_SCALE = 0.15

# The 3x3 DCT basis nearly decorrelates image patches, and across RGB it gives brightness and two opponent colors. The
# tables are the standard deviations of its components, with a lower bound so that rounding noise is not amplified.
_DCT_BASIS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
_BICUBIC_Y_STD = [[0.65, 0.08, 0.025], [0.08, 0.02, 0.01], [0.025, 0.01, 0.01]]
_LR_BRIGHTNESS_STD = [[1.3, 0.2, 0.1], [0.2, 0.08, 0.05], [0.1, 0.05, 0.035]]
_LR_OPPONENT_STD = [[0.4, 0.05, 0.03], [0.05, 0.03, 0.03], [0.03, 0.03, 0.03]]


def initialize_weights(architecture: Architecture, method: str, seed: int) -> Weights:
    """Return initial weights for the `method` "he" (Caffe's msra filler) or "identity".

    With "identity" the output starts as plain bicubic, and the image reaches every layer. The first layer has whitened
    filters and their negatives, so that its ReLU loses nothing. Hidden layers are noisy identities; the last is 0.
    """
    rng = np.random.default_rng([seed, 0])
    weights = from_blobs([np.zeros(shape, np.float32) for shape in architecture.blob_shapes])
    for weight, _ in weights:
        weight[:] = rng.normal(0, np.sqrt(2 / weight[0].size), weight.shape)
    if method == "identity":
        first_layer, *hidden_layers, last_layer = weights
        width = len(first_layer.weight)
        fan_in = first_layer.weight[0].size
        filters = rng.normal(0, fan_in**-0.5, ((width + 1) // 2, fan_in)) @ make_whitening_matrix(architecture)
        first_layer.weight[:] = np.concatenate([filters, -filters])[:width].reshape(first_layer.weight.shape)
        first_layer.bias[:] = -MEAN_GRAY * first_layer.weight.sum(axis=(1, 2, 3))
        for weight, _ in hidden_layers:
            weight *= _IDENTITY_NOISE_SCALE
            weight[:, :, 1, 1] += np.eye(width)
        last_layer.weight[:] = 0
    return weights


def make_whitening_matrix(architecture: Architecture) -> Array:
    """Return the fan_in x fan_in matrix that maps a 3x3 input patch to uncorrelated values of about unit variance."""
    basis = np.kron(_DCT_BASIS, _DCT_BASIS)
    deviations = [_BICUBIC_Y_STD]
    if architecture.channels == 3:
        basis = np.kron(_DCT_BASIS, basis)
        deviations = [_LR_BRIGHTNESS_STD, _LR_OPPONENT_STD, _LR_OPPONENT_STD]
    return (basis / np.reshape(deviations, (-1, 1))).astype(np.float32)


def insert_identity_layers(weights: Weights, depth: int) -> Weights:
    """Return `depth` layers that compute the same function, with evenly spaced identity layers.

    Each identity follows a ReLU, so its own ReLU has no effect.
    """
    *layers, last_layer = weights
    for index in np.linspace(len(layers), 1, depth - len(weights) + 2)[1:-1].round().astype(int):
        width = len(layers[index - 1].bias)
        identity = np.zeros((width, width, 3, 3), np.float32)
        identity[:, :, 1, 1] = np.eye(width)
        layers.insert(index, Layer(identity, np.zeros(width, np.float32)))
    return [*layers, last_layer]
