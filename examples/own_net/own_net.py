import torchvision
from torch import nn

from convoy_workers.models.config import ModelConfig


def resnet18(config: ModelConfig, classes: int) -> nn.Module:
    return torchvision.models.resnet18(num_classes=classes)
