"""Krizhevsky, Sutskever and Hinton, "ImageNet Classification with Deep Convolutional Neural Networks".

The variants are those that Zeiler and Fergus trained in their table 3.
"""

from convoy_workers.models.config import ModelConfig
from convoy_workers.models.layers import Stack
from convoy_workers.models.net import Net

# Whether layers 3 and 4 are there, and the hidden fully connected layers.
VARIANTS: dict[str, tuple[bool, dict[str, int]]] = {
    "alexnet": (True, {"6": 4096, "7": 4096}),
    "alexnet-no34": (False, {"6": 4096, "7": 4096}),
    "alexnet-no7": (True, {"6": 4096}),
    "alexnet-no67": (True, {}),
    "alexnet-no3467": (False, {}),
    "alexnet-fc2048": (True, {"6": 2048, "7": 2048}),
    "alexnet-fc8192": (True, {"6": 8192, "7": 8192}),
}


def build_alexnet(config: ModelConfig, classes: int) -> Net:
    has_middle, hidden_units = VARIANTS[config.name]
    stack = Stack(config, groups=2)
    stack.conv("1", 96, 11, stride=4, pad=2)  # unpadded, 224 pixels would give 54 cells and not the paper's 55
    stack.norm("1")
    stack.pool("1", 3, 2)
    stack.conv("2", 256, 5, pad=2, groups=2)
    stack.norm("2")
    stack.pool("2", 3, 2)
    if has_middle:
        stack.conv("3", 384, 3, pad=1)
        stack.conv("4", 384, 3, pad=1, groups=2)
    stack.conv("5", 256, 3, pad=1, groups=2)
    stack.pool("5", 3, 2)
    return stack.classifier(hidden_units, classes)
