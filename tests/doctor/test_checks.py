"""The checks without Ray. Each is given the fault that it is there to find."""

import shutil
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from convoy_platform.runs.doctor import summarize_checks
from convoy_platform.runs.states import Status
from convoy_platform.runs.table import Row
from convoy_workers.data.augmentation import Augmentation
from convoy_workers.doctor import memory, timing
from convoy_workers.doctor.examination import examine
from convoy_workers.doctor.findings import CHECKS, Finding, read_findings, record_finding
from convoy_workers.doctor.speed import Plan, check_loader, time_loader
from convoy_workers.run_folder import StopRequest
from convoy_workers.storage import LocalPath, faults
from convoy_workers.training.loop import Trainer
from convoy_workers.training.step import Stepper
from convoy_workers.world import World
from tests.helpers import on_ranks, run_in, tiny_config

LONG = {"schedule.epochs": 10**5}


def examined(data, folder, settings, world):
    attempt = run_in(folder).attempt(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timing, "SECONDS", 0.2)
        outcome = examine(tiny_config(data, settings), 2, attempt, world)
    return outcome, read_findings(attempt)


def failed(findings):
    return [check for check, finding in findings.items() if finding.status == "failed"]


def delayed(function, seconds):
    def slow(*arguments, **options):
        time.sleep(seconds)
        return function(*arguments, **options)

    return slow


def test_a_sound_job_passes_and_leaves_nothing_behind(tiny_data, tmp_path):
    (outcome, findings), _ = on_ranks(2, examined, tiny_data, tmp_path, {"optim.batch_size": 7, "optim.micro_batch": 3})
    assert outcome.status == "finished" and list(findings) == list(CHECKS[2:])
    assert {findings[check].status for check in CHECKS[2 : CHECKS.index("devices")]} == {"passed"}
    assert findings["duration"].figures["steps"] == 30 and findings["duration"].text.startswith("Projected")
    assert {entry.name for entry in (tmp_path / "attempts/0001").iterdir()} == {"checks", "log", "progress.json"}


def with_an_odd_second_node(data, folder, world):
    if world.rank == 1:
        (package := Path(folder, "site", "numpy-1.0.dist-info")).mkdir(parents=True)
        (package / "METADATA").write_text("Name: numpy\nVersion: 1.0\n")
        sys.path.insert(0, str(package.parent))
        now = time.time
        time.time = lambda: now() + 100
        Stepper.step = delayed(Stepper.step, 0.5)
    return examined(data, folder, LONG, world)


def test_a_node_with_other_libraries_another_time_and_a_slow_device(tiny_data, tmp_path):
    (outcome, findings), _ = on_ranks(2, with_an_odd_second_node, tiny_data, tmp_path)
    assert (outcome.status, outcome.reason) == ("failed", "These checks failed: versions, clocks, devices.")
    assert "numpy is 1.0 on" in findings["versions"].text
    assert findings["clocks"].figures["gap_seconds"] == pytest.approx(100, abs=1)
    assert "the slowest worker, 1 on" in findings["devices"].text


def with_a_faulty_sum(data, folder, world):
    def one_number_off(values):
        all_reduce(values)
        values[12345] += 1

    if world.rank == 1:
        all_reduce, torch.distributed.all_reduce = torch.distributed.all_reduce, one_number_off
    return examined(data, folder, {}, world)


def test_one_wrong_number_in_a_sum_ends_the_checks(tiny_data, tmp_path):
    (outcome, findings), _ = on_ranks(2, with_a_faulty_sum, tiny_data, tmp_path)
    assert outcome.status == "failed" and failed(findings) == ["collectives"] == list(findings)[-1:]
    assert "to worker 1 on" in findings["collectives"].text


def with_places_by_rank(data, folders, world):
    faults.PATIENCE_SECONDS = 0.2
    return examined(data[world.rank], folders[world.rank], {}, world)


def test_a_node_with_a_damaged_copy_of_the_data(tiny_data, tmp_path):
    for shard in (copy := shutil.copytree(tiny_data, tmp_path / "copy")).rglob("*.tar"):
        shard.write_bytes(bytes(shard.stat().st_size))
    (_, findings), _ = on_ranks(2, with_places_by_rank, [tiny_data, str(copy)], [tmp_path] * 2)
    assert failed(findings) == ["storage"] and "has changed since it was packed" in findings["storage"].text


def test_nodes_that_each_write_to_a_folder_of_their_own(tiny_data, tmp_path):
    (_, findings), _ = on_ranks(2, with_places_by_rank, [tiny_data] * 2, [tmp_path / "one", tmp_path / "other"])
    assert failed(findings) == ["storage"] and "what worker 1 wrote" in findings["storage"].text


def test_too_little_memory_and_disk(tiny_data, tmp_path, monkeypatch):
    (limit := tmp_path / "memory.max").write_text("100000000\n")
    monkeypatch.setattr(memory, "CONTAINER_LIMITS", [limit])
    _, findings = examined(tiny_data, tmp_path, {"checkpoint.keep": 10**10}, World())
    assert failed(findings) == ["memory", "checkpoints"]
    assert "of its 100.0 MB" in findings["memory"].text and "checkpoint.keep" in findings["checkpoints"].mend
    assert (findings["workers"].status, findings["network"].status) == ("warning", "skipped")


def test_slow_decoding_is_measured_and_sets_the_projection(tiny_data, tmp_path, monkeypatch):
    monkeypatch.setattr(Augmentation, "cut", delayed(Augmentation.cut, 0.03))
    _, findings = examined(tiny_data, tmp_path, LONG, World())
    rate, needed = (findings["loader"].figures[name] for name in ("images_per_second", "needed_images_per_second"))
    assert 3 < rate < 40 and (findings["loader"].status == "failed") == (rate < needed / 2)
    assert findings["duration"].figures["projected_seconds"] > 10**5 * 101 / 40


@pytest.mark.parametrize(
    ("owner", "method", "cause"),
    [(LocalPath, "read_range", "The storage is too slow"), (Augmentation, "cut", "Decoding is too slow")],
)
def test_a_slow_loader_is_explained_and_judged_by_its_cost(tiny_data, tmp_path, monkeypatch, owner, method, cause):
    monkeypatch.setattr(owner, method, delayed(getattr(owner, method), 0.05))
    monkeypatch.setattr("convoy_workers.data.reading.LOCAL_READ_THREADS", 1)
    world = World()
    loader = Trainer(tiny_config(tiny_data), run_in(tmp_path).attempt(1), world).loader
    with closing(loader.batches(0, 26)) as batches:
        waits = time_loader(loader, batches, 3)
    short, longer, long = (check_loader(world, Plan(steps, 8, 0), waits, 0.01) for steps in (26, 2000, 10**6))
    assert (short.status, longer.status, long.status) == ("passed", "warning", "failed")
    assert cause in long.mend
    assert check_loader(world, Plan(10**6, 8, 0), waits, step=10).status == "passed"


def test_a_stop_ends_the_checks(tiny_data, tmp_path):
    run_in(tmp_path).attempt(1).request_stop(StopRequest())
    outcome, findings = examined(tiny_data, tmp_path, {}, World())
    assert outcome.status == "stopped" and "duration" not in findings


def test_a_job_that_dies_fails_the_check_that_it_was_at(tmp_path):
    attempt = run_in(tmp_path).attempt(1)
    for check in CHECKS[: CHECKS.index("memory")]:
        record_finding(attempt, check, Finding(text="Fine."))
    row = Row("doctor-0123abcd", "doctor", 0, Status.FAILED, 1, "Worker 1 died.")
    summary = summarize_checks(row, attempt)
    (fault,) = (check for check in summary["checks"] if check["status"] == "failed")
    assert (fault["name"], fault["text"]) == ("memory", row.reason) and "optim.micro_batch" in fault["mend"]
    assert summary["ok"] is False and summary["checks"][-1]["status"] == "skipped"
    assert summarize_checks(replace(row, status=Status.RUNNING), attempt)["ok"] is None
