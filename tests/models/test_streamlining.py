import pytest
import torch

from convoy_workers.models.batch_norm import Folding, add_batch_norm
from convoy_workers.models.catalog import outline
from convoy_workers.models.net import heads
from convoy_workers.models.streamlining import streamlined
from tests.helpers import card_of, random_net

CROPS = {"vgg-a-lrn": 64, "googlenet": 128, "zfnet": 96, "alexnet": 96, "overfeat-fast": 103}


def net_and_images(name):
    torch.manual_seed(0)
    net = random_net(card_of(name, crop=CROPS[name])).to(torch.float64, memory_format=torch.channels_last)
    net.fc8.float()
    for head in getattr(net, "auxiliary", {}).values():
        head.fc8.float()
    # Large enough that response normalisation is far from a constant factor.
    return net.train(), 300 * torch.randn(3, CROPS[name], CROPS[name], 3, dtype=torch.float64).permute(0, 3, 1, 2)


def scores_and_gradients(net, weights, images):
    torch.manual_seed(1)
    scores = torch.cat(heads(net(images)))
    return scores, *torch.autograd.grad((scores * torch.randn_like(scores)).sum(), weights)


@pytest.mark.parametrize("name", CROPS)
def test_a_streamlined_net_has_the_plain_scores_and_gradients(name):
    net, images = net_and_images(name)
    layers, weights = str(net), [*net.parameters()]
    fast = scores_and_gradients(streamlined(net, CROPS[name], compiled=False), weights, images)
    for found, expected in zip(fast, scores_and_gradients(net, weights, images), strict=True):
        assert expected.norm() > 0 and (found - expected).norm() <= 1e-5 * expected.norm()
    assert str(net) == layers


@pytest.mark.parametrize("name", CROPS)
def test_a_streamlined_net_takes_a_crop_one_cell_smaller(name):
    net, images = net_and_images(name)
    side = CROPS[name] - net.trunk_geometry.stride
    scores = heads(streamlined(net, CROPS[name], compiled=False)(images[..., :side, :side]))
    assert [each.shape for each in scores] == [(3, 3)] * (3 if name == "googlenet" else 1)


@pytest.mark.parametrize("name", CROPS)
def test_folding_gives_the_papers_net_with_the_same_scores(name):
    net, images = net_and_images(name)
    add_batch_norm(net)
    for norm in (layer.double() for layer in net.modules() if isinstance(layer, torch.nn.BatchNorm2d)):
        norm.momentum = 1
        norm.weight.data.uniform_(0.5, 2)
        norm.bias.data.normal_()
    folding = Folding(net)
    net(images)
    folding.refresh()
    torch.testing.assert_close(folding.net.eval()(images), net.eval()(images))
    assert str(folding.net) == str(outline(card_of(name, crop=CROPS[name]).model, 3))
