import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convoy_platform.papers.filling import Candidate, next_step, recipes_of_row
from convoy_platform.papers.published import published_rows
from convoy_platform.recipes.library import build_spec, follows_its_recipe, shipped_recipe
from convoy_platform.runs import curves
from convoy_platform.runs.records import run_folder
from convoy_workers.history import History
from convoy_workers.journal import Point, Segment


@given(st.integers(1, 400_000), st.floats(0, 1), st.sampled_from([-50, 50]))
def test_thinning_keeps_a_one_step_spike_and_both_ends(length, where, spike):
    steps, values = np.arange(length), np.random.default_rng(0).normal(size=length)
    values[position := int(where * (length - 1))] = spike
    kept_steps, kept = curves.thin((steps, values))
    assert {0, position, length - 1} <= set(kept_steps) and (kept == values[kept_steps]).all()
    assert len(kept) == length if length <= 1000 else len(kept) <= 1000
    assert (np.diff(kept_steps) > 0).all()


def test_a_window_has_all_of_its_points_and_one_beyond_each_end():
    steps = np.arange(370_000)
    assert curves.thin((steps, steps), 100.5, 200)[0].tolist() == [*range(100, 202)]


def write_segment(run, attempt, number, resumed_from, steps, value):
    began = 1000.0 * attempt
    points = [Point(step=step, time=began + step - resumed_from, metrics={"loss": value}) for step in steps]
    segment = Segment(resumed_from=resumed_from, began=began, points=points)
    (run.attempt(attempt).journal / f"{number:07}.json").write(segment.model_dump_json())


def test_a_resume_supersedes_replayed_steps_however_the_journal_is_read(monkeypatch, home):
    monkeypatch.setattr(curves, "SEGMENTS_WORTH_SAVING", 1)
    run = run_folder(run_id := "vgg-a-0000000a")
    for segment in [
        (1, 0, 0, [10, 20], 1),
        (1, 1, 0, [30], 1),
        (3, 0, 20, [], 3),
        (3, 1, 20, [30], 3),
        (3, 2, 20, [40], 3),
    ]:
        write_segment(run, *segment)
        curves.history_of(run_id)
        curves._kept.clear()
    saved = curves.history_of(run_id)
    (home / "curves" / f"{run_id}.npz").write_bytes(b"damaged")
    curves._kept.clear()
    for history in (saved, curves.history_of(run_id), History().caught_up(run)):
        assert [column.tolist() for column in history.curve("loss")] == [[10, 20, 30, 40], [1, 1, 3, 3]]
        assert curves.curve_along(history, "loss", "hours")[0] * 3600 == pytest.approx([10, 20, 30, 40])


def test_seeds_are_averaged_where_all_have_points():
    short, long = (np.array([2, 4]), np.array([1.0, 3])), (np.arange(1, 7), np.full(6, 5.0))
    (steps, mean), deviation = curves.mean_and_deviation([long, short])
    assert (steps.tolist(), mean.tolist()) == ([2, 3, 4], [3, 3.5, 4])
    assert deviation == pytest.approx(np.array([4, 3, 2]) / 2**0.5)


def steps_to_fill(row):
    runs, trained = [], []
    while (step := next_step(recipes_of_row(row), runs)).recipe:
        trained.append((step.recipe, step.seed, step.warm_start))
        assert next_step(recipes_of_row(row), [Candidate("busy", step.recipe, "running", step.seed), *runs]).waits_for
        runs.insert(0, Candidate(f"{step.recipe}.{step.seed}", step.recipe, "finished", step.seed))
    return trained, step.as_spec(row, "data", None, 1)


def test_a_run_that_was_broken_off_is_resumed_and_a_smoke_test_does_not_count():
    assert next_step([shipped_recipe("vgg-d")], [Candidate("a", "vgg-a", "stopped", 0)]).resumes == "a"
    settings = [{"optim.lr": 1}, {"schedule.epochs": 1}, {"schedule.max_steps": 5}, {"augment.scale": 300}]
    assert [follows_its_recipe(build_spec("vgg-a", [{"data": "-"} | each])) for each in settings] == [True] + [
        False
    ] * 3


def test_a_row_is_filled_stage_by_stage_and_seed_by_seed():
    by_error = {(row.paper, row.top1_error, row.top5_error): row for row in published_rows()}
    trained, evaluation = steps_to_fill(by_error["vgg", 25.6, 8.1])
    stages = ["vgg-a", "vgg-d", "vgg-d-384", "vgg-d-multiscale"]
    assert trained == [
        (stage, 0, before and f"{before}.0") for stage, before in zip(stages, [None, *stages], strict=False)
    ]
    assert (evaluation.models, str(evaluation.per_model[0])) == (("vgg-d-multiscale.0",), "dense at Q=384")
    assert steps_to_fill(by_error["alexnet", 38.1, 16.4])[0] == [("alexnet", seed, None) for seed in range(5)]
    assert all(len(steps_to_fill(row)[1].models) == row.nets for row in published_rows() if recipes_of_row(row))
