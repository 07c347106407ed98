import socket
import subprocess
import sys
import time

from mlflow import MlflowClient

from convoy_platform.recipes.library import build_spec
from convoy_platform.runs.records import AttemptRecord, RunRecord, run_folder
from convoy_platform.tracking import mlflow_record
from convoy_workers.journal import JournalWriter
from convoy_workers.run_folder import Outcome
from tests.services import free_port, mlflow_server


def write_attempt(run_id, number, steps, status=None, settings=None):
    run = run_folder(run_id)
    run.record.write(RunRecord(id=run_id, kind="train", created=time.time(), data=None, inputs=[]).model_dump_json())
    attempt, spec = run.attempt(number), build_spec("vgg-a", [{"data": "data"} | (settings or {})])
    attempt.record.write(AttemptRecord(spec=spec, created=0).model_dump_json())
    journal = JournalWriter(attempt, steps[0] - 1)
    for step in steps:
        journal.add(step, {"train_loss": 1 / step})
    journal.cut()()
    if status:
        attempt.outcome.write(Outcome(status=status).model_dump_json())
    return run


def tracked_runs():
    client = MlflowClient(mlflow_record.tracking_uri())
    return client, client.search_runs([client.get_experiment_by_name("convoy").experiment_id])


def test_a_resumed_run_stays_one_run_with_each_point_once():
    run = write_attempt("vgg-a-00000001", 1, range(1, 1201), "stopped")
    for _ in range(2):
        mlflow_record.sync(run)
    assert [tracked.info.status for tracked in tracked_runs()[1]] == ["KILLED"]

    mlflow_record.sync(write_attempt("vgg-a-00000001", 2, range(1201, 1301), settings={"optim.lr": 0.5}))
    client, (tracked,) = tracked_runs()
    assert (tracked.info.status, tracked.data.params["optim.lr"]) == ("RUNNING", "0.01")
    assert tracked.data.tags["convoy.changed_settings"] == '{"optim.lr": 0.5}'
    assert [point.step for point in client.get_metric_history(tracked.info.run_id, "train_loss")] == [*range(1, 1301)]


def test_runs_that_start_together_on_a_new_store_lose_nothing():
    run_ids = [f"vgg-a-0000000{number}" for number in range(4)]
    for run_id in run_ids:
        write_attempt(run_id, 1, range(1, 50), "finished")
    command = [sys.executable, "-c", "from convoy_platform.cli.main import main; main()", "sync"]
    assert [process.wait() for process in [subprocess.Popen([*command, run_id]) for run_id in run_ids]] == [0] * 4
    assert {run.info.run_name: run.data.metrics["train_loss"] for run in tracked_runs()[1]} == dict.fromkeys(
        run_ids, 1 / 49
    )


def test_a_server_that_was_away_is_caught_up(tmp_path, monkeypatch):
    port, run = free_port(), write_attempt("vgg-a-00000001", 1, range(1, 11), "finished")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{port}")
    refused = mlflow_record.sync_within(run, seconds=30)
    assert "127.0.0.1" in refused and "secret" not in refused
    with socket.create_server(("127.0.0.1", port)):
        assert mlflow_record.sync_within(run, seconds=0.5) == "no answer in 0.5 s"

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    with mlflow_server(tmp_path, port):
        assert mlflow_record.sync_within(run, seconds=120) is None
        client, (tracked,) = tracked_runs()
        assert tracked.info.status == "FINISHED"
        assert len(client.get_metric_history(tracked.info.run_id, "train_loss")) == 10
