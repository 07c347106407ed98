import math

import pytest
import safetensors.torch

from convoy_platform.recipes.library import build_spec
from convoy_workers.evaluation.results import Tally
from convoy_workers.history import read_curves
from convoy_workers.training.health import watch_for_chance
from convoy_workers.training.loop import train
from convoy_workers.training.state import TrainState
from convoy_workers.world import World
from tests.helpers import last_weights, make_dataset, run_in, tiny_config
from tests.training.test_resume import train_with


def test_lasting_nan_ends_the_run_as_diverged_and_keeps_the_good_checkpoint(tiny_data, tmp_path):
    def poison_from_step_15(trainer, attempt, step):
        if step == 15:
            trainer.stepper.net.fc8.bias.data[0] = math.nan

    run, config = run_in(tmp_path), tiny_config(tiny_data, {"checkpoint.every_steps": 2, "schedule.epochs": 9})
    outcome = train_with(poison_from_step_15, config, run.attempt(1), World())
    assert outcome.status == "diverged" and "Lower optim.lr" in outcome.reason
    assert all(tensor.isfinite().all() for tensor in safetensors.torch.load(last_weights(run)).values())


@pytest.mark.parametrize("steps", [4, 26])
def test_an_absurd_rate_diverges(tiny_data, tmp_path, steps):
    config = tiny_config(tiny_data, {"optim.lr": 1e6, "schedule.max_steps": steps})
    assert train(config, run_in(tmp_path).attempt(1), World()).status == "diverged"


def test_a_loss_stuck_at_chance_is_flagged_once_and_a_slow_start_is_not():
    def warnings(losses):
        state = TrainState()
        found = [watch_for_chance(state, Tally(images=1, loss_sum=loss), 100, 1000) for loss in losses]
        return [warning for warning in found if warning]

    (warning,) = warnings([6.907] * 20)
    assert "6.91" in warning and "init.warm_start" in warning
    assert warnings([6.907] * 4 + [6.5] * 20) == []


@pytest.mark.parametrize(
    "recipe", ["vgg-a-lrn", "vgg-b-5x5", "vgg-e", "googlenet", "zfnet", "alexnet", "overfeat-fast"]
)
def test_each_family_fits_an_easy_set_from_a_cold_start(tmp_path, recipe):
    data = make_dataset(tmp_path / "data", {"train": 640}, classes=2, side=32)
    settings = {
        "data": data,
        "preset": "small",
        "model.crop": 32 if "vgg" in recipe else 72 if "overfeat" in recipe else 64,
        "schedule.epochs": 12,
    }
    run = run_in(tmp_path / "run")
    train(build_spec(recipe, [settings]), run.attempt(1), World())
    assert read_curves(run)["train_loss"][120] < math.log(2) / 4
