"""What torchvision and timm call the layers of their VGGs."""

from collections.abc import Iterator

from convoy_workers.models.vgg import KERNELS

ARCHITECTURES = {"vgg-a": "vgg11", "vgg-b": "vgg13", "vgg-d": "vgg16", "vgg-e": "vgg19"}
TORCHVISION_HEAD = {"hidden.fc6": "classifier.0", "hidden.fc7": "classifier.3", "fc8": "classifier.6"}
TIMM_HEAD = {"hidden.fc6": "pre_logits.fc1", "hidden.fc7": "pre_logits.fc2", "fc8": "head.fc"}

# Of 0-1 RGB pixels.
STANDARD_MEAN = (0.485, 0.456, 0.406)
STANDARD_STD = (0.229, 0.224, 0.225)


def convolutions(name: str, batch_norm: bool = False) -> Iterator[tuple[str, int]]:
    """Each one's name in Convoy, and its place in the other libraries' `features`."""
    place = 0
    for block, kernels in enumerate(KERNELS[name], 1):
        for position in range(1, len(kernels) + 1):
            yield f"features.conv{block}_{position}", place
            place += 3 if batch_norm else 2
        place += 1


def layer_names(name: str, head: dict[str, str], batch_norm: bool = False) -> dict[str, str]:
    """From Convoy's to theirs."""
    return {ours: f"features.{place}" for ours, place in convolutions(name, batch_norm)} | head
