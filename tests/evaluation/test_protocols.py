import resource

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from convoy_workers.errors import ConvoyError
from convoy_workers.evaluation import tiles
from convoy_workers.evaluation.posteriors import Member, combine, compute_posteriors, tasks_of
from convoy_workers.evaluation.protocols import CROPS_AT_A_SCALE, Protocol, View, default_protocol
from convoy_workers.evaluation.views import Cutter
from convoy_workers.models.catalog import outline
from convoy_workers.world import World
from tests.evaluation import plain
from tests.helpers import card_of, encode, on_ranks, random_net, smooth_image

SIZES = [(90, 140), (150, 100), (75, 75), (90, 140), (20, 31)]
IMAGES = [smooth_image(*size, seed) for seed, size in enumerate(SIZES)]


def member(name, methods, scales, crop=64, seed=0, **changes):
    card = card_of(name, "abcdefg", crop=crop).model_copy(update=changes)
    net = random_net(card, seed=seed)
    net.fc8.weight.data *= 8  # so that the views disagree by far more than the tolerance
    return Member(net, card, Protocol.of(methods, scales))


def log_posteriors(members, images):
    encoded = [encode(pixels, "PNG") for pixels in images]
    return combine(members, compute_posteriors(tasks_of(members), encoded, World()))


def assert_like_the_plain_script(members, valid_sides=()):
    expected = torch.stack([plain.posterior(Image.fromarray(pixels), members, valid_sides) for pixels in IMAGES])
    torch.testing.assert_close(log_posteriors(members, IMAGES), expected.log(), atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "methods", "scales"),
    [
        ("vgg-a", "center", 73),
        ("alexnet", "ten-crop", 73),
        ("vgg-a", "dense", (64, 110)),
        ("zfnet", "dense-softmax", 110),
        ("vgg-a", "multi-crop", (73, 110)),
        ("vgg-a", "dense+multi-crop", (73, 110)),
        ("googlenet", "144-crop", (73, 82)),
        ("googlenet", "dense", 110),
    ],
)
def test_each_protocol_equals_a_plain_script(name, methods, scales):
    assert_like_the_plain_script([member(name, methods, scales)])


@pytest.mark.parametrize("method", ["coarse-stride", "fine-stride"])
@pytest.mark.parametrize(
    ("name", "crop", "valid_sides"),
    [("overfeat-fast", 103, range(119, 999, 32)), ("overfeat-accurate", 113, range(137, 999, 36))],
)
def test_overfeats_voting_equals_a_plain_script(name, crop, valid_sides, method):
    net = member(name, method, (120, 180), crop, pixel_std=(60, 50, 70))
    assert_like_the_plain_script([net], valid_sides)


def test_an_ensemble_weighs_its_nets_alike_whatever_their_crops_and_views():
    assert_like_the_plain_script(
        [member("vgg-a", "dense+ten-crop", (73, 90)), member("overfeat-fast", "center", 114, 103, seed=1)]
    )


@pytest.mark.parametrize(
    ("method", "train_scale", "scales", "crops"),
    [
        ("center", (256, 512), [256], 1),
        ("ten-crop", (256, 256), [256], 10),
        ("multi-crop", (256, 512), [256, 384, 512], 150),
        ("150-crop", (384, 384), [352, 384, 416], 150),
        ("144-crop", (256, 256), [256, 288, 320, 352], 144),
    ],
)
def test_the_net_sees_the_papers_number_of_different_crops(method, train_scale, scales, crops):
    card, seen = card_of("alexnet", width=0.02, crop=224), []
    protocol, net = default_protocol(method, 224, train_scale), random_net(card)
    net.register_forward_pre_hook(lambda _, inputs: seen.extend(crop.numpy().tobytes() for crop in inputs[0]))
    log_posteriors([Member(net, card, protocol)], [smooth_image(375, 500)])
    assert (protocol.scales, protocol.crops, len(seen), len(set(seen))) == (scales, crops, crops, crops)


@pytest.mark.parametrize(
    ("methods", "train_scale", "label"),
    [
        ("dense", (256, 512), "dense at Q=384"),
        ("Multi_Crop + dense", (256, 256), "dense+multi-crop at Q=224,256,288"),
        ("dense+centre", (256, 512), "center at Q=256 + dense at Q=384"),
        ("fine-stride", (256, 256), "fine-stride at Q=245,281,317,389,425,461"),
    ],
)
def test_default_scales_are_the_papers(methods, train_scale, label):
    assert str(default_protocol(methods, 224, train_scale)) == label


def cutter(name, crop, method, scale):
    card = card_of(name, crop=crop)
    return Cutter.of(View(method, scale), outline(card.model, 3), card)


def test_overfeats_sides_are_those_at_which_every_shift_fits():
    published = (245, 281, 317, 389, 425, 461)
    accurate = [cutter("overfeat-accurate", 221, "fine-stride", scale).resized((500, 400)) for scale in published]
    assert accurate == [(317, 245), (353, 281), (389, 317), (497, 389), (533, 425), (569, 461)]
    fast = [cutter("overfeat-fast", 231, "fine-stride", scale).resized((400, 400))[0] for scale in published]
    assert fast == [247, 279, 311, 375, 439, 471]


@pytest.mark.parametrize(
    ("name", "method", "scale", "cause"),
    [
        ("vgg-a", "dense", 223, "223 is below the net's input of 224"),
        ("googlenet", "fine-stride", 256, "last max pool"),
        ("vgg-a", "dense", 512, "over 100,000,000 pixels"),
    ],
)
def test_a_view_that_cannot_be_taken_is_refused(name, method, scale, cause):
    with pytest.raises(ConvoyError, match=cause):
        cutter(name, 224, method, scale).resized((60_000, 3))


@given(st.integers(8, 400), st.integers(8, 400), st.integers(64, 130), st.sampled_from([*CROPS_AT_A_SCALE]))
def test_crops_are_torchvisions(height, width, scale, method):
    image = Image.fromarray(smooth_image(height, width))
    expected = plain.crops_of(image, method, scale, 64)
    pieces = cutter("vgg-a", 64, method, scale).cut(image)
    assert (
        max(np.abs(piece - np.asarray(other, float)).max() for piece, other in zip(pieces, expected, strict=False)) <= 2
    )


@settings(max_examples=25)
@given(
    st.sampled_from(["vgg-c", "vgg-b-5x5", "alexnet", "zfnet", "overfeat-fast", "overfeat-accurate", "googlenet"]),
    st.integers(120, 200),
    st.integers(120, 900),
    st.booleans(),
    st.booleans(),
)
def test_tiles_give_each_position_of_the_whole_map_once(name, short, long, upright, fine):
    net = random_net(card_of(name, width=0.1, crop=120))
    images = torch.from_numpy(smooth_image(*((long, short) if upright else (short, long))))[None]
    fine = fine and net.shifts > 1 and min(short, long) > 160

    def normalize(pixels):
        return pixels.permute(0, 3, 1, 2) - 128.0

    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.setattr(tiles, "TILE_PIXELS", 75)
        tiled = torch.cat([*tiles.score_tiles(net, images, normalize, fine)], 1)
        whole = net.score_map(normalize(images), fine).flatten(1, 2)
    torch.testing.assert_close(tiled.sort(1).values, whole.sort(1).values, atol=1e-5, rtol=1e-4)


def growth_of_memory(world):
    members = [member("vgg-a", "dense", 512, crop=224)]
    log_posteriors(members, [smooth_image(200, 600)])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert log_posteriors(members, [smooth_image(200, 10_000)]).isfinite().all()
    return 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)


def test_a_very_long_image_takes_little_more_memory_than_its_pixels():
    # At once, the first map alone of this narrow net would take 840 MB.
    assert on_ranks(1, growth_of_memory)[0] < 400e6
