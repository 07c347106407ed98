import math
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from convoy_workers.data.order import lanes_of_rank
from convoy_workers.training.loop import Trainer
from convoy_workers.world import World
from tests.helpers import on_ranks, run_in, tiny_config

EXACT = {"model.dropout": 0, "compute.precision": "fp32", "init.scheme": "he"}
STEPS = range(10, 14)  # over the short batch that ends the first epoch


def trainer_for(data, folder, settings, world):
    return Trainer(tiny_config(data, EXACT | settings), run_in(folder).attempt(1), world)


def weights_of(net):
    return torch.cat([weight.detach().cpu().flatten() for weight in net.parameters()])


def change_in_weights(data, folder, settings, world):
    trainer = trainer_for(data, folder, settings, world)
    before = weights_of(trainer.stepper.net)
    for step, batch in zip(STEPS, trainer.loader.batches(STEPS.start, STEPS.stop), strict=True):
        trainer.stepper.step(batch, step, 0.001)
    return weights_of(trainer.stepper.net) - before


@pytest.fixture(scope="module")
def plain_change(tiny_data, tmp_path_factory):
    """The same steps in textbook PyTorch."""
    trainer = trainer_for(tiny_data, tmp_path_factory.mktemp("plain"), {}, World())
    net = trainer.stepper.net.to(memory_format=torch.contiguous_format)
    before, optimizer = weights_of(net), torch.optim.SGD(net.parameters(), 0.001, 0.9, weight_decay=5e-4)
    for batch in trainer.loader.batches(STEPS.start, STEPS.stop):
        crops = torch.stack(
            [crop.flip(1) if flip else crop for crop, flip in zip(batch.crops, batch.flips, strict=True)]
        )
        images = crops.float() + batch.color_shifts[:, None, None] - torch.tensor(trainer.card.pixel_mean)
        optimizer.zero_grad()
        (F.cross_entropy(net(images.permute(0, 3, 1, 2).contiguous()), batch.labels, reduction="sum") / 8).backward()
        optimizer.step()
    return weights_of(net) - before


def relative_gap(change, reference):
    return ((change - reference).norm() / reference.norm()).item()


@pytest.mark.parametrize(("ranks", "micro_batch"), [(1, None), (1, 3), (2, None), (3, None), (3, 2)])
def test_the_update_is_the_plain_one_however_the_batch_is_cut(tiny_data, tmp_path, plain_change, ranks, micro_batch):
    changes = on_ranks(ranks, change_in_weights, tiny_data, tmp_path, {"optim.micro_batch": micro_batch})
    assert all(torch.equal(change, changes[0]) for change in changes)
    assert relative_gap(changes[0], plain_change) < 1e-3


def test_bf16_follows_the_plain_update(tiny_data, tmp_path, plain_change):
    change = change_in_weights(tiny_data, tmp_path, {"compute.precision": "bf16"}, World())
    assert 0 < relative_gap(change, plain_change) < 0.2


@pytest.mark.acceptance
def test_the_compiled_step_follows_the_plain_update(tiny_data, tmp_path, plain_change):
    changes = on_ranks(2, change_in_weights, tiny_data, tmp_path, {"compute.compile": True})
    assert relative_gap(changes[0], plain_change) < 1e-3


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_the_gpu_step_follows_the_plain_update_and_never_waits(tiny_data, tmp_path, plain_change, compiled):
    settings, world = {"compute.precision": "auto", "compute.compile": compiled}, World(device=torch.device("cuda", 0))
    assert relative_gap(change_in_weights(tiny_data, tmp_path, settings, world), plain_change) < 0.2
    trainer = trainer_for(tiny_data, tmp_path, settings, world)
    first, second = trainer.loader.batches(0, 2)
    trainer.stepper.step(first, 0, 0.001)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.stepper.step(second, 1, 0.001)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_step_reads_no_value_back_to_the_host(tiny_data, tmp_path):
    trainer = trainer_for(tiny_data, tmp_path, {}, World())
    (batch,) = trainer.loader.batches(0, 1)
    with torch.profiler.profile() as profile:
        trainer.stepper.step(batch, 0, 0.001)
    operations = [event for event in profile.events() if event.name in ("aten::item", "aten::nonzero")]
    callers = {event.cpu_parent.name if event.cpu_parent else "Python" for event in operations}
    assert callers <= {"aten::_fused_sgd_"}  # on a GPU, this kernel reads the overflow flag itself


def overflow_on_last_rank(data, folder, world):
    trainer = trainer_for(data, folder, {}, world)
    stepper, weights = trainer.stepper, [weights_of(trainer.stepper.net)]
    for step, batch in enumerate(trainer.loader.batches(0, 2)):
        if step == 0 and world.rank == 1:
            batch = replace(batch, color_shifts=batch.color_shifts * math.inf)
        stepper.step(batch, step, 0.001)
        weights.append(weights_of(stepper.net))
    return weights, stepper.skipped.item(), stepper.skipped_in_a_row.item()


def test_all_ranks_skip_a_step_that_overflows_on_one(tiny_data, tmp_path):
    for (start, skipped, after), count, in_a_row in on_ranks(2, overflow_on_last_rank, tiny_data, tmp_path):
        assert torch.equal(start, skipped) and not torch.equal(skipped, after) and after.isfinite().all()
        assert (count, in_a_row) == (1, 0)


def test_a_batch_that_would_not_fit_is_accumulated(tiny_data, tmp_path):
    settings = {"model.width": 0.5, "model.crop": 448, "augment.scale": 448, "optim.batch_size": 256}
    trainer = trainer_for(tiny_data, tmp_path, settings, World())
    assert 4 <= trainer.stepper.micro_batch <= 32
    assert trainer.loader.lanes == lanes_of_rank(256, 0, 1)
