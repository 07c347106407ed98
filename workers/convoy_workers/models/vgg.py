"""Simonyan and Zisserman, "Very Deep Convolutional Networks for Large-Scale Image Recognition", table 1."""

from collections import OrderedDict

from torch import nn

from convoy_workers.errors import ConvoyError
from convoy_workers.models.config import ModelConfig
from convoy_workers.models.net import Net

BLOCK_CHANNELS = (64, 128, 256, 512, 512)
HIDDEN_UNITS = 4096
STRIDE = 32

# The kernel size of each convolution, block by block.
KERNELS = {
    "vgg-a": [[3], [3], [3, 3], [3, 3], [3, 3]],
    "vgg-a-lrn": [[3], [3], [3, 3], [3, 3], [3, 3]],
    "vgg-b": [[3, 3], [3, 3], [3, 3], [3, 3], [3, 3]],
    "vgg-c": [[3, 3], [3, 3], [3, 3, 1], [3, 3, 1], [3, 3, 1]],
    "vgg-d": [[3, 3], [3, 3], [3, 3, 3], [3, 3, 3], [3, 3, 3]],
    "vgg-e": [[3, 3], [3, 3], [3, 3, 3, 3], [3, 3, 3, 3], [3, 3, 3, 3]],
}

# What the deeper nets take from a trained A: its first four convolutions and its classifier.
LAYERS_FROM_A = ("conv1_1", "conv2_1", "conv3_1", "conv3_2", "fc6", "fc7", "fc8")


def build_vgg(config: ModelConfig, classes: int) -> Net:
    if config.crop < STRIDE:
        raise ConvoyError(f"model.crop is {config.crop}, but VGG's five pools need at least {STRIDE} pixels.")

    def widened(size: int) -> int:
        return max(1, round(size * config.width))

    features: OrderedDict[str, nn.Module] = OrderedDict()
    inputs = 3
    for block, (kernels, channels) in enumerate(zip(KERNELS[config.name], BLOCK_CHANNELS, strict=True), 1):
        for position, kernel in enumerate(kernels, 1):
            name = f"{block}_{position}"
            features[f"conv{name}"] = nn.Conv2d(inputs, widened(channels), kernel, padding=kernel // 2)
            features[f"relu{name}"] = nn.ReLU(inplace=True)
            inputs = widened(channels)
        if block == 1 and config.name == "vgg-a-lrn":
            features["norm1"] = nn.LocalResponseNorm(size=5, alpha=1e-4, beta=0.75, k=2)
        features[f"pool{block}"] = nn.MaxPool2d(2)

    window, units = config.crop // STRIDE, widened(HIDDEN_UNITS)
    hidden = OrderedDict(
        fc6=nn.Linear(inputs * window**2, units),
        relu6=nn.ReLU(inplace=True),
        drop6=nn.Dropout(config.dropout),
        fc7=nn.Linear(units, units),
        relu7=nn.ReLU(inplace=True),
        drop7=nn.Dropout(config.dropout),
    )
    return Net(nn.Sequential(features), nn.Sequential(hidden), nn.Linear(units, classes), window)
