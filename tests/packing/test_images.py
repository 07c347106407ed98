import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from convoy_workers.data.decoding import Region, decode, decode_region
from convoy_workers.data.packing.images import DamagedImageError, checked_size
from tests.packing.sources import counts, encode, noise, plain, stored, xml

ORANGE = Image.new("RGB", (40, 30), (230, 120, 20))


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encode(ORANGE.resize((30, 40)), exif=exif)


ODD = {
    "cmyk": (encode(ORANGE.convert("CMYK")), (230, 120, 20)),
    "grey": (encode(ORANGE.convert("L")), (141, 141, 141)),
    "png": (encode(ORANGE.convert("RGBA"), "PNG"), (230, 120, 20)),
    "progressive": (encode(ORANGE, progressive=True), (230, 120, 20)),
    "rotated": (rotated(), (230, 120, 20)),
    "broken exif": (encode(ORANGE, exif=b"Exif\0\0II*\0\xff\xff\xff\x7f"), (230, 120, 20)),
    "trailing bytes": (encode(ORANGE) + b"more", (230, 120, 20)),
    "stray bytes": (encode(ORANGE).replace(b"\xff\xda", b"\0\0\xff\xda"), (230, 120, 20)),
}


@pytest.mark.parametrize(("short_side", "size"), [(None, (30, 40)), (15, (15, 20))])
@pytest.mark.parametrize("kind", ODD)
def test_odd_images_keep_their_colour_and_stand_upright(kind, short_side, size, packed):
    image, colour = ODD[kind]
    [sample] = stored(packed({"a/odd.JPEG": image}, short_side=short_side))
    assert sample.size == size
    assert (sample.image == image) == (short_side is None)
    for pixels in (decode(sample.image), decode_region(sample.image, Region(0, 0, *size), 224)):
        assert pixels.shape == (*size, 3)
        assert np.abs(pixels - np.array(colour)).max() <= 4


def test_damaged_images_are_skipped_and_named(packed):
    whole = noise(0, 200, 200)
    damaged = {
        "half.jpg": whole[: len(whole) // 2],
        "half with an end.jpg": whole[: len(whole) // 2] + b"\xff\xd9",
        "half progressive.jpg": noise(0, 200, 200, progressive=True)[:9000],
        "half.png": noise(0, format="PNG")[:900],
        "empty.jpg": b"",
        "page.jpg": b"<html>",
    }
    dataset = packed({f"val/a/{name}": image for name, image in (damaged | {"whole.jpg": whole}).items()})
    assert counts(dataset) == {"val": 1}
    skipped = dataset.manifest.skipped
    assert [(image.split, image.name) for image in skipped] == [("val", f"a/{name}") for name in sorted(damaged)]
    assert all(image.reason for image in skipped)


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from([noise(1), noise(1, progressive=True), noise(1, format="PNG"), ODD["cmyk"][0]]),
    st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), max_size=3),
)
def test_an_accepted_image_decodes_to_its_recorded_size(image, changes):
    changed = bytearray(image)
    for where, value in changes:
        changed[int(where * len(image))] = value
    try:
        height, width = checked_size(bytes(changed))
    except DamagedImageError:
        assert changed != image
    else:
        assert decode(bytes(changed)).shape == (height, width, 3)
        assert decode_region(bytes(changed), Region(0, 0, height, width), 9999).shape == (height, width, 3)


def test_shrinking_is_antialiased_and_keeps_the_aspect(packed):
    board = Image.fromarray((np.indices((375, 500)).sum(0) % 2 * 255).astype(np.uint8))
    dataset = packed({"a/board.png": encode(board, "PNG")}, short_side=256)
    [sample] = stored(dataset)
    assert (dataset.manifest.short_side, sample.size) == (256, (256, 341))
    assert np.abs(decode(sample.image)[2:-2, 2:-2] - 127.5).max() < 6


def test_small_images_are_never_enlarged_or_encoded_again(packed):
    tiny = plain(width=20, height=15)
    assert [(s.image, s.size) for s in stored(packed({"a/1.jpg": tiny}, short_side=15))] == [(tiny, (15, 20))]


def test_quality_lightens_training_images_and_leaves_the_rest(packed):
    heavy, light = noise(0, 200, 200, quality=100, subsampling=0), noise(1, 200, 200, quality=20)
    dataset = packed({"train/a/heavy.jpg": heavy, "train/a/light.jpg": light, "val/a/heavy.jpg": heavy}, quality=90)
    smaller, lightened = sorted((sample.image for sample in stored(dataset, "train")), key=len)
    assert smaller == light and len(lightened) < len(heavy) / 2 and decode(lightened).shape == (200, 200, 3)
    assert [sample.image for sample in stored(dataset, "val")] == [heavy] and dataset.manifest.quality == 90


@pytest.mark.parametrize(("drawn_on", "scale"), [((80, 40), 0.5), ((160, 80), 0.25), ((0, 0), 0.5)])
def test_boxes_are_in_the_pixels_of_the_stored_image(drawn_on, scale, packed):
    boxes = xml(("a", 8, 4, 40, 20), width=drawn_on[0], height=drawn_on[1])
    [sample] = stored(packed({"a/1.jpg": plain(width=80, height=40), "a/1.xml": boxes}, short_side=20))
    assert list(sample.boxes[0].values()) == ["a", 0, 8 * scale, 4 * scale, 41 * scale, 21 * scale, False]


def test_colour_statistics_come_from_train(packed):
    colours = {"train/a/1.png": (200, 0, 50), "train/b/1.png": (0, 100, 50), "val/a/1.png": (255, 255, 255)}
    files = {name: encode(Image.new("RGB", (9, 9), colour), "PNG") for name, colour in colours.items()}
    manifest = packed(files).manifest
    assert manifest.pixel_mean == (100, 50, 50)
    assert manifest.pixel_covariance == ((10000, -5000, 0), (-5000, 2500, 0), (0, 0, 0))
