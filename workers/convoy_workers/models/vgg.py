"""Simonyan and Zisserman, "Very Deep Convolutional Networks for Large-Scale Image Recognition", table 1."""

from convoy_workers.models.config import ModelConfig
from convoy_workers.models.layers import Stack
from convoy_workers.models.net import Net

BLOCK_CHANNELS = (64, 128, 256, 512, 512)

# The kernel size of each convolution, block by block.
KERNELS = {
    "vgg-a": [[3], [3], [3, 3], [3, 3], [3, 3]],
    "vgg-a-lrn": [[3], [3], [3, 3], [3, 3], [3, 3]],
    "vgg-b": [[3, 3], [3, 3], [3, 3], [3, 3], [3, 3]],
    "vgg-b-5x5": [[5], [5], [5], [5], [5]],
    "vgg-c": [[3, 3], [3, 3], [3, 3, 1], [3, 3, 1], [3, 3, 1]],
    "vgg-d": [[3, 3], [3, 3], [3, 3, 3], [3, 3, 3], [3, 3, 3]],
    "vgg-e": [[3, 3], [3, 3], [3, 3, 3, 3], [3, 3, 3, 3], [3, 3, 3, 3]],
}

# What the deeper nets take from a trained A: its first four convolutions and its classifier.
LAYERS_FROM_A = ("conv1_1", "conv2_1", "conv3_1", "conv3_2", "fc6", "fc7", "fc8")


def build_vgg(config: ModelConfig, classes: int) -> Net:
    stack = Stack(config)
    for block, (kernels, channels) in enumerate(zip(KERNELS[config.name], BLOCK_CHANNELS, strict=True), 1):
        for position, kernel in enumerate(kernels, 1):
            stack.conv(f"{block}_{position}", channels, kernel, pad=kernel // 2)
        if block == 1 and config.name == "vgg-a-lrn":
            stack.norm("1")
        stack.pool(str(block), 2, 2)
    return stack.classifier({"6": 4096, "7": 4096}, classes)
