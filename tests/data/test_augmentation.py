import tarfile

import numpy as np
import pytest
from PIL import Image

from convoy_workers.data.augmentation import Augmentation
from convoy_workers.data.config import AugmentConfig
from convoy_workers.data.decoding import Region, decode
from convoy_workers.data.manifest import Manifest
from convoy_workers.evaluation.protocols import Protocol
from convoy_workers.evaluation.views import make_views
from tests.helpers import encode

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
    crops = [augmentation(64).cut(encoded, side, side, Region(0, 0, side, side))]
    for method in ("center", "dense"):
        crops += make_views(decode(encoded), Protocol(method=method, scales=73), 64)
    assert max(np.abs(crop - 127.5).max() for crop in crops) < 10


def test_crops_of_real_images_stay_close_to_pillows(shared_data):
    cutter, random, gaps = augmentation(scale=(256, 512)), np.random.default_rng(0), []
    with tarfile.open(shared_data / "imagenet_train.tar") as archive:
        for encoded in (archive.extractfile(member).read() for member in archive if member.isfile()):
            pixels = decode(encoded)
            # A scaled decode moves the crop onto its coarser grid. On that grid, only the filters differ.
            top, left, side, _ = (cutter.draw(*np.array(pixels.shape[:2])[:, None], random).regions[0] & ~7).tolist()
            exact = Image.fromarray(pixels[top : top + side, left : left + side]).resize((224, 224), Image.BILINEAR)
            crop = cutter.cut(encoded, *pixels.shape[:2], Region(top, left, side, side))
            gaps.append(np.abs(crop - np.asarray(exact, float)).mean())
    assert np.median(gaps) < 0.05 and max(gaps) < 5
