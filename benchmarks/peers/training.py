"""A training loop of timm's parts: its VGG, optimiser and prefetcher, with AMP, channels-last and loader workers.

timm has no GoogLeNet, ZFNet, OverFeat or AlexNet as their papers give them. For those the loop takes Convoy's plain
definitions, whose response normalisation is faster than torch's. Like timm, it decodes with Pillow.
"""

import warnings

import timm
import torch
from timm.data.loader import PrefetchLoader
from timm.optim import create_optimizer_v2
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset

from benchmarks.peers.loaders import webdataset_batches
from convoy_workers.models.catalog import allocate
from convoy_workers.models.initialization import initialize


def build_net(config, classes):
    model = config.model
    if (model.name, model.width, model.crop) == ("vgg-d", 1, 224):
        return timm.create_model("vgg16", num_classes=classes, drop_rate=model.dropout)
    initialize(net := allocate(model, classes), config.init, config.seed)
    return net


class Loop:
    def __init__(self, net, optim, device, wrap=lambda net: net):
        torch.backends.cudnn.benchmark = True
        self.net, self.device, self._optim = net.to(device, memory_format=torch.channels_last), device, optim
        self._forward = wrap(self.net)
        self.optimizer = create_optimizer_v2(
            net, "momentum", optim.lr, optim.weight_decay, optim.momentum, filter_bias_and_bn=False, fused=True
        )
        self._has_bf16 = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()

    def scores(self, images):
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._has_bf16):
            return self._forward(images.contiguous(memory_format=torch.channels_last))

    def step(self, images, labels, lr):
        self.optimizer.param_groups[0]["lr"] = lr
        self.optimizer.zero_grad()
        output = self.scores(images)
        main, *auxiliary = (F.cross_entropy(s.float(), labels) for s in (output if type(output) is tuple else [output]))
        (main + self._optim.auxiliary_weight * sum(auxiliary)).backward()
        self.optimizer.step()


class _Endless(IterableDataset):
    def __init__(self, shards, cut, batch_size, shuffle):
        self._arguments = shards, cut, batch_size, shuffle

    def __iter__(self):
        while True:
            for crops, labels in webdataset_batches(*self._arguments, partial=False):
                yield crops.permute(0, 3, 1, 2), torch.from_numpy(labels)


def endless_batches(shards, cut, batch_size, workers, mean, device, shuffle=10):
    """Centred 0-255 floats on the device. Each worker reads all the shards, in an order of its own."""
    warnings.filterwarnings("ignore", "This DataLoader will create")
    options = {"multiprocessing_context": "fork"} if workers else {}
    loader = DataLoader(
        _Endless(shards, cut, batch_size, shuffle),
        None,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        **options,
    )
    return iter(PrefetchLoader(loader, [level / 255 for level in mean], [1 / 255] * 3, device=device))
