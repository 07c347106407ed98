import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from convoy_platform.recipes.library import build_spec, shipped_recipe
from convoy_workers.errors import ConvoyError
from convoy_workers.models.catalog import BUILDERS, count_parameters, outline
from convoy_workers.models.config import ModelConfig
from convoy_workers.models.layers import ResponseNorm
from convoy_workers.models.net import weight_layers
from tests.helpers import card_of, random_net

PARAMETERS = {
    "vgg-a": 132_863_336,
    "vgg-a-lrn": 132_863_336,
    "vgg-b": 133_047_848,
    "vgg-b-5x5": 134_503_528,
    "vgg-c": 133_638_952,
    "vgg-d": 138_357_544,
    "vgg-e": 143_667_240,
    "googlenet": 13_378_280,
    "alexnet": 60_965_224,
    "zfnet": 62_357_608,
    "zfnet-fc2048": 28_848_232,
    "zfnet-fc8192": 154_542_184,
    "zfnet-wide": 107_627_624,
    "zfnet-wide-fc8192": 237_560_936,
    "overfeat-fast": 145_920_872,
    "overfeat-accurate": 144_656_488,
}
MAP_SIDES = {
    "vgg-a": [224, 112, 112, 56, 56, 56, 28, 28, 28, 14, 14, 14, 7],
    "alexnet": [55, 27, 27, 13, 13, 13, 13, 6],
    "zfnet": [110, 55, 26, 13, 13, 13, 13, 6],
    "overfeat-fast": [56, 28, 24, 12, 12, 12, 12, 6],
    "overfeat-accurate": [108, 36, 30, 15, 15, 15, 15, 15, 5],
    "googlenet": [112, 56, 56, 56, 28, 28, 28, 14, 14, 14, 14, 14, 14, 7, 7, 7, 1],
}
FAMILIES = [*MAP_SIDES]


def full_size(name):
    return outline(shipped_recipe(name).spec.model, 1000)


def small_crop(name):
    return build_spec(name, [{"data": "-", "preset": "small"}]).model.crop


def noise(*shape):
    return 58 * torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("name", "parameters"), PARAMETERS.items())
def test_parameter_counts_are_the_papers(name, parameters):
    assert count_parameters(full_size(name)) == parameters


@pytest.mark.parametrize(("name", "sides"), MAP_SIDES.items())
def test_map_sizes_are_the_papers(name, sides):
    crop, found = shipped_recipe(name).spec.model.crop, []
    maps = torch.empty(1, 3, crop, crop, device="meta")
    for layer in full_size(name).features:
        maps = layer(maps)
        if not isinstance(layer, nn.ReLU | ResponseNorm):
            found.append(maps.shape[-1])
    assert found == sides


def test_googlenet_is_the_papers_and_not_torchvisions():
    net = full_size("googlenet")
    modules = [layer for name, layer in net.features.named_children() if name.startswith("inception")]
    assert [count_parameters(module) for module in modules] == [
        163_696, 388_736, 376_176, 449_160, 510_104, 605_376, 868_352, 1_043_456, 1_444_080
    ]  # fmt: skip
    assert {module.conv5x5.kernel_size for module in modules} == {(5, 5)}
    assert [count_parameters(head) for head in net.auxiliary.values()] == [3_188_840, 3_190_888]
    assert [layer.p for layer in net.modules() if isinstance(layer, nn.Dropout)] == [0.4, 0.7, 0.7]
    assert [layer.k for layer in net.modules() if isinstance(layer, ResponseNorm)] == [1, 1]
    assert not list(net.buffers())
    images = torch.empty(2, 3, 224, 224, device="meta")
    assert net.eval().features(images).shape == (2, 1024, 1, 1)


def test_alexnet_has_two_groups_and_normalises_before_it_pools():
    net = full_size("alexnet")
    convolutions = [(layer.out_channels, layer.groups) for layer in net.features if isinstance(layer, nn.Conv2d)]
    assert convolutions == [(96, 1), (256, 2), (384, 1), (384, 2), (256, 2)]
    assert [*dict(net.hidden.named_children())] == ["fc6", "relu6", "drop6", "fc7", "relu7", "drop7"]
    assert [*dict(net.features.named_children())][:4] == ["conv1", "relu1", "norm1", "pool1"]
    assert [*dict(full_size("zfnet").features.named_children())][:4] == ["conv1", "relu1", "pool1", "norm1"]


@pytest.mark.parametrize("removed", ["34", "7", "67", "3467"])
def test_the_ablations_lack_the_layers_that_they_name(removed):
    kept = [name for name in weight_layers(full_size("alexnet")) if name[-1] not in removed]
    assert [*weight_layers(full_size(f"alexnet-no{removed}"))] == kept


def test_d_computes_what_torchvisions_vgg16_does():
    net, images = random_net(card_of("vgg-d", width=1, crop=224)), noise(1, 3, 224, 224)
    with torch.device("meta"):
        reference = torchvision.models.vgg16(num_classes=3, init_weights=False).eval()
    reference.load_state_dict(dict(zip(reference.state_dict(), net.state_dict().values(), strict=True)), assign=True)
    torch.testing.assert_close(net(images), reference(images))


def test_response_normalisation_divides_alpha_by_the_window():
    assert ResponseNorm(k=2)(torch.full((1, 5, 1, 1), 100.0))[0, 2].item() == pytest.approx(43.87, abs=0.01)
    maps = noise(2, 13, 4, 5).relu() * 5
    torch.testing.assert_close(ResponseNorm(k=1)(maps), F.local_response_norm(maps, 5, 1e-4, 0.75, 1))


@pytest.mark.parametrize("name", BUILDERS)
def test_dense_equals_plain_at_the_training_size(name):
    for crop in (small_crop(name), shipped_recipe(name).spec.model.crop):
        net, images = random_net(card_of(name, width=0.07, crop=crop)), noise(2, 3, crop, crop)
        torch.testing.assert_close(net.score_map(images), net(images)[:, None, None])


def test_the_score_map_slides_the_classifier_over_a_larger_image():
    net, images = random_net(card_of("vgg-a")), noise(1, 3, 96, 170)
    scores, maps = net.score_map(images), net.features(images)
    assert scores.shape == (1, 2, 4, 3)
    torch.testing.assert_close(scores[:, 1, 2], net.fc8(net.hidden(maps[:, :, 1:3, 2:4].flatten(1))))


@pytest.mark.parametrize(
    ("size", "positions"),
    [
        ((245, 245), (3, 3)),
        ((281, 317), (6, 9)),
        ((317, 389), (9, 15)),
        ((389, 461), (15, 21)),
        ((425, 497), (18, 24)),
        ((461, 569), (21, 30)),
    ],
)
def test_overfeats_six_sizes_give_its_output_maps(size, positions):
    net = random_net(card_of("overfeat-accurate", width=0.02, crop=221))
    assert net.score_map(noise(1, 3, *size), fine=True).shape[1:3] == positions


@pytest.mark.parametrize(
    ("name", "crop", "size", "shifts"),
    [("overfeat-accurate", 221, (281, 317), 3), ("overfeat-fast", 231, (279, 311), 2)],
)
def test_fine_stride_equals_the_shifted_poolings_done_the_slow_way(name, crop, size, shifts):
    net, images = random_net(card_of(name, width=0.05, crop=crop)), noise(2, 3, *size)
    unpooled, fine = net.features[:-1](images), net.score_map(images, fine=True)
    slow = torch.full_like(fine, torch.nan)
    for down in range(shifts):
        for across in range(shifts):
            pooled = F.max_pool2d(unpooled[:, :, down:, across:], shifts)
            for row in range(pooled.shape[2] - net.window + 1):
                for column in range(pooled.shape[3] - net.window + 1):
                    patch = pooled[:, :, row : row + net.window, column : column + net.window]
                    slow[:, row * shifts + down, column * shifts + across] = net.fc8(net.hidden(patch.flatten(1)))
    torch.testing.assert_close(fine, slow)
    torch.testing.assert_close(fine[:, ::shifts, ::shifts], net.score_map(images))


@given(st.sampled_from(FAMILIES), st.integers(231, 700))
def test_the_geometry_counts_the_positions_that_torch_gives(name, side):
    net = full_size(name)
    maps = net.features(torch.empty(1, 3, 231, side, device="meta"))
    assert net.geometry.cells(side) == maps.shape[-1] - net.window + 1


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"name": "vgg-z"}, "vgg-a, "),
        ({"name": "os:system"}, "no model"),
        ({"name": "vgg-a", "crop": 31}, "at least 32"),
        ({"name": "overfeat-fast", "crop": 64}, "at least 71"),
        ({"name": "googlenet", "crop": 8}, "at least"),
    ],
)
def test_impossible_nets_are_refused(config, cause):
    with pytest.raises(ConvoyError, match=cause):
        outline(ModelConfig(**config), 10)
