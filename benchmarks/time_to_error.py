"""Wall time until VGG-D's centre-crop top-1 error is 35% or less, at the small preset on Imagenette.

Convoy runs `convoy train vgg-d-fast`, timed from the command's start, Ray's included. The peer runs the paper's recipe
in a loop of timm's parts: all of A, and then D from A's layers. Both validate after each epoch.

python -m benchmarks.time_to_error DEST [--seeds 0 1 2]
"""

import argparse
import io
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as vision

from benchmarks.harness import CONVOY, in_new_process, report
from benchmarks.peers import training as peer
from benchmarks.peers.loaders import Crops, webdataset_batches
from convoy_platform.recipes.library import build_spec
from convoy_workers.allocator import keep_freed_memory
from convoy_workers.data.manifest import open_dataset
from convoy_workers.models.vgg import LAYERS_FROM_A
from convoy_workers.models.warm_start import copy_layers
from convoy_workers.training.schedule import learning_rate
from convoy_workers.training.state import TrainState

GOAL = 35


def convoy(data, seed):
    """Seconds to the goal, and the last error."""
    options = ["--data", data, "--preset", "small", "--set", f"seed={seed}"]
    command = [sys.executable, "-m", "convoy_platform", "train", "vgg-d-fast", *options]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        environment = os.environ | {"CONVOY_HOME": home}
        began, errors = time.monotonic(), []
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
            for line in run.stdout:
                if found := re.search(rb"val top-1 error ([\d.]+)", line):
                    errors.append((time.monotonic() - began, float(found[1])))
        time.sleep(10)  # until its Ray has ended
    return next((seconds for seconds, error in errors if error <= GOAL), math.inf), errors[-1][1]


def peer_errors(spec, dataset, net):
    """Trains, and gives the error after each epoch."""
    loop, manifest = peer.Loop(net, spec.optim, torch.device("cpu")), dataset.manifest
    train, val = ([str(shard) for shard in dataset.open_split(name).shards] for name in ("train", "val"))
    cut = Crops(spec.model.crop, spec.augment.scale).by_pillow
    batches = peer.endless_batches(train, cut, spec.optim.batch_size, 1, manifest.pixel_mean, loop.device, shuffle=2000)
    color_deviation = torch.linalg.cholesky(torch.tensor(manifest.pixel_covariance)).T * spec.augment.color_shift

    def centre(encoded):
        resized = vision.resize(Image.open(io.BytesIO(encoded)).convert("RGB"), spec.augment.scale[0])
        crop = torch.from_numpy(np.array(vision.center_crop(resized, spec.model.crop)))
        return (crop - torch.tensor(manifest.pixel_mean)).permute(2, 0, 1)

    validation = [*webdataset_batches(val, centre, 100)]
    steps = math.ceil(manifest.splits["train"].samples / spec.optim.batch_size)
    for epoch in range(spec.schedule.epochs):
        net.train()
        for step in range(epoch * steps, (epoch + 1) * steps):
            images, labels = next(batches)
            images += (torch.randn(len(images), 3) @ color_deviation)[..., None, None]
            loop.step(images, labels, learning_rate(spec, TrainState(step=step), steps))
        net.eval()
        with torch.no_grad():
            wrong = sum((loop.scores(images).argmax(1).numpy() != labels).sum() for images, labels in validation)
        yield 100 * wrong / manifest.splits["val"].samples


def papers_recipe(data, seed):
    """If D never reaches the goal, the time is that of its whole run."""
    torch.manual_seed(seed)
    keep_freed_memory()
    began, dataset = time.monotonic(), open_dataset(data)
    specs = [build_spec(name, [{"data": data, "preset": "small", "seed": seed}]) for name in ("vgg-a", "vgg-d")]
    a, d = (peer.build_net(spec, len(dataset.manifest.classes)) for spec in specs)
    *_, error_of_a = peer_errors(specs[0], dataset, a)
    print(f"  A: {error_of_a:.1f}% after {time.monotonic() - began:.0f} s", flush=True)
    copy_layers(a, d, LAYERS_FROM_A)
    for error in peer_errors(specs[1], dataset, d):
        if error <= GOAL:
            break
    return time.monotonic() - began, error


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    times = {CONVOY: [], "The paper's recipe in timm's loop": []}
    for seed in arguments.seeds:
        for (name, seconds), race in zip(times.items(), (convoy, papers_recipe), strict=True):
            taken, last_error = in_new_process(race, arguments.data, seed)
            seconds.append(taken)
            print(f"Seed {seed}, {name}: {taken:.0f} s; it ended at {last_error:.1f}%", flush=True)
    means = {name: statistics.mean(seconds) for name, seconds in times.items()}
    report(f"Mean time to {GOAL}%", means, "s", higher_is_better=False)


if __name__ == "__main__":
    main()
