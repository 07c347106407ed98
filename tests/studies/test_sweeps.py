import re
import shutil
from pathlib import Path

import pytest

from convoy_platform import api, environment
from convoy_platform.recipes.library import build_spec
from convoy_platform.runs import registry
from convoy_platform.runs.preflight.studies import check_sweep
from convoy_platform.studies.ledger import OUTRUN, Trial
from convoy_platform.studies.plots import plot_report
from convoy_platform.studies.searching import choose_point, read_dimensions, rungs_of, sweep_spec, trial_spec
from convoy_platform.studies.tables import render_report
from convoy_workers.data.manifest import open_dataset
from convoy_workers.evaluation.results import Tally
from convoy_workers.training.start import model_card
from tests.helpers import card_of, weights_file
from tests.studies.by_hand import BRIEF, begin, finish, start_all
from tests.supervision.by_hand import attempt_of, lose, resubmit_when_due, row_of, work

pytestmark = pytest.mark.usefixtures("launches")


def checked(data, grids=(), ranges=(), log_ranges=(), **search):
    base = build_spec("vgg-a", [BRIEF | {"data": data}])
    return check_sweep(sweep_spec(base, {"dimensions": read_dimensions(grids, ranges, log_ranges), **search})).spec


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "name a setting to vary"),
        ({"grids": ["optim.lr"]}, "--grid takes KEY=V1,V2"),
        ({"grids": ["optim.rl=1,2"]}, "no setting 'optim.rl'"),
        ({"grids": ["optim.lr=0.1,-1"]}, "greater than 0"),
        ({"grids": ["optim.lr=0.1,1e-1"]}, "twice"),
        ({"grids": ["optim.lr=1,2", "optim.lr=3"]}, "varied twice"),
        ({"grids": ["optim=null"]}, "a group of settings"),
        ({"grids": ["workers=1,2"]}, "cannot vary workers"),
        ({"grids": ["subset.holdout=0,0.1"]}, "cannot vary subset.holdout"),
        ({"grids": ["model.name=vgg-a,vgg-z"]}, "With model.name=vgg-z: There is no model"),
        ({"grids": ["model.crop=32,48", "augment.scale=64,40"]}, "below model.crop 48"),
        ({"grids": [f"{key}={','.join(map(str, range(1, 41)))}" for key in ("seed", "optim.lr")]}, "1,600 points"),
        ({"grids": ["seed=1,2"], "trials": 5}, "a grid tries every point"),
        ({"ranges": ["optim.lr=0.1"]}, "--range takes KEY=LOW:HIGH"),
        ({"ranges": ["optim.lr=0.1:0.01"]}, "lower end first"),
        ({"ranges": ["optim.momentum=0.5:1"]}, "less than 1"),
        ({"ranges": ["augment.flip=0:1"]}, "has no range"),
        ({"ranges": ["optim.lr=0.1:1"], "method": "grid"}, "a grid takes no range"),
        ({"log_ranges": ["optim.weight_decay=0:1"]}, "above zero"),
    ],
)
def test_a_faulty_search_is_refused(tiny_data, options, cause):
    with pytest.raises(api.ConvoyError, match=re.escape(cause)):
        checked(tiny_data, **options)
    assert not environment.runs_location().names()


def test_a_grid_has_every_point_with_its_values_as_the_spec_takes_them(tiny_data):
    sweep = checked(tiny_data, ["augment.scale=40, 40-48, [32, 36]", "optim.max_filter_rms=null,0.1"])
    specs = [trial_spec(sweep, choose_point(sweep, number, [])) for number in range(sweep.search.size)]
    expected = [(scale, rms) for scale in ((40, 40), (40, 48), (32, 36)) for rms in (None, 0.1)]
    assert [(spec.augment.scale, spec.optim.max_filter_rms) for spec in specs] == expected
    assert {spec.subset.holdout for spec in specs} == {0.1} and not sweep.search.stops_early


def test_random_points_follow_from_the_seed_and_keep_to_their_ranges(tiny_data):
    sweep = checked(
        tiny_data, ["init.scheme=he,xavier"], ["optim.batch_size=4:9"], ["optim.lr=1e-4:1"], method="random"
    )
    points = [choose_point(sweep, number, []) for number in range(40)]
    assert points[7] == choose_point(sweep, 7, []) != choose_point(sweep.model_copy(update={"seed": 1}), 7, [])
    assert {point["optim.batch_size"] for point in points} == {*range(4, 10)}
    assert 10 < sum(1e-4 <= point["optim.lr"] < 1e-2 for point in points) < 30 and sweep.search.stops_early


def test_optuna_closes_in_on_the_best_and_shuns_what_diverged(tiny_data):
    sweep, trials = checked(tiny_data, ["init.scheme=he,xavier"], ["optim.lr=0.01:1"], trials=40), []
    for number in range(40):
        rate = (point := choose_point(sweep, number, trials))["optim.lr"]
        score = Tally(images=1000, top1_wrong=round(1000 * abs(rate - 0.3)))
        trials.append(Trial(status="diverged" if rate > 0.6 else "finished", settings=point, score=score))
    assert sum(abs(trial.settings["optim.lr"] - 0.3) < 0.1 for trial in trials[20:]) >= 8  # 4 by chance


@pytest.mark.parametrize("method", ["random", "optuna"])
def test_no_point_is_tried_twice(tiny_data, method):
    sweep, trials = checked(tiny_data, ["init.scheme=he,xavier"], ["optim.batch_size=4:8"], method=method), []
    for number in range(sweep.search.size):
        trials.append(Trial(status="finished", settings=choose_point(sweep, number, trials), score=Tally(images=1)))
    assert len({str(trial.settings) for trial in trials}) == len(trials) == 10
    assert sweep.at_once == (32 if method == "random" else 3)


def test_warm_starts_are_pinned_and_may_have_seen_the_holdout(tiny_data, tmp_path, monkeypatch):
    file = weights_file(
        tmp_path / "w.safetensors", card_of("vgg-a", [f"class{n}" for n in range(7)], width=1 / 16, crop=32)
    )
    monkeypatch.chdir(tmp_path)
    sweep = api.sweep("vgg-a", tiny_data, {"init.warm_start": [None, "w.safetensors"]}, settings=BRIEF, detach=True)
    assert sweep.show()["spec"]["search"]["dimensions"][0]["values"] == [None, file]
    assert "held-out images" in sweep.logs()[0]


def test_a_rung_that_a_trial_had_passed_before_a_loss_does_not_stop_it_afterwards(tiny_data):
    settings = BRIEF | {"schedule.epochs": 10, "schedule.max_steps": None, "optim.batch_size": 128}
    (run,) = start_all(
        begin(sweep := api.sweep("vgg-a", tiny_data, {"seed": [1]}, asha=True, settings=settings, detach=True))
    )
    for _ in range(2):
        work(run, is_preempted=True)
        resubmit_when_due(run)
    lose(sweep)
    resubmit_when_due(sweep)
    (conductor := begin(sweep)).outrun(0, 2)
    assert not attempt_of(run).stop_request.exists() and conductor.spared_at == {0: 2}
    conductor.outrun(0, 6)
    assert attempt_of(run).read_stop_request() == OUTRUN


def test_rungs_lie_within_the_run():
    assert [rungs_of(epochs) for epochs in (1, 2, 3, 10, 74)] == [[], [], [2], [2, 6], [8, 24]]


def test_trials_never_read_val_and_the_best_finished_one_is_scored_on_it_once(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    sweep = api.sweep("vgg-a", data, {"init.bias": [1e38, 0, 0.5, 0.01]}, settings=BRIEF, detach=True)
    conductor = begin(sweep)
    *runs, slow = start_all(conductor)
    for file in Path(data).glob("val*"):
        file.unlink()
    for run in runs:
        work(run)
    shutil.copytree(tiny_data, data, dirs_exist_ok=True)
    conductor.outrun(3, 2)
    registry.end_attempt(row_of(slow), OUTRUN.outcome())
    lose(sweep)
    resubmit_when_due(sweep)

    shown = finish(begin(sweep))
    assert [trial["status"] for trial in shown["trials"]] == ["diverged", "finished", "finished", "stopped"]
    losses = {run.id: (run.show()["top1_error"], run.curves()["loss"][2]) for run in runs[1:]}
    assert shown["best"] == min(losses, key=losses.get) and shown["reason"] == "Of its 5 runs: 1 diverged."
    assert {(trial["protocol"]["split"], trial["images"]) for trial in shown["trials"][1:3]} == {("holdout", 10)}
    (scored,) = (run.show() for run in api.runs("eval"))
    assert scored["spec"]["models"] == [f"{shown['best']}@2"] and shown["best_on_val"]["images"] == 23
    assert "stopped by ASHA" in render_report(shown, "text") and plot_report(shown, "svg")
    assert not api.compare(shown["best"])[0]["comparable"]


def test_a_sweep_in_which_nothing_finishes_has_no_best(tiny_data):
    shown = finish(begin(api.sweep("vgg-a", tiny_data, {"init.bias": [1e38]}, settings=BRIEF, detach=True)))
    assert (shown["best"], shown["best_on_val"], shown["trials"][0]["top1_error"]) == (None, None, None)
    assert plot_report(shown, "png")


def test_trials_are_judged_on_images_that_no_warm_start_has_seen(tiny_data, tmp_path):
    def start(*holdouts, fraction=1):
        card = None
        for holdout in holdouts:
            spec = build_spec(
                "vgg-a", [BRIEF | {"data": tiny_data, "subset.holdout": holdout, "subset.fraction": fraction}]
            )
            card = model_card(spec, open_dataset(tiny_data), card)
        return weights_file(tmp_path / f"{holdouts}.safetensors".replace(",", ""), card)

    def holdout(settings, grid="seed=1,2"):
        base = build_spec("vgg-a", [BRIEF | {"data": tiny_data} | settings])
        return check_sweep(sweep_spec(base, {"dimensions": read_dimensions([grid], [], [])})).spec.subset.holdout

    assert holdout({"init.warm_start": start(0.2)}) == 0.1
    assert holdout({"init.warm_start": start(0.1)}) == holdout({"init.warm_start": start(0, fraction=0.5)}) == 0.1
    assert holdout({"init.warm_start": start(0), "subset.holdout": 0.2}) == 0.2
    for arguments in ([{"init.warm_start": start(0.05, 0.2)}], [{}, f"init.warm_start=null,{start(0)}"]):
        with pytest.raises(api.ConvoyError, match="has learnt from the images that would judge"):
            holdout(*arguments)
