"""Seconds an image for VGG's tables 3 to 5 with one full-size VGG-D: dense at three scales, 150 crops, and both.

The peer is a plain script that takes an image at a time, and keeps its two results for the third.

python -m benchmarks.evaluation DEST [--images 3] [--device cpu]
"""

import argparse
import io
from dataclasses import replace
from functools import cache, partial

import numpy as np
import timm
import torch
from joblib import cpu_count
from PIL import Image
from torchvision.transforms import functional as vision

from benchmarks.harness import CONVOY, report, take_turns
from convoy_platform.recipes.library import build_spec
from convoy_workers.allocator import keep_freed_memory
from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.reading import read_image
from convoy_workers.doctor.timing import mean_seconds
from convoy_workers.evaluation.posteriors import Member, prepare_for_scoring
from convoy_workers.evaluation.protocols import Protocol
from convoy_workers.evaluation.scoring import score_split
from convoy_workers.models.catalog import allocate
from convoy_workers.models.initialization import initialize
from convoy_workers.training.start import model_card
from convoy_workers.world import World, enter_world

SCALES, CROP = (256, 384, 512), 224


def first_images(data, count):
    split = open_dataset(data).open_split("val")
    return replace(split, index=split.index[:count])


@cache
def convoy(data, count, device):
    """Dense and multi-crop each then come from the cache of posteriors, with no pass through the net."""
    world, spec = enter_world(torch.device(device), cpu_count()), build_spec("vgg-d", [{"data": data}])
    card = model_card(spec, open_dataset(data))
    initialize(net := allocate(card.model, len(card.classes)), spec.init, 0)
    member = Member(prepare_for_scoring(net, world), card, Protocol.of("dense+multi-crop", SCALES))
    return partial(score_split, [member], first_images(data, count), world, "auto")


@cache
def plain_script(data, count, device, tuned):
    if tuned:
        keep_freed_memory()
    layout = torch.channels_last if tuned else torch.contiguous_format
    net = timm.create_model("vgg16").eval().to(device, memory_format=layout)  # its classifier slides, as convolutions

    def posterior(images):
        with torch.autocast(device, torch.bfloat16, enabled=tuned):
            return net(images.contiguous(memory_format=layout)).float().softmax(1).mean(0)

    @torch.no_grad()
    def score(encoded):
        image, dense, crops = Image.open(io.BytesIO(encoded)).convert("RGB"), 0, 0
        for scale in SCALES:
            pixels = vision.pil_to_tensor(vision.resize(image, scale)).to(device) - 120.0
            for side in (pixels, pixels.flip(2)):
                tops, lefts = (np.linspace(0, size - CROP, 5).round().astype(int) for size in side.shape[1:])
                dense += posterior(side[None])
                crops += posterior(torch.stack([side[:, y : y + CROP, x : x + CROP] for y in tops for x in lefts]))
        return [each.topk(5).indices.tolist() for each in (dense, crops, dense + crops)]

    split = first_images(data, count)
    return lambda: [score(read_image(split, row)) for row in range(len(split))]


def milliseconds_each(make, data, count, device, *options):
    work = make(data, count, device, *options)
    return 1000 * mean_seconds(work, World(device=torch.device(device)), 1) / len(first_images(data, count))


def compare_evaluation(data, count, device):
    contenders = {
        CONVOY: partial(milliseconds_each, convoy, data, count, device),
        "The plain script": partial(milliseconds_each, plain_script, data, count, device, False),
        "The same with bf16, channels-last and Convoy's allocator settings": partial(
            milliseconds_each, plain_script, data, count, device, True
        ),
    }
    times = take_turns(contenders, rounds=1, warm_up_rounds=int(device != "cpu"))
    report(f"Tables 3 to 5 on {device}, over {count} images", times, "ms an image", higher_is_better=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    compare_evaluation(arguments.data, arguments.images, arguments.device)
