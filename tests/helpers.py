"""Small generated data sets, and training without Ray."""

import io
import multiprocessing
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from convoy_platform.recipes.layers import overlay
from convoy_workers.data.packing.config import PackConfig
from convoy_workers.data.packing.pack import pack
from convoy_workers.models.catalog import allocate
from convoy_workers.models.config import InitConfig, ModelCard, ModelConfig
from convoy_workers.models.initialization import initialize
from convoy_workers.models.weights import save_weights
from convoy_workers.run_folder import RunFolder
from convoy_workers.storage import locate
from convoy_workers.training.checkpoints import list_checkpoints
from convoy_workers.training.config import TrainConfig
from convoy_workers.world import enter_world

OWN_NET = Path(__file__).parents[1] / "examples" / "own_net"
COLORS = [(200, 40, 40), (40, 200, 40), (40, 40, 200), (200, 200, 40), (40, 200, 200), (200, 40, 200), (128,) * 3]

TINY = {
    "model.width": 1 / 16,
    "model.crop": 32,
    "augment.scale": (36, 48),
    "optim.batch_size": 8,
    "optim.lr": 0.003,
    "schedule.epochs": 2,
    "log_every_steps": 5,
}
LEARNS = {"model.width": 1 / 8, "model.dropout": 0, "optim.lr": 0.001, "schedule.kind": "fixed"}
"""With these too, the tiny net learns the colours in a dozen epochs."""


def encode(pixels, image_format="JPEG", mode="RGB", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(buffer, image_format, **options)
    return buffer.getvalue()


def smooth_image(height, width, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 24 + 2, width // 24 + 2, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def write_images(folder, counts, classes=7, side=48):
    """Noisy images of uneven shape, whose colour gives their class away."""
    random = np.random.default_rng(0)
    for split, count in counts.items():
        for number in range(count):
            shape = (*(side + 8 * random.integers(0, 3, 2)), 3)
            pixels = (COLORS[number % classes] + random.normal(0, 25, shape)).clip(0, 255).astype(np.uint8)
            file = Path(folder, split, f"class{number % classes}", f"{number}.jpg")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(encode(pixels, quality=90))


def make_dataset(dest, counts, classes=7, side=48, **options):
    with tempfile.TemporaryDirectory() as source:
        write_images(source, counts, classes, side)
        pack(PackConfig(source=source, dest=str(dest), **{"shard_megabytes": 0.05} | options))
    return str(dest)


def tiny_config(data, settings=None):
    return TrainConfig.model_validate(overlay({"data": data, "model.name": "vgg-a", **TINY}, settings or {}))


def run_in(folder):
    return RunFolder(locate(folder))


def last_weights(run):
    return list_checkpoints(run)[-1].weights.read()


def on_ranks(count, function, *arguments, may_die=False, seconds=120):
    """Each rank's result of `function(*arguments, world)`, in processes joined by gloo."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "convoy_workers.training.loop", "pytest"])
    with tempfile.TemporaryDirectory() as scratch:
        ranks = [
            context.Process(target=_be_rank, args=(rank, count, scratch, function, arguments)) for rank in range(count)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(seconds)
            process.kill()
        exit_codes = [process.exitcode for process in ranks]
        if may_die:
            return exit_codes
        assert exit_codes == [0] * count
        return [torch.load(f"{scratch}/{rank}", weights_only=False) for rank in range(count)]


def _be_rank(rank, count, scratch, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{scratch}/store", rank=rank, world_size=count)
    torch.save(function(*arguments, enter_world(torch.device("cpu"), 1)), f"{scratch}/{rank}")
    torch.distributed.barrier()


def card_of(name, classes="abc", **config):
    model = ModelConfig(**{"name": name, "width": 0.125, "crop": 64} | config)
    scale = round(model.crop * 256 / 224)
    return ModelCard(
        model=model, classes=[*classes], class_names=[*classes], pixel_mean=(120, 110, 100), train_scale=(scale, scale)
    )


def random_net(card, scheme="he", seed=0):
    net = allocate(card.model, len(card.classes), seed)
    initialize(net, InitConfig(scheme=scheme), seed)
    return net.eval()


def weights_file(path, card, seed=0):
    save_weights(random_net(card, seed=seed).state_dict(), card, Path(path))
    return str(path)
