import io
import json
import os
import re
import signal
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from convoy_platform import api
from convoy_platform.runs.records import run_folder
from tests.cluster.test_main_job import tracked
from tests.command import convoy, refusal, start, tiny_options, wait_until
from tests.helpers import TINY, make_dataset

ENDLESS = {"schedule.epochs": 100_000, "checkpoint.every_steps": 5}


def run_named(name):
    return wait_until(lambda: next((run for run in api.runs() if run.show()["name"] == name), None))


def wait_for_step(run, step):
    return wait_until(lambda: (shown := run.show())["step"] >= step and shown)


def workers_of(home):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_worker = "RayTrainWorker" in " ".join(process.cmdline())
            if is_worker and any(parent.cwd() == str(home / "cluster") for parent in process.parents()[:2]):
                found.append(process)
    return found


def mark_kept_code(run):
    """So that it differs from the installed code, as after an upgrade."""
    file = run_folder(run.id).attempt(1).code
    with zipfile.ZipFile(io.BytesIO(file.read())) as kept, file.create() as copy, zipfile.ZipFile(copy, "w") as marked:
        for name in kept.namelist():
            marked.writestr(name, kept.read(name).replace(b'f"Training {config', b'f"Kept code trains {config'))


def test_a_run_carries_on_after_ctrl_c_and_a_workers_sigterm_with_its_own_code_until_asked_otherwise(tiny_data, home):
    options = ["--data", tiny_data, "--workers", 2, *tiny_options(ENDLESS | {"name": "broken"})]
    with start("train", "vgg-a", *options, start_new_session=True) as command:
        run = run_named("broken")
        wait_for_step(run, 5)
        os.killpg(command.pid, signal.SIGINT)
        stopped = json.load(command.stdout)
    assert (command.returncode, stopped["status"]) == (130, "stopped")
    assert stopped["reason"] == f"On request, at step {stopped['step']}."
    assert tracked(run.id)[1][0].info.status == "KILLED"

    assert "cannot change seed, optim.batch_size" in refusal(
        "resume", run.id, "--set", "seed=1", "--set", "optim.batch_size=4"
    )
    mark_kept_code(run)
    assert convoy("resume", run.id, "--detach")["status"] in ("queued", "running")
    wait_for_step(run, stopped["step"] + 1)
    with pytest.raises(api.ConvoyError, match="running already"):
        run.resume()
    _, worker = workers_of(home)
    worker.terminate()
    wait_until(lambda: run.show()["attempt"] == 3 and run.show()["progress"])

    end = run.stop().show()["step"] + 3
    last = convoy("resume", run.id, "--current-code", "--workers", 1, "--set", f"schedule.max_steps={end}")
    assert (last["status"], last["attempt"], last["step"]) == ("finished", 4, end)
    log = "\n".join(run.logs())
    assert re.findall(r"Z (.*) vgg-a on .* (\d) x cpu", log) == [
        ("Training", "2"),
        *[("Kept code trains", "2")] * 2,
        ("Training", "1"),
    ]
    step = re.search(r"Lost: A worker or its node is being shut down, at step (\d+)", log)[1]
    assert f"Resuming from the checkpoint at step {step}." in log
    client, (record,) = tracked(run.id)
    points = client.get_metric_history(record.info.run_id, "train_loss")
    assert sorted((point.step, point.value) for point in points) == list(run.curves()["train_loss"].items())
    with pytest.raises(api.ConvoyError, match=r"raise it with --set schedule\.max_steps"):
        run.resume()

    Path(last["weights"]).write_bytes(b"cut short")
    assert "is damaged. Name another" in refusal("eval", run.id, "--data", tiny_data)


def test_a_run_does_not_carry_on_with_other_data(trained_a, tmp_path):
    other = make_dataset(tmp_path / "other", {"train": 101, "val": 23}, seed=1)
    assert "is not the data set" in refusal("resume", trained_a["run"], "--set", f"data={other}")


def test_a_second_job_waits_for_the_first(tiny_data):
    with start("train", "vgg-a", "--data", tiny_data, *tiny_options(ENDLESS | {"name": "first"})) as command:
        first = run_named("first")
        second, third = (api.train("vgg-b", tiny_data, settings=TINY, detach=True) for _ in range(2))
        wait_for_step(first, 5)
        assert {"images_per_second", "data_wait_percent"} <= wait_until(lambda: first.show()["progress"])[
            "figures"
        ].keys()
        wait_until(lambda: second.show()["reason"] == f"Waiting for the cluster, in use by {first}.")
        wait_until(lambda: third.show()["reason"] == f"Waiting behind {second}.")
        assert second.show()["status"] == "queued"
        assert "has not ended yet" in refusal(
            "train", "vgg-d", "--data", tiny_data, "--set", f"init.warm_start={first}"
        )
        assert "stop` it first" in refusal("delete", first.id, "--yes")
        assert [convoy("stop", third.id)[key] for key in ("status", "step", "weights")] == ["stopped", 0, None]
        command.kill()  # a run whose command has gone saves a checkpoint and stops
    assert second.wait().show()["status"] == "finished"
    assert first.show()["status"] == "stopped"
