import hashlib
import shutil

import numpy as np
import pytest
from PIL import Image

import hdcn
from hdcn.errors import DatasetError
from hdcn.evaluation.validation import Validator
from helpers import make_small_weights
from matlab_compat import rgb2ycbcr


def test_fingerprint_is_the_hash_of_the_whole_y_channel(validation):
    y_channel = rgb2ycbcr(np.asarray(Image.open(validation / "face.png")))[..., 0]
    assert Validator(validation, "auto").fingerprint == hashlib.sha256(y_channel.tobytes()).hexdigest()


def test_constant_image_is_named_and_skipped(validation, tmp_path, caplog):
    directory = shutil.copytree(validation, tmp_path / "set")
    Image.new("L", (40, 40), 200).save(directory / "blank.png")
    actual, expected = (Validator(path, "auto").score(make_small_weights()) for path in (directory, validation))
    assert actual == expected
    assert "blank.png" in caplog.text
    (directory / "face.png").unlink()
    with pytest.raises(DatasetError) as raised:
        Validator(directory, "auto")
    assert raised.value.value == directory


@pytest.mark.parametrize("size", [32, 64])
def test_validation_on_stored_pairs_equals_bench(validation, small_model, tmp_path, size):
    Image.open(validation / "face.png").reduce(2).resize((size, size)).save(tmp_path / "face.png")
    baseline, model = hdcn.bench(small_model, sets=validation, lr_directory=tmp_path, scales=2).rows
    actual = Validator(validation, "auto", lr_directory=tmp_path).score(make_small_weights())
    assert actual == (model.psnr, baseline.psnr)
