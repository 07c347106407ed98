import pytest
import torch
from torch import nn

from convoy_workers.doctor.gradients import check_gradients
from convoy_workers.models import catalog
from convoy_workers.training.loop import Trainer
from convoy_workers.world import World
from tests.helpers import on_ranks, run_in, tiny_config


def trainer_for(data, folder, settings, world):
    return Trainer(tiny_config(data, settings), run_in(folder).attempt(1), world)


def checked(trainer):
    (batch,) = trainer.loader.batches(0, 1)
    return check_gradients(trainer, batch)


@pytest.mark.parametrize(("precision", "factor"), [("fp32", 1.05), ("bf16", 2), ("bf16", float("nan"))])
def test_a_fault_in_one_layer_is_found(tiny_data, tmp_path, precision, factor):
    trainer = trainer_for(tiny_data, tmp_path, {"compute.precision": precision}, World())
    assert checked(trainer).status == "passed"
    # A copy of the net has no hooks, so only the fast path goes wrong.
    trainer.stepper.net.features.conv4_1.weight.register_hook(lambda gradient: gradient * factor)
    finding = checked(trainer)
    assert finding.status == "failed" and "features.conv4_1" in finding.text


def across_ranks(data, folder, world):
    trainer = trainer_for(data, folder, {"optim.batch_size": 7}, world)
    with trainer.stepper.exchange.holding_back():
        unshared = checked(trainer)
    for weight in trainer.stepper.net.parameters() if world.rank == 1 else []:
        weight.register_hook(torch.zeros_like)
    return unshared, checked(trainer)


def test_gradients_that_are_not_shared_or_lack_a_ranks_part(tiny_data, tmp_path):
    (unshared, partial), _ = on_ranks(2, across_ranks, tiny_data, tmp_path)
    assert unshared.status == "failed" and "different gradients" in unshared.text
    assert partial.status == "failed" and "from the plain one" in partial.text


class Noise(nn.Module):
    def forward(self, values):
        return values * torch.randn_like(values)


@pytest.mark.parametrize(("layer", "status"), [(nn.BatchNorm1d(16), "passed"), (Noise(), "warning")])
def test_other_layers_raise_no_false_alarm(tiny_data, tmp_path, monkeypatch, layer, status):
    def build(config, classes):
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 16), nn.Dropout(), layer, nn.Linear(16, classes))

    monkeypatch.setattr(catalog, "outline", lambda config, classes, seed: build(config, classes))
    settings = {"model.name": "own", "optim.micro_batch": 6, "compute.precision": "fp32", "pixels.std": 58}
    assert checked(trainer_for(tiny_data, tmp_path, settings, World())).status == status
