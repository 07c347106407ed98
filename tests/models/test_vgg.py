import pytest
import torch
import torchvision

from convoy_workers.errors import ConvoyError
from convoy_workers.models.catalog import count_parameters, outline
from convoy_workers.models.config import ModelConfig
from convoy_workers.models.initialization import initialize

PARAMETERS = {
    "vgg-a": 132_863_336,
    "vgg-a-lrn": 132_863_336,
    "vgg-b": 133_047_848,
    "vgg-c": 133_638_952,
    "vgg-d": 138_357_544,
    "vgg-e": 143_667_240,
}


def built(name, classes=10, **config):
    net = outline(ModelConfig(name=name, **config), classes).to_empty(device="cpu")
    initialize(net, "he", 0)
    return net.eval()


@pytest.mark.parametrize(("name", "parameters"), PARAMETERS.items())
def test_sizes_are_the_papers(name, parameters):
    net = outline(ModelConfig(name=name), 1000)
    assert count_parameters(net) == parameters
    assert net.features(torch.empty(1, 3, 224, 224, device="meta")).shape == (1, 512, 7, 7)


def test_d_computes_what_torchvisions_vgg16_does():
    net, images = built("vgg-d"), 58 * torch.randn(1, 3, 224, 224)
    with torch.device("meta"):
        reference = torchvision.models.vgg16(num_classes=10, init_weights=False).eval()
    reference.load_state_dict(dict(zip(reference.state_dict(), net.state_dict().values(), strict=True)), assign=True)
    torch.testing.assert_close(net(images), reference(images))


def test_response_normalisation_divides_alpha_by_the_window():
    norm = built("vgg-a-lrn", width=0.1).features.norm1
    assert norm(torch.full((1, 5, 1, 1), 100.0))[0, 2].item() == pytest.approx(43.87, abs=0.01)


@pytest.mark.parametrize("crop", [32, 64, 100])
def test_dense_equals_plain_at_the_training_size(crop):
    net, images = built("vgg-c", classes=3, width=0.1, crop=crop), 58 * torch.randn(2, 3, crop, crop)
    torch.testing.assert_close(net.score_map(images)[:, 0, 0], net(images))


def test_the_score_map_slides_the_classifier_over_a_larger_image():
    net, images = built("vgg-a", width=0.1, crop=64), 58 * torch.randn(1, 3, 96, 170)
    scores, maps = net.score_map(images), net.features(images)
    assert scores.shape == (1, 2, 4, 10)
    torch.testing.assert_close(scores[:, 1, 2], net.fc8(net.hidden(maps[:, :, 1:3, 2:4].flatten(1))))


@pytest.mark.parametrize(("config", "cause"), [({"name": "vgg-z"}, "vgg-a, "), ({"name": "vgg-a", "crop": 31}, "32")])
def test_impossible_nets_are_refused(config, cause):
    with pytest.raises(ConvoyError, match=cause):
        outline(ModelConfig(**config), 10)
