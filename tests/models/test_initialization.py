import pytest
import torch
from torch.nn import functional as F

from convoy_workers.errors import ConvoyError
from convoy_workers.models.catalog import outline
from convoy_workers.models.config import ModelCard, ModelConfig
from convoy_workers.models.initialization import copy_layers, initialize, layers_to_copy
from convoy_workers.models.weights import load_net, save_weights
from convoy_workers.storage import locate


def card(name, classes="abc", **config):
    model = ModelConfig(**{"name": name, "width": 0.125, "crop": 64} | config)
    return ModelCard(
        model=model, classes=list(classes), class_names=list(classes), pixel_mean=(1, 2, 3), train_scale=(73, 73)
    )


def built(card, scheme="xavier", seed=0):
    net = outline(card.model, len(card.classes)).to_empty(device="cpu")
    initialize(net, scheme, seed)
    return net


@pytest.mark.parametrize("name", ["vgg-b", "vgg-c", "vgg-d", "vgg-e"])
def test_a_warm_start_puts_each_of_as_layers_under_its_own_name(name):
    source, target = built(card("vgg-a")), built(card(name))
    constants = {}
    for constant, (layer_name, layer) in enumerate(source.weight_layers(), 1):
        constants[layer_name] = constant
        for tensor in layer.parameters():
            tensor.data.fill_(constant)
    copy_layers(source, target, layers_to_copy(card("vgg-a"), card(name), ()))

    copied = {name: layer for name, layer in target.weight_layers() if layer.weight.std() == 0}
    assert list(copied) == ["conv1_1", "conv2_1", "conv3_1", "conv3_2", "fc6", "fc7", "fc8"]
    assert all(
        (layer.weight == constants[n]).all() and (layer.bias == constants[n]).all() for n, layer in copied.items()
    )


def test_fine_tuning_copies_every_layer():
    assert len(layers_to_copy(card("vgg-d"), card("vgg-d"), ())) == 16


@pytest.mark.parametrize(
    ("target", "mend"),
    [
        (card("vgg-d", "abcd"), "3 classes are not the data set's 4.*keep_fresh=fc8"),
        (card("vgg-d", "acb"), "keep_fresh=fc8"),
        (card("vgg-d", crop=96), "keep_fresh=fc6"),
        (card("vgg-d", width=0.25), "same width"),
    ],
)
def test_a_warm_start_that_does_not_fit_is_refused(target, mend):
    with pytest.raises(ConvoyError, match=mend):
        layers_to_copy(card("vgg-a"), target, ())


def test_layers_can_be_kept_fresh():
    assert layers_to_copy(card("vgg-a"), card("vgg-d", "ab"), ["fc8"])[-2:] == ["fc6", "fc7"]
    with pytest.raises(ConvoyError, match="fc9"):
        layers_to_copy(card("vgg-a"), card("vgg-d"), ["fc9"])


@pytest.mark.parametrize(("scheme", "least", "most"), [("xavier", 3e-3, 1), ("he", 0.3, 5), ("normal", 0, 1e-3)])
def test_the_scale_of_scores_through_full_width_e(scheme, least, most):
    net = built(card("vgg-e", "abcdefghij", width=1), scheme).eval()
    scores = net(58 * torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0)))
    F.cross_entropy(scores, torch.tensor([0, 1])).backward()
    assert least < scores.std() < most
    assert least / 10 < net.features.conv1_1.weight.grad.norm() < 100 * most


def test_a_weights_file_gives_back_the_net_and_its_card(tmp_path):
    net, file = built(card("vgg-c")), locate(tmp_path / "weights")
    save_weights(net.state_dict(), card("vgg-c"), file.path)
    loaded, loaded_card = load_net(file)
    assert loaded_card == card("vgg-c")
    torch.testing.assert_close(loaded.state_dict(), net.state_dict(), rtol=0, atol=0)


def test_wrong_weights_files_are_refused(tmp_path):
    tensors, file = built(card("vgg-a")).state_dict(), locate(tmp_path / "weights")
    torch.save(tensors, tmp_path / "pickle")
    for name in ("vgg-a", "vgg-b"):
        save_weights(tensors, card(name), tmp_path / name)
    for content, cause in [
        (b"", "not a safetensors file"),
        ((tmp_path / "pickle").read_bytes(), "not a safetensors file"),
        ((tmp_path / "vgg-a").read_bytes()[:-100], "Copy it again"),
        ((tmp_path / "vgg-b").read_bytes(), "not those of the vgg-b"),
    ]:
        file.write(content)
        with pytest.raises(ConvoyError, match=cause):
            load_net(file)
