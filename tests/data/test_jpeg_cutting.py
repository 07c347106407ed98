import os
import subprocess
import sys
import tarfile
from contextlib import suppress
from unittest.mock import patch

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st

from convoy_workers.data.decoding import Region, decode, decode_region
from convoy_workers.data.jpeg import cutting
from convoy_workers.data.jpeg.header import plain_scan
from convoy_workers.data.packing.images import DamagedImageError, checked_size
from tests.data.test_decoding import with_pillow
from tests.helpers import encode, smooth_image

CUT_FORMS = [
    {},
    {"subsampling": 0, "quality": 100},
    {"subsampling": 1, "optimize": True},
    {"subsampling": 0, "optimize": True, "quality": 3},
    {"restart_marker_rows": 1},
    {"restart_marker_blocks": 3, "subsampling": 0, "optimize": True},
    {"mode": "L"},
    {"keep_rgb": True, "subsampling": 0},
]
OTHER_FORMS = [{"progressive": True}, {"mode": "CMYK"}, {"mode": "RGBA", "image_format": "PNG"}]


def always_cutting():
    return patch.multiple(cutting, LEAST_BYTES=0, LARGEST_SHARE=2)


def never_cutting():
    return patch.object(cutting, "_compiled_bitstream", lambda: None)


def grainy(height, width, grain, seed=0):
    noise = np.random.default_rng(seed).normal(0, grain, (height, width, 3))
    return (smooth_image(height, width, seed) + noise).clip(0, 255).astype(np.uint8)


def is_cut(encoded, region):
    corners = (region.top, region.left, region.top + region.height, region.left + region.width)
    return cutting.cut_jpeg(encoded, plain_scan(encoded), *corners).jpeg is not encoded


@st.composite
def images_and_regions(draw):
    height, width = draw(st.integers(1, 200)), draw(st.integers(1, 200))
    top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
    region = Region(top, left, draw(st.integers(1, height - top)), draw(st.integers(1, width - left)))
    return grainy(height, width, draw(st.sampled_from([0, 10, 200]))), region


@pytest.mark.parametrize("form", CUT_FORMS + OTHER_FORMS, ids=str)
@settings(max_examples=30)
@given(images_and_regions(), st.sampled_from([2, 4, 8]))
def test_a_cut_gives_the_very_pixels_of_a_full_decode(form, case, shrink):
    pixels, region = case
    encoded, side = encode(pixels, **form), max(1, min(region.height, region.width) // shrink)
    expected = with_pillow(encoded)[region.top :, region.left :][: region.height, : region.width]
    with always_cutting():
        assert form in OTHER_FORMS or is_cut(encoded, region)
        assert np.array_equal(decode_region(encoded, region, needed_side=200), expected)
        small = decode_region(encoded, region, side)
    with never_cutting():
        assert np.array_equal(small, decode_region(encoded, region, side))


@pytest.mark.parametrize("sampling", ["440", "411"])
def test_rare_samplings_are_cut_exactly(sampling):
    encoded, region = (
        simplejpeg.encode_jpeg(grainy(400, 500, 20), 95, colorsubsampling=sampling),
        Region(97, 65, 99, 63),
    )
    assert is_cut(encoded, region)
    assert np.array_equal(decode_region(encoded, region, 63), decode(encoded)[97:196, 65:128])


def test_real_images_are_cut_exactly(shared_data):
    random, cut = np.random.default_rng(0), []
    with tarfile.open(shared_data / "imagenet_train.tar") as archive:
        for encoded in (archive.extractfile(member).read() for member in archive if member.isfile()):
            pixels = with_pillow(encoded)
            side = min(pixels.shape[:2]) * 3 // 5
            top, left = (int(random.integers(size - side + 1)) for size in pixels.shape[:2])
            region = Region(top, left, side, side)
            assert np.array_equal(decode_region(encoded, region, side), pixels[top : top + side, left : left + side])
            cut += [is_cut(encoded, region)] if len(encoded) > 60_000 else []
    assert len(cut) > 100 and all(cut)


def test_a_stray_restart_marker_is_damage():
    sound = encode(grainy(400, 500, 20), quality=95)
    middle = sound.index(b"\x01", len(sound) // 2) + 1
    with pytest.raises(DamagedImageError):
        checked_size(sound[:middle] + b"\xff\xd0" + sound[middle:])


def test_without_a_working_numba_images_are_decoded_whole():
    encoded = encode(grainy(400, 500, 20), quality=95)
    with (
        patch.object(cutting, "_compiled_bitstream", cutting._compiled_bitstream.__wrapped__),
        patch("convoy_workers.data.jpeg.bitstream.copy_units", side_effect=OSError("No space left on device")),
        pytest.warns(match="decoded whole"),
    ):
        assert checked_size(encoded) == (400, 500)


def damaged_images(count):
    random = np.random.default_rng(0)
    sound = [encode(grainy(40, 56, grain), **form) for form in CUT_FORMS for grain in (0, 60)]
    for number in range(count):
        changed = bytearray(sound[number % len(sound)])
        reach = len(changed) if number % 3 else plain_scan(bytes(changed)).data_at
        for place in random.integers(2, reach, random.integers(1, 4)):
            changed[place] = random.choice([0, 0xFF, 0xD0, random.integers(256), changed[place] ^ 1])
        if number % 7 == 0:
            del changed[random.integers(20, len(changed)) : -2]
        scan = plain_scan(bytes(changed))
        if scan and scan.height * scan.width < 1e6:
            yield bytes(changed), scan


def cut_damaged_images():
    assert cutting._compiled_bitstream()
    with always_cutting():
        for encoded, scan in damaged_images(6000):
            cutting.cut_jpeg(encoded, scan, 0, 0, scan.height, scan.width)


def test_damaged_bytes_never_lead_outside_a_buffer(tmp_path):
    checking = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    program = "from tests.data.test_jpeg_cutting import cut_damaged_images; cut_damaged_images()"
    assert subprocess.run([sys.executable, "-c", program], env=checking).returncode == 0


def test_what_packing_accepts_by_skimming_it_accepts_by_decoding():
    accepted = 0
    for encoded, _ in damaged_images(3000):
        with always_cutting():
            size = None
            with suppress(DamagedImageError):
                size = checked_size(encoded)
                assert decode_region(encoded, Region(0, 0, *size), 9999).shape == (*size, 3)
        if size:
            with never_cutting():
                assert checked_size(encoded) == size == decode(encoded).shape[:2]
            accepted += 1
    assert 300 < accepted < 2500
