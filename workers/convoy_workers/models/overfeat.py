"""Sermanet et al., "OverFeat: Integrated Recognition, Localization and Detection", tables 1 and 3."""

from convoy_workers.models.config import ModelConfig
from convoy_workers.models.layers import Stack
from convoy_workers.models.net import Net

# Filters, kernel, stride, padding, and the side of the pool that follows.
CONVOLUTIONS = {
    "overfeat-fast": [
        (96, 11, 4, 0, 2),
        (256, 5, 1, 0, 2),
        (512, 3, 1, 1, None),
        (1024, 3, 1, 1, None),
        (1024, 3, 1, 1, 2),
    ],
    "overfeat-accurate": [
        (96, 7, 2, 0, 3),
        (256, 7, 1, 0, 2),
        (512, 3, 1, 1, None),
        (512, 3, 1, 1, None),
        (1024, 3, 1, 1, None),
        (1024, 3, 1, 1, 3),
    ],
}
FIRST_HIDDEN_UNITS = {"overfeat-fast": 3072, "overfeat-accurate": 4096}


def build_overfeat(config: ModelConfig, classes: int) -> Net:
    stack = Stack(config)
    for number, (filters, kernel, stride, pad, pool) in enumerate(CONVOLUTIONS[config.name], 1):
        stack.conv(str(number), filters, kernel, stride, pad)
        if pool:
            stack.pool(str(number), pool, pool)
    return stack.classifier({"6": FIRST_HIDDEN_UNITS[config.name], "7": 4096}, classes)
