"""One update of the weights. Nothing here waits for the device."""

import importlib.util
import shutil
import sysconfig
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from convoy_workers.data.loader import Batch, center, mirror
from convoy_workers.evaluation.scoring import count_errors
from convoy_workers.models.catalog import count_parameters
from convoy_workers.models.config import ModelCard
from convoy_workers.models.net import Net
from convoy_workers.training.config import TrainConfig
from convoy_workers.world import World

STEPS_THAT_REPAY_COMPILING = 2000
CPU_ACTIVATION_BYTES = 2 << 30


class Stepper:
    def __init__(self, net: Net, card: ModelCard, config: TrainConfig, world: World, planned_steps: int) -> None:
        self.net = net.to(world.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._config = config
        self._world = world
        self._pixel_mean = torch.tensor(card.pixel_mean, device=world.device)
        self.totals = torch.zeros(4, dtype=torch.float64, device=world.device)
        """This rank's running sums, in the order of Tally's fields."""
        self.skipped = torch.zeros((), device=world.device)
        self.skipped_in_a_row = torch.zeros((), device=world.device)

        optim = config.optim
        self._optimizer = torch.optim.SGD(
            net.parameters(), optim.lr, optim.momentum, weight_decay=optim.weight_decay, fused=True
        )
        # Made here, because a first step that is skipped would leave the optimiser's own buffers unwritten.
        self.momentum = {name: torch.zeros_like(weight) for name, weight in net.named_parameters()}
        for name, weight in net.named_parameters():
            self._optimizer.state[weight]["momentum_buffer"] = self.momentum[name]

        blank = center(torch.zeros(1, card.model.crop, card.model.crop, 3, device=world.device), self._pixel_mean)
        self.micro_batch = optim.micro_batch or self._images_that_fit(blank)
        self._parallel = self._distribute(blank) if world.size > 1 else None
        module: nn.Module = self._parallel or net
        self.compiled = config.compute.compile
        if self.compiled is None:
            self.compiled = world.on_gpu and planned_steps >= STEPS_THAT_REPAY_COMPILING and _can_compile(world)
        self._forward = torch.compile(module, dynamic=False) if self.compiled else module

    def step(self, batch: Batch, step: int, lr: float) -> None:
        device = self._world.device
        self._seed_dropout(step)
        self.net.train()
        self._optimizer.zero_grad()
        passes = -(-len(batch.labels) // self.micro_batch)
        parts = (
            tensor.to(device, non_blocking=True).tensor_split(passes)
            for tensor in (batch.crops, batch.labels, batch.flips, batch.color_shifts)
        )
        for number, (crops, labels, flips, color_shifts) in enumerate(zip(*parts, strict=True), 1):
            with self._parallel.no_sync() if self._parallel and number < passes else nullcontext():
                self._add_gradients(center(mirror(crops, flips), self._pixel_mean - color_shifts), labels)
        self._update(lr)

    def _add_gradients(self, images: Tensor, labels: Tensor) -> None:
        with self._world.autocast(self._config.compute.precision):
            scores = self._forward(images)
        counts = count_errors(scores.log_softmax(1), labels)
        # DDP averages the ranks. This factor weighs every image alike, however unevenly they are shared out.
        (counts[1] * (self._world.size / self._config.optim.batch_size)).backward()
        self.totals += counts.detach().where(counts[1].isfinite(), 0)

    def _update(self, lr: float) -> None:
        # The gradients are already summed over the ranks, so all of them skip the same steps.
        gradients = [weight.grad for weight in self.net.parameters() if weight.grad is not None]
        overflowed = (~nn.utils.get_total_norm(gradients).isfinite()).float()
        self._optimizer.found_inf = overflowed  # type: ignore[attr-defined]
        self._optimizer.param_groups[0]["lr"] = lr
        self._optimizer.step()
        self.skipped += overflowed
        self.skipped_in_a_row = (self.skipped_in_a_row + 1) * overflowed

    def _seed_dropout(self, step: int) -> None:
        entropy = np.random.SeedSequence([self._config.seed, step, self._world.rank])
        seed = int(entropy.generate_state(1, np.uint64)[0])
        if self._world.on_gpu:
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def _distribute(self, blank: Tensor) -> DistributedDataParallel:
        devices = [self._world.device] if self._world.on_gpu else None
        parallel = DistributedDataParallel(self.net, device_ids=devices, gradient_as_bucket_view=True)
        # DDP rearranges its buckets after its first pass, and with them the order of its sums. Spending that
        # pass here makes the first step after a resume round exactly as it would have without the break.
        parallel(blank).sum().backward()
        return parallel

    def _images_that_fit(self, blank: Tensor) -> int:
        """From sizes alone, never from the memory that happens to be free, so that a resumed run agrees."""
        activations, maps = 0, blank
        with torch.no_grad():
            for layer in self.net.features:
                maps = layer(maps)
                activations += maps.numel() * (4 if isinstance(layer, nn.LocalResponseNorm) else 1)
        bytes_per_image = activations * (3 if self._world.uses_bf16(self._config.compute.precision) else 6)
        room = CPU_ACTIVATION_BYTES
        if self._world.on_gpu:
            memory = torch.cuda.get_device_properties(self._world.device).total_memory
            room = int(0.85 * memory) - 20 * count_parameters(self.net)
        return max(1, room // bytes_per_image)


def _can_compile(world: World) -> bool:
    """Triton builds a small extension when it starts, which many images have no tools for."""
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    has_toolchain = has_headers and importlib.util.find_spec("triton") is not None and shutil.which("gcc") is not None
    return has_toolchain and torch.cuda.get_device_capability(world.device) >= (8, 0)
