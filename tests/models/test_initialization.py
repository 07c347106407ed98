import pytest
import torch
from torch.nn import functional as F

from convoy_platform.recipes.library import shipped_recipe
from convoy_workers.errors import ConvoyError
from convoy_workers.models.catalog import allocate, outline
from convoy_workers.models.config import InitConfig
from convoy_workers.models.initialization import check_init, initialize
from convoy_workers.models.net import weight_layers
from convoy_workers.models.warm_start import copy_layers, layers_to_copy
from convoy_workers.models.weights import load_net, save_weights
from convoy_workers.storage import locate
from tests.helpers import card_of, random_net


@pytest.mark.parametrize("name", ["vgg-b", "vgg-c", "vgg-d", "vgg-e"])
def test_a_warm_start_puts_each_of_as_layers_under_its_own_name(name):
    source, target = random_net(card_of("vgg-a")), random_net(card_of(name))
    constants = {}
    for constant, (layer_name, layer) in enumerate(weight_layers(source).items(), 1):
        constants[layer_name] = constant
        for tensor in layer.parameters():
            tensor.data.fill_(constant)
    copy_layers(source, target, layers_to_copy(card_of("vgg-a"), card_of(name), ()))

    copied = {name: layer for name, layer in weight_layers(target).items() if layer.weight.std() == 0}
    assert list(copied) == ["conv1_1", "conv2_1", "conv3_1", "conv3_2", "fc6", "fc7", "fc8"]
    assert all(
        (layer.weight == constants[n]).all() and (layer.bias == constants[n]).all() for n, layer in copied.items()
    )


def test_fine_tuning_copies_every_layer():
    assert len(layers_to_copy(card_of("vgg-d"), card_of("vgg-d"), ())) == 16


@pytest.mark.parametrize(
    ("target", "mend"),
    [
        (card_of("vgg-d", "abcd"), "3 classes are not the data set's 4.*keep_fresh=fc8"),
        (card_of("vgg-d", "acb"), "keep_fresh=fc8"),
        (card_of("vgg-d", crop=96), "keep_fresh=fc6"),
        (card_of("vgg-d", width=0.25), "same width"),
    ],
)
def test_a_warm_start_that_does_not_fit_is_refused(target, mend):
    with pytest.raises(ConvoyError, match=mend):
        layers_to_copy(card_of("vgg-a"), target, ())


def test_layers_can_be_kept_fresh():
    assert layers_to_copy(card_of("vgg-a"), card_of("vgg-d", "ab"), ["fc8"])[-2:] == ["fc6", "fc7"]


@pytest.mark.parametrize("init", [{"keep_fresh": "fc9"}, {"bias_layers": "fc9"}, {"scheme": "own"}])
def test_an_init_that_does_not_suit_the_net_is_refused(init):
    with pytest.raises(ConvoyError, match=r"fc9|nets of your own"):
        check_init(outline(card_of("vgg-d").model, 3), "vgg-d", InitConfig(**init))


@pytest.mark.parametrize(
    ("source", "target", "mend"),
    [
        (card_of("googlenet"), card_of("googlenet", "ab"), "=fc8,auxiliary.inception4a.fc8,auxiliary.inception4d.fc8"),
        (card_of("zfnet"), card_of("zfnet-wide"), "other shapes.*keep_fresh=conv3,conv4,conv5,fc6"),
        (card_of("zfnet"), card_of("alexnet"), "not those of a alexnet"),
    ],
)
def test_the_other_nets_name_the_layers_that_do_not_fit(source, target, mend):
    with pytest.raises(ConvoyError, match=mend):
        layers_to_copy(source, target, ())


@pytest.mark.parametrize(
    ("name", "raised"),
    [("alexnet", {"conv2", "conv4", "conv5", "fc6", "fc7"}), ("zfnet", set()), ("overfeat-fast", set())],
)
def test_the_recipes_first_weights_are_the_papers(name, raised):
    spec = shipped_recipe(name).spec
    net = allocate(spec.model.model_copy(update={"width": 0.25}), 10)
    initialize(net, spec.init, 0)
    for layer_name, layer in weight_layers(net).items():
        assert layer.weight.std().item() == pytest.approx(0.01, rel=0.05)
        assert (layer.bias == (0.1 if layer_name in raised else 0)).all()


@pytest.mark.parametrize(("scheme", "least", "most"), [("xavier", 3e-3, 1), ("he", 0.3, 5), ("normal", 0, 1e-3)])
def test_the_scale_of_scores_through_full_width_e(scheme, least, most):
    net = random_net(card_of("vgg-e", "abcdefghij", width=1), scheme).eval()
    scores = net(58 * torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0)))
    F.cross_entropy(scores, torch.tensor([0, 1])).backward()
    assert least < scores.std() < most
    assert least / 10 < net.features.conv1_1.weight.grad.norm() < 100 * most


def test_a_weights_file_gives_back_the_net_and_its_card(tmp_path):
    net, file = random_net(card_of("vgg-c")), locate(tmp_path / "weights")
    save_weights(net.state_dict(), card_of("vgg-c"), file.path)
    loaded, loaded_card = load_net(file)
    assert loaded_card == card_of("vgg-c")
    torch.testing.assert_close(loaded.state_dict(), net.state_dict(), rtol=0, atol=0)


def test_wrong_weights_files_are_refused(tmp_path):
    tensors, file = random_net(card_of("vgg-a")).state_dict(), locate(tmp_path / "weights")
    torch.save(tensors, tmp_path / "pickle")
    for name in ("vgg-a", "vgg-b"):
        save_weights(tensors, card_of(name), tmp_path / name)
    for content, cause in [
        (b"", "not a safetensors file"),
        ((tmp_path / "pickle").read_bytes(), "not a safetensors file"),
        ((tmp_path / "vgg-a").read_bytes()[:-100], "Copy it again"),
        ((tmp_path / "vgg-b").read_bytes(), "not those of the vgg-b"),
    ]:
        file.write(content)
        with pytest.raises(ConvoyError, match=cause):
            load_net(file)
