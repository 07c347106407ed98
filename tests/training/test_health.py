import math
import threading
import time

import pytest
import safetensors.torch

from convoy_platform.recipes.library import build_spec
from convoy_workers.data.reading import read_block
from convoy_workers.evaluation.results import Tally
from convoy_workers.history import read_curves
from convoy_workers.training import health
from convoy_workers.training.loop import Trainer, train
from convoy_workers.training.pace import Waits
from convoy_workers.training.state import TrainState
from convoy_workers.world import World
from tests.helpers import last_weights, make_dataset, run_in, tiny_config
from tests.training.test_resume import train_with


def alerts(attempt):
    return [(attempt.alerts / name).read().decode() for name in attempt.alerts.names()]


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
    def warnings(losses, steps_before=0):
        state, chance = TrainState(steps_at_chance=steps_before), health.Chance(1000)
        found = [chance.watch(state, Tally(images=1, loss_sum=loss), 100) for loss in losses]
        return [warning for warning in found if warning]

    (warning,) = warnings([6.907] * 20)
    assert "6.91" in warning and "init.warm_start" in warning
    assert warnings([6.907] * 4 + [6.5] * 20) == []
    assert len(warnings([6.907] * 5 + [6.5] + [6.907] * 5)) == 2
    assert [len(warnings([loss] * 3, steps_before=900)) for loss in (6.907, 6.5)] == [1, 0]


def test_a_net_that_learns_nothing_raises_an_alert_in_each_attempt_and_trains_on(tiny_data, tmp_path, monkeypatch):
    monkeypatch.setattr(health, "STEPS_AT_CHANCE_BEFORE_WARNING", 10)
    run = run_in(tmp_path)
    for number, steps in ((1, 10), (2, 15)):
        config = tiny_config(tiny_data, {"init.scheme": "normal", "schedule.epochs": number})
        assert train(config, run.attempt(number), World()).status == "finished"
        (alert,) = alerts(run.attempt(number))
        assert f"no better than chance (1.95) in the {steps} steps up to {steps}." in alert


def waits(batches, storage):
    return [Waits(50, 1, 0), Waits(50, batches, storage)]


@pytest.mark.parametrize(
    ("window", "said"),
    [
        (waits(40, 35), "Worker 1 waited for data 80% of the time. The storage is too slow"),
        (waits(40, 5), "Worker 1 waited for data 80% of the time. Decoding is too slow"),
    ],
)
def test_a_starved_worker_is_named_once_with_what_starves_it(window, said):
    hunger = health.Hunger()
    slow_start = [hunger.watch(each) for each in (window, waits(1, 0), waits(1, 0))]
    first, second, warning, *later = (hunger.watch(window) for _ in range(9))
    assert warning.startswith(said) and not any([*slow_start, first, second, *later])


def test_slow_shards_are_blamed_on_the_storage(tiny_data, tmp_path, monkeypatch):
    def read_slowly(*arguments):
        with one_at_a_time:
            time.sleep(0.1)
            return read_block(*arguments)

    one_at_a_time, attempt = threading.Lock(), run_in(tmp_path).attempt(1)
    monkeypatch.setattr("convoy_workers.data.loader.read_block", read_slowly)
    monkeypatch.setattr(health, "HUNGER_SECONDS", 0)
    trainer = Trainer(tiny_config(tiny_data, {"schedule.max_steps": 1}), attempt, World())
    trainer.stepper.step = lambda *_: None  # so that no machine is too slow to be starved
    trainer.run()
    (alert,) = alerts(attempt)
    assert "Worker 0 waited for data" in alert and "The storage is too slow" in alert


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
