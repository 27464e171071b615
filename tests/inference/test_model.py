"""The Python interface: `hdcn.upscale` and `hdcn.Model`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from PIL.ExifTags import IFD, Base

import hdcn
from hdcn.errors import ArgumentError, ImageDecodeError
from hdcn.inference.sizes import TargetSize
from hdcn.models.formats.caffe import encode_caffemodel
from helpers import make_small_weights, read_astronaut_image
from image_helpers import make_camera_exif

FACE = read_astronaut_image()[80:100, 190:220]


@pytest.fixture(scope="module", params=[1, 12], ids=["luma", "rgb"])
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "small.caffemodel"
    path.write_bytes(encode_caffemodel(make_small_weights((8, 8, request.param))))
    return hdcn.Model(path, precision="fp32")


@pytest.mark.parametrize(("weights", "scale"), [("hdcn", 3), ("photo", 2)])  # the photo model rounds after each pass
def test_every_dtype_gives_the_same_image_in_its_own_dtype(weights, scale):
    model = hdcn.Model(weights, precision="fp32")
    expected = model.upscale(FACE, scale)
    assert (expected.dtype, expected.shape) == (np.uint8, (20 * scale, 30 * scale, 3))
    for dtype, max_value in (np.uint16, 65535), (np.float32, 1), (np.float64, 1):
        actual = model.upscale((FACE * (max_value / 255)).astype(dtype), scale)
        assert actual.dtype == dtype
        np.testing.assert_allclose(actual * (255 / max_value), expected, atol=0.51)
    assert np.array_equal(model.upscale(Image.fromarray(FACE), scale), expected)


def test_single_pixel_is_upscaled():
    assert hdcn.upscale(FACE[:1, :1, 0], width=5).shape == (5, 5)


@pytest.mark.parametrize("tile", [7, 33])
def test_tiles_leave_no_seams(tile):
    image = read_astronaut_image()[300:330, 150:185]
    expected = hdcn.Model(precision="fp32", tile=1000).upscale(image)
    np.testing.assert_allclose(hdcn.Model(precision="fp32", tile=tile).upscale(image), expected, atol=1)


# At other scales than powers of two, a Y-channel model's chroma is resized twice with wrapped edges, and once without.
@pytest.mark.parametrize(("scale", "channel_count"), [(1.5, 1), (2, 4), (3, 1), (4, 3), (16, 1)])
@settings(max_examples=5)
@given(half_height=st.integers(1, 5), half_width=st.integers(1, 5))
def test_wrapped_edges_equal_the_center_of_an_upscaled_tiling(model, half_height, half_width, scale, channel_count):
    shape = (2 * half_height, 2 * half_width, channel_count)
    texture = np.random.default_rng(0).uniform(0.45, 0.55, shape).astype(np.float32)
    margin_count = -(-10 // min(shape[:2]))
    tiling = model.upscale(np.tile(texture, (2 * margin_count + 1, 2 * margin_count + 1, 1)), scale)
    actual = model.upscale(texture, scale, edge="wrap")
    height, width, _ = actual.shape
    expected = tiling[margin_count * height :, margin_count * width :][:height, :width]
    assert (height, width) == (scale * shape[0], scale * shape[1])
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    "image",
    [FACE.astype(int), FACE.astype(float), np.full((4, 4), np.nan), FACE[:0], FACE[None], "a.png", None, [[0]]],
    ids=range(8),
)
def test_invalid_image_is_rejected(image):
    with pytest.raises(ArgumentError) as raised:
        hdcn.upscale(image)
    assert raised.value.parameter == "image"


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("scale", "2"), ("scale", [2]), ("width", True), ("height", 1j), ("ensemble", "no"), ("edge", "x"), ("edge", [])],
)
def test_invalid_upscale_argument_is_rejected(parameter, value):
    with pytest.raises(ArgumentError) as raised:
        hdcn.upscale(FACE, **{parameter: value})
    assert (raised.value.parameter, raised.value.value) == (parameter, value)


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("weights", 3),
        ("weights", b"photo"),
        ("weights", ["photo"]),
        ("engine", "x"),
        ("engine", None),
        ("precision", 32),
        ("tile", 0),
        ("tile", 2.5),
        ("tile", "8"),
        ("tile", True),
        ("deploy", 1),
    ],
)
def test_invalid_model_argument_is_rejected(parameter, value):
    with pytest.raises(ArgumentError) as raised:
        hdcn.Model(**{parameter: value})
    assert (raised.value.parameter, raised.value.value) == (parameter, value)


def test_scale_and_width_together_are_rejected():
    with pytest.raises(ArgumentError) as raised:
        hdcn.upscale(FACE, 2, width=60)
    assert raised.value.parameter == "width"


@pytest.mark.parametrize(
    "size", [{"scale": np.uint8(12)}, {"scale": np.int64(12)}, {"scale": np.float16(12)}, {"width": np.uint16(360)}]
)
def test_numpy_scalars_give_the_right_size(size):
    assert TargetSize(**size).compute_output_size((20, 30)) == (240, 360)


@pytest.mark.parametrize("value", [np.nan, np.inf, 100.5, 0, -1, 10**400])
@pytest.mark.parametrize("parameter", ["width", "height"])
def test_invalid_output_length_is_rejected(parameter, value):
    with pytest.raises(ArgumentError) as raised:
        TargetSize(**{parameter: value}).compute_output_size((20, 30))
    assert raised.value.parameter == parameter


def test_pil_image_keeps_its_orientation_and_scaled_metadata(small_model, tmp_path):
    exif = make_camera_exif()
    exif.update({Base.Orientation: 6, Base.ImageWidth: 30, Base.XResolution: 72, Base.YResolution: 72})
    Image.fromarray(FACE).save(tmp_path / "a.jpg", exif=exif, dpi=(72, 72))
    sr_image = hdcn.Model(small_model).upscale(Image.open(tmp_path / "a.jpg"), 3)
    tags = sr_image.getexif()
    assert (sr_image.size, sr_image.info["dpi"]) == ((90, 60), (216, 216))
    assert (tags[Base.Orientation], tags[Base.XResolution], tags.get(Base.ImageWidth)) == (6, 216, None)
    assert [tags.get_ifd(IFD.Exif)[tag] for tag in (Base.ExifImageWidth, Base.ExifImageHeight)] == [90, 60]


def test_truncated_pil_image_raises_a_decode_error(small_model, tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(FACE).save(path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ImageDecodeError):
        hdcn.Model(small_model).upscale(Image.open(path))
