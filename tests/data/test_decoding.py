import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from convoy_workers.data.decoding import Region, decode, decode_region
from tests.helpers import encode, smooth_image

FORMS = [
    {},
    {"subsampling": 0},
    {"subsampling": 1},
    {"progressive": True},
    {"restart_marker_rows": 1},
    {"mode": "L"},
    {"mode": "CMYK"},
    {"mode": "RGBA", "image_format": "PNG"},
]


def with_pillow(encoded):
    return np.asarray(Image.open(io.BytesIO(encoded)).convert("RGB"))


@st.composite
def images_and_regions(draw):
    height, width = draw(st.integers(1, 200)), draw(st.integers(1, 200))
    top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
    region = Region(top, left, draw(st.integers(1, height - top)), draw(st.integers(1, width - left)))
    return encode(smooth_image(height, width), **draw(st.sampled_from(FORMS))), height, width, region


@given(images_and_regions())
def test_stopping_early_gives_the_very_pixels_of_a_full_decode(case):
    encoded, height, width, region = case
    expected = with_pillow(encoded)[region.top :, region.left :][: region.height, : region.width]
    assert np.array_equal(decode_region(encoded, height, width, region, needed_side=200), expected)


@pytest.mark.parametrize("shrink", [2, 4, 8])
def test_a_large_region_is_decoded_small_and_stays_in_place(shrink):
    encoded = encode(smooth_image(803, 901), quality=95)
    small = decode_region(encoded, 803, 901, Region(160, 80, 64 * shrink, 64 * shrink), needed_side=64)
    expected = with_pillow(encoded)[160:, 80:][: 64 * shrink, : 64 * shrink].reshape(64, shrink, 64, shrink, 3)
    assert np.abs(small - expected.mean((1, 3))).mean() < 3


@pytest.mark.parametrize("form", [{"mode": "CMYK"}, {"mode": "RGBA", "image_format": "PNG"}, {"progressive": True}])
def test_odd_images_keep_their_colours(form):
    pixels = decode(encode(np.full((15, 20, 3), (200, 90, 30), np.uint8), **form))
    assert pixels.shape == (15, 20, 3)
    assert np.abs(pixels - np.array([200, 90, 30])).max() <= 4


def test_exif_orientation_is_ignored():
    pixels, rotated = smooth_image(40, 90), Image.Exif()
    rotated[0x0112] = 6
    for exif in (rotated, b"Exif\0\0broken"):
        assert np.array_equal(decode(encode(pixels, exif=exif)), decode(encode(pixels)))


def test_real_odd_images_decode_as_pillow_decodes_them(shared_data):
    files = sorted((shared_data / "imagenet_odd").iterdir())
    assert len(files) == 7
    for file in files:
        assert np.array_equal(decode(file.read_bytes()), with_pillow(file.read_bytes())), file.name
