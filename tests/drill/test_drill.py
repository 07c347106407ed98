"""`convoy drill` itself: in short and in full. It takes too long for `make test`."""

import os
import re

import psutil
import pytest

from convoy_platform import api
from convoy_platform.drill.plan import KINDS
from tests.command import convoy
from tests.services import program

SHORT_FORM = ["kill-head", "truncate-checkpoint", "fill-disk", "mlflow-hangs", "s3-refuses"]
IDENTICAL = dict.fromkeys(["weights", "momentum", "curves", "mlflow"], True)


def drill(kinds, *options, **process_options):
    program("weed")
    report = convoy("drill", "--only", ",".join(kinds), *options, **process_options)
    assert (report["ok"], report["comparisons"]) == (True, IDENTICAL)
    assert {fault["kind"] for fault in report["faults"]} == set(kinds) - report["skipped"].keys()
    assert report["skipped"].keys() <= {"fill-disk"}  # containers often forbid a disk of its own
    return report


@pytest.mark.acceptance
@pytest.mark.timeout(900)
def test_the_short_form(home, tmp_path, monkeypatch):
    users_own = {"CONVOY_STORAGE": str(home), "DATABASE_URL": f"sqlite:///{home}/own.db"}
    options = ["--faults", len(SHORT_FORM), "--epochs", 11, "--outage-seconds", 3, "--keep", tmp_path / "kept"]
    report = drill(SHORT_FORM, *options, env=os.environ | users_own)
    assert report["attempts"] >= 3
    assert not list(home.iterdir())

    monkeypatch.setenv("CONVOY_HOME", str(tmp_path / "kept"))
    runs = {run.show()["name"]: run for run in api.runs()}
    assert any("Passing over the checkpoint" in line for line in runs["disturbed"].logs())
    assert runs["disturbed"].show()["top1_error"] < 50
    s3_port = re.search(r":(\d+)&", runs["disturbed"].show()["spec"]["data"])[1]
    assert not [
        left for left in psutil.process_iter(["cmdline"]) if f"-s3.port={s3_port}" in (left.info["cmdline"] or [])
    ]


@pytest.mark.acceptance
@pytest.mark.timeout(5400)
@pytest.mark.parametrize(("storage", "seed", "count"), [("disk", 0, 36), ("s3", 1, 18)])
def test_a_whole_schedule(storage, seed, count):
    report = drill(KINDS, "--storage", storage, "--seed", seed, "--faults", count)
    assert (len(report["faults"]), report["settings"]["epochs"]) == (count, 74)


@pytest.mark.acceptance
@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_outages_that_outlast_an_attempt(storage):
    kinds = ["fill-disk", "s3-refuses", "s3-hangs"]
    report = drill(kinds, "--storage", storage, "--faults", 3, "--epochs", 20, "--outage-seconds", 200)
    assert report["attempts"] > 1
