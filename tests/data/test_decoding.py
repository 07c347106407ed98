import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from convoy_workers.data.decoding import Region, decode, decode_region, decode_smaller
from convoy_workers.data.orientation import to_decode
from convoy_workers.data.packing.images import checked_size
from tests.helpers import encode, smooth_image


def with_pillow(encoded):
    return np.asarray(Image.open(io.BytesIO(encoded)).convert("RGB"))


@pytest.mark.parametrize("shrink", [2, 4, 8])
def test_a_large_region_is_decoded_small_and_stays_in_place(shrink):
    encoded = encode(smooth_image(803, 901), quality=95)
    small = decode_region(encoded, Region(160, 80, 64 * shrink, 64 * shrink), needed_side=64)
    expected = with_pillow(encoded)[160:, 80:][: 64 * shrink, : 64 * shrink].reshape(64, shrink, 64, shrink, 3)
    assert np.abs(small - expected.mean((1, 3))).mean() < 3


@pytest.mark.parametrize("form", [{"mode": "CMYK"}, {"mode": "RGBA", "image_format": "PNG"}, {"progressive": True}])
def test_odd_images_keep_their_colours(form):
    pixels = decode(encode(np.full((15, 20, 3), (200, 90, 30), np.uint8), **form))
    assert pixels.shape == (15, 20, 3)
    assert np.abs(pixels - np.array([200, 90, 30])).max() <= 4


@pytest.mark.parametrize("form", [{}, {"progressive": True}, {"image_format": "PNG"}, {"image_format": "TIFF"}])
@pytest.mark.parametrize("orientation", range(10))
def test_a_photograph_is_taken_as_viewers_show_it(orientation, form):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    encoded = encode(smooth_image(131, 205), exif=exif, **form)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(encoded))))
    assert np.array_equal(decode(encoded), shown)
    assert checked_size(encoded) == decode_smaller(encoded, 131).shape[:2] == shown.shape[:2]
    assert np.array_equal(decode_region(encoded, Region(9, 21, 64, 96), 64), shown[9:73, 21:117])
    assert np.argmax(decode_smaller(encoded, 16).shape) == np.argmax(shown.shape)


def test_a_broken_exif_block_turns_nothing():
    pixels = smooth_image(40, 90)
    assert np.array_equal(decode(encode(pixels, exif=b"Exif\0\0broken")), decode(encode(pixels)))


def test_real_odd_images_decode_as_pillow_decodes_them(shared_data):
    files = sorted((shared_data / "imagenet_odd").iterdir())
    assert len(files) == 7
    for file in files:
        shown = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
        assert np.array_equal(decode(file.read_bytes()), shown), file.name
        assert np.array_equal(decode(to_decode("n02951585_1.JPEG", file.read_bytes())), with_pillow(file.read_bytes()))


@pytest.mark.parametrize("image_format", ["PNG", "PPM", "TIFF"])
def test_sixteen_bits_of_grey_keep_their_range(image_format):
    Image.fromarray(np.arange(256, dtype=np.uint16)[None] * 257).save(file := io.BytesIO(), image_format)
    assert decode(file.getvalue())[0, :, 1].tolist() == [*range(256)]
