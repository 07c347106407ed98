"""Zeiler and Fergus, "Visualizing and Understanding Convolutional Networks", figure 3 and table 3."""

from convoy_workers.models.config import ModelConfig
from convoy_workers.models.layers import Stack
from convoy_workers.models.net import Net

# The filters of layers 3 to 5, and the units of layers 6 and 7.
VARIANTS = {
    "zfnet": ((384, 384, 256), 4096),
    "zfnet-fc2048": ((384, 384, 256), 2048),
    "zfnet-fc8192": ((384, 384, 256), 8192),
    "zfnet-wide": ((512, 1024, 512), 4096),
    "zfnet-wide-fc8192": ((512, 1024, 512), 8192),
}


def build_zfnet(config: ModelConfig, classes: int) -> Net:
    middle, units = VARIANTS[config.name]
    stack = Stack(config)
    # The paper gives only the sides of the maps. These paddings, and pools that round up, yield them.
    for name, filters, kernel, pad in (("1", 96, 7, 1), ("2", 256, 5, 0)):
        stack.conv(name, filters, kernel, stride=2, pad=pad)
        stack.pool(name, 3, 2, round_up=True)
        stack.norm(name)
    for name, filters in zip("345", middle, strict=True):
        stack.conv(name, filters, 3, pad=1)
    stack.pool("5", 3, 2)
    return stack.classifier({"6": units, "7": units}, classes)
