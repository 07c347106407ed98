"""Studies and sweeps on real Ray Tune."""

import json
import os
import signal

import psutil
import pytest

from convoy_platform import api
from convoy_platform.runs.table import run_table
from tests.command import as_options, convoy, start, tiny_options, wait_until
from tests.helpers import LEARNS, TINY

SIDE_BY_SIDE = {"resources.cpus_per_worker": 1}


def latest(kind):
    return wait_until(lambda: api.runs(kind))[-1]


def test_a_study_outlives_its_driver_and_trains_nothing_twice(tiny_data, trained_a, tmp_path):
    (file := tmp_path / "depth.yaml").write_text("rows: {A: vgg-a, A+B: [vgg-a, vgg-b]}\nclaims: {Two win: [A+B, A]}")
    before = len(api.runs())
    with start("study", "run", file, "--data", tiny_data, *tiny_options(LEARNS | {"schedule.epochs": 12})) as command:
        study = latest("study")
        wait_until(lambda: any(step["label"] == "vgg-b" and step["run"] for step in study.show()["steps"]))
        os.kill(run_table().get(study.id).pid, signal.SIGKILL)
        shown = json.load(command.stdout)
    assert (command.returncode, shown["study"], shown["status"], shown["attempt"]) == (0, study.id, "finished", 2)
    assert shown["rows"][0]["runs"] == [trained_a["run"]] and shown["rows"][0]["top1_error"] == trained_a["top1_error"]
    assert shown["rows"][1]["status"] == "finished" and [run.show()["attempt"] for run in api.runs()[before:]] == [1]
    assert "| Two win |" in convoy("study", "report", study.id, "--format", "markdown")["table"]


@pytest.mark.acceptance
def test_four_trials_on_a_cluster_that_holds_one_all_end(tiny_data):
    shown = convoy(
        "sweep", "vgg-a", "--data", tiny_data, "--grid", "optim.lr=1e6,0.001,0.002,1e-7", *tiny_options(LEARNS)
    )
    assert [trial["status"] for trial in shown["trials"]] == ["diverged", "finished", "finished", "finished"]
    errors = {trial["run"]: trial["top1_error"] for trial in shown["trials"][1:]}
    assert errors[shown["best"]] == min(errors.values()) and shown["best_on_val"]["images"] == 23


@pytest.mark.acceptance
def test_asha_stops_a_trial_that_is_behind_even_by_rungs_from_before_a_kill(tiny_data):
    settings = TINY | LEARNS | {"schedule.epochs": 100}
    sweep = api.sweep("vgg-a", tiny_data, {"optim.lr": [0.001, 1e-9]}, asha=True, settings=settings, detach=True)
    wait_until(lambda: len(sweep.show()["trials"]) == 2, 600)
    os.kill(run_table().get(sweep.id).pid, signal.SIGKILL)
    good, slow = (shown := sweep.wait().show())["trials"]
    assert (shown["best"], shown["reason"], good["epoch"]) == (good["run"], None, 100)
    assert (slow["status"], slow["stopped_by_asha"]) == ("stopped", True) and 11 <= slow["epoch"] < 100


@pytest.mark.acceptance
def test_ctrl_c_stops_the_runs_side_by_side_and_a_resume_outlives_the_head(tiny_data, tmp_path, monkeypatch):
    monkeypatch.setenv("CONVOY_HOME", str(tmp_path / "home"))  # with a cluster of its own to lose
    (file := tmp_path / "two.yaml").write_text(
        "nets: {brief: {extends: vgg-a, schedule.epochs: 1}, a: vgg-a, lrn: vgg-a-lrn}\n"
        "settings: {schedule.epochs: 150}"
    )
    options = as_options({key: value for key, value in TINY.items() if key != "schedule.epochs"} | SIDE_BY_SIDE)

    def states():
        return [step["status"] for step in study.show()["steps"] if step["kind"] == "train"]

    with start("study", "run", file, "--data", tiny_data, *options, start_new_session=True) as command:
        study = latest("study")
        wait_until(lambda: states() == ["finished", "running", "running"], 600)
        os.killpg(command.pid, signal.SIGINT)
        assert json.load(command.stdout)["status"] == "stopped"
    assert (command.returncode, states()) == (130, ["finished", "stopped", "stopped"])

    convoy("resume", study.id, "--detach")
    wait_until(lambda: states() == ["finished", "running", "running"])
    heads = [each for each in psutil.process_iter(["name", "cwd"]) if each.info["name"] == "gcs_server"]
    (head,) = (each for each in heads if each.info["cwd"] == str(tmp_path / "home" / "cluster"))
    head.kill()
    shown = study.wait().show()
    assert [row["status"] for row in shown["rows"]] == ["finished"] * 3 and shown["attempt"] > 2
    assert [run.show()["step"] for run in api.runs()] == [13, 1950, 1950] and api.runs()[0].show()["attempt"] == 1
