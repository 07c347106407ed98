"""Other libraries' nets, and their way of feeding them."""

import torch
from PIL import Image
from torch import nn
from torchvision import transforms
from torchvision.models import vgg

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def narrow_vgg(letter="A", batch_norm=False, classes=7, seed=0):
    """torchvision's, at a sixteenth of the width."""
    torch.manual_seed(seed)
    with torch.device("meta"):
        net = vgg.VGG(nn.Identity(), init_weights=False)
    net.features = vgg.make_layers([size if size == "M" else size // 16 for size in vgg.cfgs[letter]], batch_norm)
    for place, sizes in {0: (32 * 49, 256), 3: (256, 256), 6: (256, classes)}.items():
        net.classifier[place] = nn.Linear(*sizes)
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight, layer.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
            for tensor in (layer.bias, layer.running_mean):
                nn.init.normal_(tensor, 0, 0.1)
    return net.eval()


def as_timm(net):
    state = net.state_dict()
    for place, name, shape in [
        (0, "pre_logits.fc1", (-1, 7, 7)),
        (3, "pre_logits.fc2", (-1, 1, 1)),
        (6, "head.fc", (-1,)),
    ]:
        state[f"{name}.weight"] = state.pop(f"classifier.{place}.weight").unflatten(1, shape)
        state[f"{name}.bias"] = state.pop(f"classifier.{place}.bias")
    return state


def net_input(file, scale=256, crop=224, mean=MEAN, std=STD):
    steps = [
        transforms.Resize(scale),
        transforms.CenterCrop(crop),
        transforms.ToTensor(),
        transforms.Normalize(mean, std),
    ]
    return transforms.Compose(steps)(Image.open(file).convert("RGB"))[None]


def assert_predicts(classifier, file, probabilities):
    found = {guess.label: guess.probability for guess in classifier.predict(file, top=1000)}
    ours = torch.tensor([found[label] for label in classifier.card.classes])
    assert ours.max() < 0.999, "so sure a net would hide a difference"
    torch.testing.assert_close(ours, torch.as_tensor(probabilities).detach().flatten(), rtol=1e-3, atol=1e-6)
