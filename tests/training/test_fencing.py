"""An attempt that was given up for dead, and comes back to life."""

import pytest

from convoy_workers.errors import Outage
from convoy_workers.history import History
from convoy_workers.run_folder import Outcome
from convoy_workers.training.checkpoints import list_checkpoints
from convoy_workers.training.loop import train
from convoy_workers.training.recorder import Recorder
from convoy_workers.world import World
from tests.command import wait_until
from tests.helpers import last_weights, run_in, tiny_config
from tests.training.test_resume import results, train_with

SETTINGS = {"checkpoint.every_steps": 7, "checkpoint.keep": 9}


def record_a_loss(attempt):
    attempt.outcome.write(Outcome(status="lost").model_dump_json())


def begin_the_next(attempt):
    attempt.run.attempt(attempt.number + 1).record.write("{}")


def saved_steps(run):
    return [(checkpoint.attempt, checkpoint.step) for checkpoint in list_checkpoints(run)]


@pytest.mark.parametrize("supersede", [record_a_loss, begin_the_next])
def test_a_superseded_attempt_ends_without_another_checkpoint_or_point(tiny_data, tmp_path, supersede):
    def give_it_up_at_step_9(trainer, attempt, step):
        if step == 9:
            wait_until(lambda: list_checkpoints(attempt.run))
            supersede(attempt)

    run = run_in(tmp_path)
    with pytest.raises(Outage, match="no longer owns the run"):
        train_with(give_it_up_at_step_9, tiny_config(tiny_data, SETTINGS), run.attempt(1), World())
    assert run.attempt(1).checkpoints.names() == ["000000007"]
    assert History().caught_up(run).columns["step"].tolist() == [5]


def test_what_slips_past_the_fence_does_not_count_and_prunes_nothing(tiny_data, tmp_path, monkeypatch):
    """A process can freeze between its look at the fence and its write."""

    def sleep_through_the_next_attempt(trainer, attempt, step):
        if step == 9:
            wait_until(lambda: list_checkpoints(attempt.run))
            train(tiny_config(tiny_data, SETTINGS), run.attempt(2), World())
            expected.extend([saved_steps(run), last_weights(run), results(run)])
            trainer.stepper.net.fc8.bias.data[0] = 5

    monkeypatch.setattr(Recorder, "_check_fence", lambda _: None)
    run, expected = run_in(tmp_path), []
    config = tiny_config(tiny_data, SETTINGS | {"checkpoint.keep": 1, "schedule.epochs": 3})
    train_with(sleep_through_the_next_attempt, config, run.attempt(1), World())
    assert run.attempt(1).checkpoints.names()[-1] == "000000039"
    assert [saved_steps(run), last_weights(run), results(run)] == expected
    assert saved_steps(run) == [(1, 7), (2, 13), (2, 14), (2, 21), (2, 26)]
