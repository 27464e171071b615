"""`hdcn average`."""

import numpy as np
import pytest

from hdcn.errors import ArgumentError, OutputExistsError, WeightsError
from hdcn.models.formats.caffe import encode_caffemodel
from hdcn.models.loading import load_weights
from hdcn.models.provenance import Provenance
from hdcn.models.weights import from_blobs, to_blobs
from helpers import get_cli_error, make_small_weights, run_cli_successfully

WEIGHTS = make_small_weights()
PROVENANCE = Provenance("fast", 5)


@pytest.fixture
def save_weights(tmp_path):
    def save_weights(name, weights, provenance=PROVENANCE):
        (tmp_path / name).write_bytes(encode_caffemodel(weights, provenance))
        return tmp_path / name

    return save_weights


def test_mean_has_the_provenance_of_the_last_input(save_weights, tmp_path):
    tripled = from_blobs([3 * blob for blob in to_blobs(WEIGHTS)])
    last_path = save_weights("b", tripled, Provenance("fast", 9, changed=True))
    run_cli_successfully("average", save_weights("a", WEIGHTS), last_path, "-o", tmp_path / "mean")
    mean = load_weights(tmp_path / "mean")
    for actual, blob in zip(to_blobs(mean.weights), to_blobs(WEIGHTS), strict=True):
        np.testing.assert_allclose(actual, 2 * blob, rtol=1e-6)
    assert (str(mean.provenance), mean.provenance.iteration) == ("fast with changes, averaged", 9)


def test_mean_of_different_recipes_has_unknown_provenance(save_weights, tmp_path):
    paths = [save_weights("a", WEIGHTS), save_weights("b", WEIGHTS, Provenance("paper", 1))]
    run_cli_successfully("average", *paths, "-o", tmp_path / "mean")
    assert str(load_weights(tmp_path / "mean").provenance) == "unknown"


def test_average_accepts_a_pretrained_name(save_weights, tmp_path):
    photo = load_weights("photo")
    run_cli_successfully("average", "photo", save_weights("copy", photo.weights), "-o", tmp_path / "mean")
    assert load_weights(tmp_path / "mean").architecture == photo.architecture


@pytest.mark.parametrize(
    ("other_weights", "error_type", "parameter"),
    [
        ([], ArgumentError, "weights"),
        ([make_small_weights((8, 1))], WeightsError, "architecture"),
        ([make_small_weights(seed=1)], WeightsError, "initialization"),
    ],
)
def test_incompatible_inputs_are_rejected(save_weights, tmp_path, other_weights, error_type, parameter):
    paths = [save_weights(str(index), weights) for index, weights in enumerate([WEIGHTS, *other_weights])]
    assert get_cli_error(error_type, "average", *paths, "-o", tmp_path / "mean").parameter == parameter
    assert not (tmp_path / "mean").exists()


def test_average_never_replaces_an_input(save_weights):
    paths = [save_weights("a", WEIGHTS), save_weights("b", WEIGHTS)]
    assert get_cli_error(OutputExistsError, "average", *paths, "-o", paths[0], "--overwrite").value == paths[0]
