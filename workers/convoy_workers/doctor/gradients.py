"""The gradient of a real step against that of textbook PyTorch: fp32, eager, in the usual layout, without DDP.

How far rounding moves a gradient depends on the net, so that is measured too, as the gap between the textbook
gradients in fp32 and in the job's precision.
"""

import copy
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from convoy_workers.data.loader import Batch
from convoy_workers.data.net_input import Normalizer, distort, mirror
from convoy_workers.doctor.findings import Finding
from convoy_workers.models.net import heads
from convoy_workers.settings import Precision
from convoy_workers.training.loop import Trainer

TIMES_ROUNDING = 2
LEAST_TOLERANCE = 0.02
"""In fp32, other kernels add in another order, and a few of the ReLUs and poolings then choose differently."""
MOST_ROUNDING = 0.5

Gradients = dict[str, Tensor]
"""Of each layer, as one row on the CPU."""


def check_gradients(trainer: Trainer, batch: Batch, on_pass: Callable[[], None] = lambda: None) -> Finding:
    stepper, world = trainer.stepper, trainer.world
    images_in_a_pass = min(stepper.micro_batch, max(2, stepper.micro_batch // 3))  # fp32 takes more room
    if next(stepper.net.buffers(), None) is not None:
        # Batch normalisation must see the same images on both paths: one pass, with no blank replaced.
        batch = Batch(*(getattr(batch, part.name)[:images_in_a_pass] for part in fields(batch)))
        batch = replace(batch, rows=np.zeros_like(batch.rows))
    with _without_dropout(stepper.net):
        plain, rounded = (
            _plain_gradients(trainer, batch, images_in_a_pass, precision, on_pass)
            for precision in ("fp32", trainer.config.compute.precision)
        )
        stepper.step(batch, 0, lr=0)
    fast = _gradients_of(stepper.net)

    if not all(row.isfinite().all() for row in plain.values()):
        return Finding(text="The first step's gradients are not finite, even on the plain path.").failure(
            "The net overflows as it starts. Check init.scheme, init.warm_start and pixels.std."
        )
    digest = hashlib.sha256(torch.cat([*fast.values()]).numpy().data).hexdigest()
    if len(set(world.gather(digest))) > 1:
        return Finding(text="The workers hold different gradients after their exchange.").failure(
            "Their nets would drift apart. Suspect a device, the network's drivers, or a gradient hook in your own net."
        )
    return _compare(fast, plain, rounded, trainer)


def _compare(fast: Gradients, plain: Gradients, rounded: Gradients, trainer: Trainer) -> Finding:
    layers = [*plain]
    gap, rounding = _gap(fast, plain, layers), _gap(rounded, plain, layers)
    # By layer, because the largest gradients would hide a fault in a layer with small ones.
    allowed = {name: LEAST_TOLERANCE + TIMES_ROUNDING * max(rounding, _gap(rounded, plain, [name])) for name in layers}
    worst = max(layers, key=lambda name: _gap(fast, plain, [name]) / allowed[name])
    worst_gap = _gap(fast, plain, [worst])
    path = "bf16" if trainer.world.uses_bf16(trainer.config.compute.precision) else "fp32"
    found = Finding(
        text=f"The fast path ({path}{', compiled' if trainer.stepper.compiled else ''}) is {gap:.2%} from the plain "
        f"one, and rounding alone gives {rounding:.2%}. The worst layer is {worst}: {worst_gap:.2%}, "
        f"with {allowed[worst]:.2%} allowed.",
        figures={"gap": gap, "rounding": rounding, "worst_gap": worst_gap, "worst_allowed": allowed[worst]},
    )
    if worst_gap > allowed[worst]:
        return found.failure(
            "A kernel, the compiler or a device computes wrongly. Check again with --set compute.compile=false, "
            "then with --set compute.precision=fp32, and train with the first that passes."
        )
    if rounding > MOST_ROUNDING:
        return found.warning(
            "That is too coarse to show a fault. Check again with --set compute.precision=fp32. "
            "A net of your own may also draw random numbers other than by dropout layers."
        )
    return found


def _gap(found: Gradients, reference: Gradients, layers: list[str]) -> float:
    """Relative to the reference's length. Numbers that are not finite are very far."""
    distance = torch.stack([(found[name] - reference[name]).norm() for name in layers]).norm()
    length = torch.stack([reference[name].norm() for name in layers]).norm().clamp(min=1e-30)
    return (distance / length).nan_to_num(1e6).clamp(max=1e6).item()


def _plain_gradients(
    trainer: Trainer, batch: Batch, images_in_a_pass: int, precision: Precision, on_pass: Callable[[], None]
) -> Gradients:
    world, optim = trainer.world, trainer.config.optim
    smoothing = optim.label_smoothing
    net = copy.deepcopy(trainer.stepper.net).train()
    net.to(memory_format=torch.contiguous_format).zero_grad()
    crops = distort(mirror(batch.crops, batch.flips), batch.distortions)
    images = Normalizer(trainer.card.pixel_mean, trainer.card.pixel_std)(crops, batch.color_shifts).contiguous()
    for part, labels in zip(images.split(images_in_a_pass), batch.labels.split(images_in_a_pass), strict=True):
        with world.autocast(precision):
            output = net(part.to(world.device))
        main, *auxiliary = (
            F.cross_entropy(scores.float(), labels.to(world.device), reduction="sum", label_smoothing=smoothing)
            for scores in heads(output)
        )
        ((main + optim.auxiliary_weight * sum(auxiliary)) / optim.batch_size).backward()
        on_pass()
    return {name: world.add_up(row.to(world.device)).cpu() for name, row in _gradients_of(net).items()}


def _gradients_of(net: nn.Module) -> Gradients:
    rows = {
        name: [weight.grad.flatten().cpu() for weight in layer.parameters(recurse=False) if weight.grad is not None]
        for name, layer in net.named_modules()
    }
    return {name: torch.cat(parts) for name, parts in rows.items() if parts}


@contextmanager
def _without_dropout(net: nn.Module) -> Iterator[None]:
    """Its masks depend on the kernel and on how the batch is cut."""
    odds = {layer: layer.p for layer in net.modules() if isinstance(layer, nn.modules.dropout._DropoutNd)}
    for layer in odds:
        layer.p = 0
    try:
        yield
    finally:
        for layer, p in odds.items():
            layer.p = p
