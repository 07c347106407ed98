"""VGG-A as a user's own net, which takes its time. The drill submits a copy of this file, and then deletes that."""

import os
import time
from pathlib import Path

from torch import nn

from convoy_workers.models.config import ModelConfig
from convoy_workers.models.vgg import build_vgg


def build(config: ModelConfig, classes: int) -> nn.Module:
    net = build_vgg(config.model_copy(update={"name": "vgg-a"}), classes)
    net.register_forward_pre_hook(_pause)
    return net


def _pause(net: nn.Module, _: object) -> None:
    if net.training:
        time.sleep(float(Path(os.environ["CONVOY_DRILL_PAUSE"]).read_text()))
