"""Images per second of the full-size VGG-D training step: Convoy's beside torchvision's VGG-16 in plain PyTorch.

python -m benchmarks.step [--batch 16] [--device cpu]
"""

import argparse
import multiprocessing
import statistics
import time
from functools import partial

import joblib
import numpy as np
import torch
import torchvision

from convoy_workers.data.loader import Batch
from convoy_workers.models.catalog import allocate
from convoy_workers.models.config import ModelCard
from convoy_workers.models.initialization import initialize
from convoy_workers.training.config import TrainConfig
from convoy_workers.training.step import Stepper
from convoy_workers.world import enter_world

WARM_UP_STEPS, TIMED_STEPS, LR = 2, 5, 1e-4


def convoy_step(batch_size, device):
    config = TrainConfig(data="", model={"name": "vgg-d"}, optim={"batch_size": batch_size})
    card = ModelCard(model=config.model, classes=[], class_names=[], pixel_mean=(128,) * 3, train_scale=(256, 256))
    net = allocate(config.model, 1000)
    initialize(net, config.init, 0)
    stepper = Stepper(net, card, config, enter_world(device, joblib.cpu_count()), planned_steps=370_000)
    crops = torch.randint(256, (batch_size, 224, 224, 3), dtype=torch.uint8)
    labels, flips = torch.randint(1000, (batch_size,)), torch.rand(batch_size) < 0.5
    batch = Batch(
        np.arange(batch_size), crops, labels, flips, torch.randn(batch_size, 3), torch.empty(batch_size, 0, 3)
    )
    return partial(stepper.step, batch, 0, LR)


def peer_step(batch_size, device, tuned):
    layout = torch.channels_last if tuned else torch.contiguous_format
    net = torchvision.models.vgg16().to(device, memory_format=layout)
    optimizer = torch.optim.SGD(net.parameters(), LR, 0.9, weight_decay=5e-4, fused=tuned or None)
    images = torch.randn(batch_size, 3, 224, 224).to(device, memory_format=layout)
    labels = torch.randint(1000, (batch_size,), device=device)

    def step():
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=tuned):
            loss = torch.nn.functional.cross_entropy(net(images), labels)
        loss.backward()
        optimizer.step()

    return step


def images_per_second(make_step, batch_size, device):
    step, seconds = make_step(batch_size, device), []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        began = time.perf_counter()
        step()
        torch.get_device_module(device).synchronize()
        seconds.append(time.perf_counter() - began)
    return batch_size / statistics.median(seconds[WARM_UP_STEPS:])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--device", type=torch.device, default="cpu")
    arguments = parser.parse_args()
    contenders = {
        "plain fp32": partial(peer_step, tuned=False),
        "bf16, channels_last, fused SGD": partial(peer_step, tuned=True),
        "Convoy": convoy_step,
    }
    rates = {}
    for name, make_step in contenders.items():
        # A process each, because Convoy tunes the allocator of the one that it runs in.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            rates[name] = pool.apply(images_per_second, (make_step, arguments.batch, arguments.device))
    for name, rate in rates.items():
        print(f"{name}: {rate:.2f} images/s; Convoy is {rates['Convoy'] / rate:.2f}x")


if __name__ == "__main__":
    main()
