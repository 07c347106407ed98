"""A run that moves between numbers of workers, judged by what each rank's net was really given."""

import hashlib
from dataclasses import replace

import pytest

from convoy_workers.data.order import EMPTY
from convoy_workers.history import read_curves
from convoy_workers.training.checkpoints import list_checkpoints
from convoy_workers.training.loop import Trainer
from convoy_workers.world import World
from tests.helpers import on_ranks, run_in, tiny_config

EPOCH_STEPS = 13


def train_until_notice(last_step, config, attempt, world):
    """The last rank alone hears that it is to be shut down. Gives each step's samples and their pixels' digests."""
    seen = {}

    def note_and_step(batch, number, lr):
        places = zip(batch.rows.tolist(), batch.crops.numpy(), batch.flips.tolist(), strict=True)
        seen[number + 1] = [(row, hashlib.sha256(crop).hexdigest(), flip) for row, crop, flip in places if row != EMPTY]
        step(batch, number, lr)

    world = replace(world, is_leaving=lambda: world.rank == world.size - 1 and last_step in seen)
    trainer = Trainer(config, attempt, world)
    step, trainer.stepper.step = trainer.stepper.step, note_and_step
    return trainer.run(), seen


def test_a_run_moved_from_2_workers_to_1_to_3_sees_every_sample_of_the_epoch_once(tiny_data, tmp_path):
    config = tiny_config(tiny_data, {"model.dropout": 0, "compute.precision": "fp32"})
    moved, straight, batches, ends = run_in(tmp_path / "moved"), run_in(tmp_path / "straight"), {}, []
    for number, (workers, last_step) in enumerate([(2, 4), (1, 9), (3, None)], 1):
        outcomes, seen_by_rank = zip(
            *on_ranks(workers, train_until_notice, last_step, config, moved.attempt(number)), strict=True
        )
        ends.append(({outcome.status for outcome in outcomes}, list_checkpoints(moved)[-1].step))
        for seen in seen_by_rank:
            assert any(seen.values())
            for step, samples in seen.items():
                batches.setdefault(step, []).extend(samples)
    assert ends == [({"lost"}, 4), ({"lost"}, 9), ({"finished"}, 2 * EPOCH_STEPS)]

    for first in (1, EPOCH_STEPS + 1):
        rows = [row for step in range(first, first + EPOCH_STEPS) for row, *_ in batches[step]]
        assert sorted(rows) == list(range(101))
    assert batches == train_until_notice(None, config, straight.attempt(1), World())[1]
    for metric in ("train_loss", "loss"):
        assert read_curves(moved)[metric] == pytest.approx(read_curves(straight)[metric], rel=1e-3)
