import io

import numpy as np
import pytest
from PIL import Image

from hdcn.data.deduplication import ImageIndex, find_held_out_duplicate
from hdcn.image_io.dihedral import apply_dihedral_transform
from hdcn.image_io.y_channel import read_y_channel
from helpers import TRAINING_IMAGES, read_astronaut_image


@pytest.mark.parametrize("transform", range(8))
def test_downscaled_jpeg_copy_is_detected_under_every_dihedral_transform(transform):
    image = read_astronaut_image()[:400, :, 1]
    index = ImageIndex([("text", read_y_channel(TRAINING_IMAGES / "text.png")), ("astronaut", image)])
    buffer = io.BytesIO()
    Image.fromarray(apply_dihedral_transform(image, transform)).reduce(3).save(buffer, "JPEG")
    assert index.find_duplicate(np.asarray(Image.open(buffer))) == "astronaut"
    assert index.find_duplicate(read_y_channel(TRAINING_IMAGES / "brick.png")) is None


@pytest.mark.parametrize("value", [np.uint8(200), np.uint16(65535)])
def test_constant_image_matches_nothing(value):
    image = np.full((90, 70), value)
    assert ImageIndex([("constant", image)]).find_duplicate(image) is None
    assert find_held_out_duplicate(image) is None


@pytest.mark.parametrize("name", ["Set5", "Set14", "Val20", "Val12", "Screens"])
def test_stored_signatures_match_the_public_images(datasets, name):
    for path in (datasets / name).iterdir():
        assert find_held_out_duplicate(read_y_channel(path)) == f"{name}/{path.name}"
