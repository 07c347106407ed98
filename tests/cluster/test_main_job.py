import subprocess
from pathlib import Path

import pytest
from mlflow import MlflowClient

from convoy_platform import api
from convoy_platform.tracking.mlflow_record import tracking_uri
from tests.command import RAY, convoy, refusal, tiny_options
from tests.helpers import LEARNS, TINY


def tracked(run_id):
    client = MlflowClient(tracking_uri())
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return client, client.search_runs(experiments, f"run_name = '{run_id}'")


def test_a_run_learns_and_is_recorded_everywhere(trained_a):
    assert (trained_a["status"], trained_a["step"], trained_a["images"]) == ("finished", 156, 23)
    assert trained_a["top1_error"] < 50 and Path(trained_a["weights"]).is_file()
    assert convoy("show", trained_a["run"]) == trained_a
    assert trained_a in convoy("runs")["runs"]
    assert any("Epoch 12 of 12" in line for line in convoy("logs", trained_a["run"])["lines"])

    client, (run,) = tracked(trained_a["run"])
    assert (run.info.status, run.data.params["optim.batch_size"]) == ("FINISHED", "8")
    assert {"convoy.version.torch", "convoy.version.ray", "convoy.data.fingerprint"} <= run.data.tags.keys()
    assert {"train_loss", "lr", "images_per_second", "data_wait_percent", "top5_error"} <= run.data.metrics.keys()
    curve = {point.step: point.value for point in client.get_metric_history(run.info.run_id, "top1_error")}
    assert curve == api.Run(trained_a["run"]).curves()["top1_error"]
    assert curve[156] == trained_a["top1_error"]


def test_evaluation_agrees_with_training_and_on_any_number_of_workers(trained_a, tiny_data):
    center = convoy("eval", trained_a["weights"], "--data", tiny_data)
    assert (center["images"], center["top1_error"]) == (23, trained_a["top1_error"])

    alone = convoy("eval", trained_a["run"], "--data", tiny_data, "--protocol", "dense", "--scales", "36,64")
    shared = api.evaluate(
        trained_a["run"], data=tiny_data, protocol="dense", scales=(36, 64), workers=3, cache=False
    ).show()
    assert alone["protocol"]["models"] == [f"{trained_a['run']}@156"]
    assert [shared[key] for key in ("images", "top1_wrong", "protocol")] == [23, alone["top1_wrong"], alone["protocol"]]
    assert tracked(alone["run"])[1][0].data.metrics["top1_error"] == alone["top1_error"]

    (row,) = convoy("compare", trained_a["run"])["rows"]
    assert (row["evaluation"], row["comparable"], row["paper"]["top1_error"]) == (shared["run"], False, 29.6)
    assert any("7 classes" in reason for reason in row["reasons"])
    assert api.compare(alone["run"])[0]["protocol"] == "dense at Q=36,64"
    assert "only: " in refusal("eval", f"{trained_a['run']}@7", "--data", tiny_data)


def test_ray_job_submit_warm_starts_d_on_two_workers(trained_a, tiny_data, ray_environment):
    options = tiny_options(LEARNS | {"init.warm_start": f"{trained_a['run']}@best", "name": "from a job"})
    job = ["convoy", "train", "vgg-d", "--data", tiny_data, "--workers", "2", *options]
    subprocess.run([RAY, "job", "submit", "--", *job], env=ray_environment, check=True)

    (run,) = (run for run in api.runs() if run.show()["name"] == "from a job")
    assert (run.show()["status"], run.show()["step"]) == ("finished", 26)
    log = "\n".join(run.logs())
    assert "Copied: conv1_1, conv2_1, conv3_1, conv3_2, fc6, fc7, fc8." in log and "2 x cpu" in log

    assert "--yes" in refusal("delete", run.id)
    folder = Path(convoy("delete", run.id, "--yes")["folder"])
    assert not folder.exists() and run not in api.runs() and not tracked(run.id)[1]


def test_a_jobs_address_runs_the_driver_there_with_postgres_and_s3(
    tiny_data, ray_environment, postgres_url, s3_address
):
    environment = ray_environment | {
        "RAY_ADDRESS": ray_environment["RAY_API_SERVER_ADDRESS"],
        "DATABASE_URL": postgres_url,
        "CONVOY_STORAGE": s3_address("jobs"),
    }
    run = convoy("train", "vgg-a-lrn", "--data", tiny_data, *tiny_options(), env=environment)
    assert (run["status"], run["step"]) == ("finished", 26) and run["weights"].startswith("s3://bucket/jobs/")
    jobs = subprocess.check_output([RAY, "job", "list"], env=ray_environment, text=True)
    assert f"{run['run']}-1" in jobs


def test_another_cluster_refuses_more_workers_than_it_can_hold(tiny_data, ray_environment):
    options = tiny_options({"optim.batch_size": 4096})
    assert "can never hold" in refusal(
        "train", "vgg-a", "--data", tiny_data, "--workers", 4096, *options, env=ray_environment
    )


def test_a_diverged_run_says_so(tiny_data):
    with pytest.raises(api.ConvoyError, match=r"is diverged: .*Lower optim\.lr"):
        api.train("vgg-a", tiny_data, settings=TINY | {"optim.lr": 1e6})


def test_runs_outlive_the_database(trained_a, tmp_path, monkeypatch):
    before = [run.show() for run in api.runs(kind=None)]
    monkeypatch.setenv("DATABASE_URL", f"sqlite:///{tmp_path}/new.db")
    assert [run.show() for run in api.runs(kind=None)] == before
