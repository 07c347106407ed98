import tarfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from convoy_workers.data.augmentation import Augmentation
from convoy_workers.data.config import AugmentConfig
from convoy_workers.data.decoding import Region, decode
from convoy_workers.data.manifest import Manifest
from convoy_workers.data.net_input import distort
from convoy_workers.evaluation.protocols import View
from convoy_workers.evaluation.views import Cutter
from tests.helpers import encode, smooth_image

AXES = np.array([(-0.5675, -0.5808, -0.5836), (0.7192, -0.0045, -0.6948), (0.4009, -0.8140, 0.4203)]).T
IMAGENET_COVARIANCE = AXES @ np.diag([0.2175, 0.0188, 0.0045]) @ AXES.T * 255**2


def augmentation(crop=224, **config):
    manifest = Manifest.model_construct(pixel_covariance=IMAGENET_COVARIANCE)
    return Augmentation(AugmentConfig(**config), crop, manifest)


def draws(height, width, count=4000, **config):
    return augmentation(**config).draw(np.full(count, height), np.full(count, width), np.random.default_rng(0))


def test_a_fixed_scale_crops_anywhere_and_keeps_the_aspect_ratio():
    tops, lefts, heights, widths = draws(375, 500, scale=256).regions.T
    assert set(heights) == set(widths) == {328}
    assert (tops.min(), tops.max(), lefts.min(), lefts.max()) == (0, 47, 0, 172)


def test_a_jittered_scale_is_uniform():
    scales = 224 * 1000 / draws(1000, 1200, scale="256-512").regions[:, 2]
    assert np.percentile(scales, [0, 25, 50, 75, 100]) == pytest.approx([256, 320, 384, 448, 512], abs=6)


def test_alexnets_crops_stay_in_the_central_square():
    tops, lefts, _, _ = draws(375, 500, region="central-square").regions.T
    assert (tops.min(), tops.max(), lefts.min(), lefts.max()) == (0, 47, 62, 109)


def test_googlenets_crops_span_its_areas_and_shapes():
    _, _, heights, widths = draws(600, 600, region="area").regions.T
    areas, aspects = heights * widths / 600**2, widths / heights
    assert np.percentile(areas, [0, 25, 100]) == pytest.approx([0.08, 0.28, 0.99], abs=0.02)
    assert np.percentile(aspects, [0, 50, 100]) == pytest.approx([3 / 4, 1, 4 / 3], abs=0.02)


@given(st.integers(1, 3000), st.integers(1, 3000), st.sampled_from(["anywhere", "central-square", "area"]))
def test_every_region_lies_inside_its_image(height, width, region):
    tops, lefts, heights, widths = draws(height, width, 50, region=region, scale="224-512").regions.T
    assert min(tops.min(), lefts.min()) >= 0 and min(heights.min(), widths.min()) >= 1
    assert (tops + heights).max() <= height and (lefts + widths).max() <= width


def test_the_four_filters_come_at_equal_odds_and_differ():
    filters, counts = np.unique(draws(300, 300, random_filter=True).filters, return_counts=True)
    assert counts == pytest.approx([1000] * 4, rel=0.1)
    encoded = encode(smooth_image(300, 300))
    crops = [augmentation().cut(encoded, Region(9, 9, 280, 250), choice) for choice in filters.tolist()]
    assert len({crop.tobytes() for crop in crops}) == 4
    assert max(np.abs(crop - crops[0].astype(float)).mean() for crop in crops) < 3


def test_photometric_distortion_is_pillows_enhancers_in_random_order():
    distortions, pixels = draws(9, 9, 60, photometric=0.5).distortions, smooth_image(40, 50)
    distorted = distort(torch.from_numpy(pixels).expand(60, -1, -1, -1), torch.from_numpy(distortions))
    orders = set()
    for turns, result in zip(distortions, distorted, strict=True):
        image = Image.fromarray(pixels)
        kinds = tuple("Color" if grey else "Contrast" if mean else "Brightness" for _, grey, mean in turns)
        for kind, (factor, _, _) in zip(kinds, turns, strict=True):
            image = getattr(ImageEnhance, kind)(image).enhance(factor)
        assert np.abs(result.numpy() - np.asarray(image)).max() < 5
        orders.add(kinds)
    assert len(orders) == 6 and all(len(set(order)) == 3 for order in orders)
    assert (distortions[..., 0].min(), distortions[..., 0].max()) == pytest.approx((0.5, 1.5), abs=0.03)


def test_half_are_flipped_and_colours_shift_by_about_seven_levels():
    drawn = draws(300, 300)
    assert drawn.flips.mean() == pytest.approx(0.5, abs=0.03)
    assert drawn.color_shifts.std(0) == pytest.approx([7.2, 7.0, 7.4], abs=0.3)
    assert np.corrcoef(drawn.color_shifts.T)[0, 1] > 0.85
    plain = draws(300, 300, flip=False, color_shift=0)
    assert not plain.flips.any() and not plain.color_shifts.any()


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
@pytest.mark.parametrize("side", [173, 301, 611])
def test_a_checkerboard_turns_grey_on_every_path(side, image_format):
    board = np.repeat((np.indices((side, side)).sum(0) % 2 * 255).astype(np.uint8)[..., None], 3, 2)
    encoded = encode(board, image_format, quality=100)
    crops = [augmentation(64).cut(encoded, Region(0, 0, side, side))]
    for method in ("center", "dense", "144-crop"):
        crops += Cutter(View(method, 73), 64).cut(Image.fromarray(decode(encoded)))
    assert max(np.abs(crop - 127.5).max() for crop in crops) < 10


def test_crops_of_real_images_stay_close_to_pillows(shared_data):
    cutter, random, gaps = augmentation(scale=(256, 512)), np.random.default_rng(0), []
    with tarfile.open(shared_data / "imagenet_train.tar") as archive:
        for encoded in (archive.extractfile(member).read() for member in archive if member.isfile()):
            pixels = decode(encoded)
            # A scaled decode moves the crop onto its coarser grid. On that grid, only the filters differ.
            top, left, side, _ = (cutter.draw(*np.array(pixels.shape[:2])[:, None], random).regions[0] & ~7).tolist()
            exact = Image.fromarray(pixels[top : top + side, left : left + side]).resize((224, 224), Image.BILINEAR)
            crop = cutter.cut(encoded, Region(top, left, side, side))
            gaps.append(np.abs(crop - np.asarray(exact, float)).mean())
    assert np.median(gaps) < 0.05 and max(gaps) < 5
