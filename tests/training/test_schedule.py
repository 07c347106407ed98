import pytest

from convoy_platform.recipes.library import shipped_recipe
from convoy_workers.history import read_curves
from convoy_workers.training.config import ScheduleConfig
from convoy_workers.training.loop import train
from convoy_workers.training.schedule import learning_rate, watch_plateau
from convoy_workers.training.state import PlateauState, TrainState
from convoy_workers.world import World
from tests.helpers import make_dataset, on_ranks, run_in, tiny_config


def drops_after(errors, **config):
    state, drops = PlateauState(), []
    for error in errors:
        state = watch_plateau(ScheduleConfig(**config), state, error)
        drops.append(state.drops)
    return drops


def test_the_rate_drops_when_the_error_stalls_and_three_times_at_most():
    assert drops_after([90, 80, 70, 60]) == [0, 0, 0, 0]
    assert drops_after([50, 49.9, 51, 49.85, 40, 40]) == [0, 0, 0, 1, 1, 1]
    assert drops_after([50] * 12, patience=2) == [0, 0, 1, 1, 2, 2, 3, 3, 3, 3, 3, 3]
    assert drops_after([50] * 12, kind="fixed") == [0] * 12


def test_a_fixed_schedule_with_warm_up():
    schedule = {"kind": "fixed", "epochs": 10, "drop_at": "0.5,0.8", "warmup_epochs": 1}
    config = tiny_config("data", {"optim.lr": 1, "schedule": schedule})
    rates = [learning_rate(config, TrainState(step=step), 10) for step in (0, 4, 9, 49, 50, 79, 80, 99)]
    assert rates == pytest.approx([0.1, 0.5, 1, 1, 0.1, 0.1, 0.01, 0.01])


@pytest.mark.parametrize(
    ("recipe", "rates"),
    [
        ("googlenet", {0: 0.01, 7.9: 0.01, 8: 0.0096, 249: 0.01 * 0.96**31}),
        ("overfeat-fast", {29.9: 0.05, 30: 0.025, 50: 0.0125, 79.9: 0.05 / 16, 80: 0.05 / 32}),
    ],
)
def test_the_papers_rates_by_epoch(recipe, rates):
    spec = shipped_recipe(recipe).spec
    found = {epoch: learning_rate(spec, TrainState(step=round(epoch * 10)), 10) for epoch in rates}
    assert found == pytest.approx(rates)


STALLS_AT_ONCE = {"schedule.epochs": 4, "schedule.patience": 1, "schedule.threshold": 100, "schedule.max_drops": 2}


def rates_by_epoch(run):
    return [read_curves(run)["lr"][13 * epoch] for epoch in (1, 2, 3, 4)]


def test_ranks_drop_the_rate_together(tiny_data, tmp_path):
    run = run_in(tmp_path)
    on_ranks(2, train, tiny_config(tiny_data, STALLS_AT_ONCE), run.attempt(1))
    assert rates_by_epoch(run) == pytest.approx([3e-3, 3e-3, 3e-4, 3e-5])


def test_without_a_val_split_the_training_error_is_watched(tmp_path):
    run, data = run_in(tmp_path / "run"), make_dataset(tmp_path / "data", {"train": 101})
    train(tiny_config(data, STALLS_AT_ONCE), run.attempt(1), World())
    assert rates_by_epoch(run) == pytest.approx([3e-3, 3e-3, 3e-4, 3e-5])
    assert "top1_error" not in read_curves(run)
