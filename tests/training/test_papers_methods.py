"""What GoogLeNet and ZFNet add to a training step."""

import copy

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional as F

from convoy_workers.data.manifest import open_dataset
from convoy_workers.evaluation.posteriors import Member
from convoy_workers.evaluation.scoring import score_split
from convoy_workers.models.weights import load_net
from convoy_workers.training.checkpoints import TRAINED_FILE, list_checkpoints
from convoy_workers.training.loop import train
from convoy_workers.world import World
from tests.helpers import last_weights, on_ranks, run_in, tiny_config
from tests.training.test_resume import ask_leader_to_stop_at_step_17, results, train_with
from tests.training.test_step import relative_gap, trainer_for, weights_of

GOOGLENET = {
    "model.name": "googlenet",
    "augment": {"region": "area", "photometric": 0.5, "random_filter": True},
    "optim.average_epochs": 0.5,
}


def test_googlenets_loss_adds_three_tenths_of_each_head_and_its_errors_are_the_main_heads(tiny_data, tmp_path):
    settings = {"model.name": "googlenet", "augment": {"flip": False, "color_shift": 0}, "optim.weight_decay": 0}
    trainer = trainer_for(tiny_data, tmp_path, settings, World())
    plain, (batch,) = copy.deepcopy(trainer.stepper.net).train(), trainer.loader.batches(0, 1)
    heads = plain((batch.crops - torch.tensor(trainer.card.pixel_mean)).permute(0, 3, 1, 2))
    main, first, second = (F.cross_entropy(scores, batch.labels) for scores in heads)
    (main + 0.3 * first + 0.3 * second).backward()

    trainer.stepper.step(batch, 0, 1.0)
    gradient = torch.cat([weight.grad.flatten() for weight in plain.parameters()])
    assert relative_gap(weights_of(plain) - weights_of(trainer.stepper.net), gradient) < 1e-3
    wrong = (heads[0].argmax(1) != batch.labels).sum().item()
    assert trainer.stepper.totals[:3].tolist() == pytest.approx([8, 8 * main.item(), wrong])


def test_only_filters_above_the_limit_are_scaled_back(tiny_data, tmp_path):
    settings = {"model": {"name": "zfnet", "crop": 64}, "augment.scale": 73, "optim.max_filter_rms": 0.1}
    trainer = trainer_for(tiny_data, tmp_path, settings, World())
    net, (batch,) = trainer.stepper.net, trainer.loader.batches(0, 1)
    for layer in (net.features.conv1, net.features.conv4, net.hidden.fc6):
        nn.init.normal_(layer.weight, std=0.01)
        layer.weight.data[1] = 0.3 * layer.weight[1].sign()
        layer.weight.data[2] = 0
        layer.bias.data[1] = 0.3
    before = copy.deepcopy(net)
    trainer.stepper.step(batch, 0, 0.0)
    for name in ("conv1", "conv4"):
        was, now = (each.features.get_submodule(name) for each in (before, net))
        torch.testing.assert_close(now.weight[1], was.weight[1] / 3)
        assert torch.equal(now.weight[[0, 2, 3]], was.weight[[0, 2, 3]]) and torch.equal(now.bias, was.bias)
    assert torch.equal(net.hidden.fc6.weight, before.hidden.fc6.weight)


def test_the_result_is_the_moving_average_and_so_is_its_score(tiny_data, tmp_path):
    config, run, trail = tiny_config(tiny_data, GOOGLENET | {"schedule.epochs": 3}), run_in(tmp_path), []

    def note_weights(trainer, attempt, step):
        trail.append(trainer.stepper.net.fc8.weight.detach().clone())

    train_with(note_weights, config, run.attempt(1), World())
    last = list_checkpoints(run)[-1]
    trail.append(safetensors.torch.load((last.folder / TRAINED_FILE).read())["fc8.weight"])
    average = trail[0]
    for step, weights in enumerate(trail[1:]):
        average = average + (weights - average) * max(1 / 6.5, 4 / (step + 4))
    net, card = load_net(last.weights)
    torch.testing.assert_close(net.fc8.weight, average, atol=1e-6, rtol=0)
    assert not torch.allclose(average, trail[-1], atol=1e-5)

    member = Member(net.to(memory_format=torch.channels_last), card, config.validation_protocol)
    assert (
        score_split([member], open_dataset(tiny_data).open_split("val"), World(), "auto").tally()
        == last.record.validation
    )


def test_googlenet_resumes_bit_identical_on_two_ranks(tiny_data, tmp_path):
    config, straight, broken = tiny_config(tiny_data, GOOGLENET), run_in(tmp_path / "a"), run_in(tmp_path / "b")
    on_ranks(2, train, config, straight.attempt(1))
    on_ranks(2, train_with, ask_leader_to_stop_at_step_17, config, broken.attempt(1))
    on_ranks(2, train, config, broken.attempt(2))
    assert (last_weights(broken), results(broken)) == (last_weights(straight), results(straight))


def test_a_warm_start_brings_its_preprocessing_unless_told_otherwise(tiny_data, tmp_path):
    source, run = run_in(tmp_path / "source"), run_in(tmp_path / "run")
    first = {"pixels": {"mean": 100, "std": "50,60,70"}, "schedule.max_steps": 1}
    train(tiny_config(tiny_data, first), source.attempt(1), World())
    list_checkpoints(source)[-1].weights.copy_to(run.input_weights())
    card = trainer_for(tiny_data, tmp_path / "run", {"init.warm_start": "source"}, World()).card
    assert (card.pixel_mean, card.pixel_std) == ((100, 100, 100), (50, 60, 70))
    card = trainer_for(tiny_data, tmp_path / "run", {"init.warm_start": "source", "pixels.std": 1}, World()).card
    assert (card.pixel_mean, card.pixel_std) == ((100, 100, 100), (1, 1, 1))
