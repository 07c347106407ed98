import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from convoy_platform import api
from convoy_platform.runs.table import run_table
from tests.cluster.test_main_job import tracked
from tests.command import convoy, refusal, start, tiny_options, wait_until
from tests.helpers import TINY, make_dataset

ENDLESS = {"schedule.epochs": 100_000, "checkpoint.every_steps": 5}


def run_named(name):
    return wait_until(lambda: next((run for run in api.runs() if run.show()["name"] == name), None))


def wait_for_step(run, step):
    return wait_until(lambda: (shown := run.show())["step"] >= step and shown)


def test_ctrl_c_then_a_kill_then_a_resume_ends_bit_identical(tiny_data):
    options = ["--data", tiny_data, *tiny_options(ENDLESS | {"name": "broken"})]
    with start("train", "vgg-a", *options, start_new_session=True) as command:
        run = run_named("broken")
        wait_for_step(run, 20)
        os.killpg(command.pid, signal.SIGINT)
        stopped = json.load(command.stdout)
    assert (command.returncode, stopped["status"]) == (130, "stopped")
    assert stopped["reason"] == f"On request, at step {stopped['step']}."
    assert tracked(run.id)[1][0].info.status == "KILLED"

    assert "cannot change seed, optim.batch_size" in refusal(
        "resume", run.id, "--set", "seed=1", "--set", "optim.batch_size=4"
    )
    assert convoy("resume", run.id, "--detach")["status"] in ("queued", "running")
    wait_for_step(run, stopped["step"] + 20)
    assert "running already" in refusal("resume", run.id)
    driver = psutil.Process(run_table().get(run.id).pid)
    driver.kill()
    wait_until(lambda: run.show()["status"] == "lost")
    assert tracked(run.id)[1][0].data.tags["convoy.status"] == "lost"

    end = {"schedule.max_steps": run.show()["step"] + 150}
    resumed = run.resume(end).show()
    straight = api.train("vgg-a", tiny_data, settings=TINY | ENDLESS | end)
    assert (resumed["status"], resumed["attempt"]) == ("finished", 3)
    assert Path(resumed["weights"]).read_bytes() == Path(straight.show()["weights"]).read_bytes()
    assert run.curves()["top1_error"] == straight.curves()["top1_error"]
    assert any("Changed schedule.max_steps" in line for line in run.logs())
    with pytest.raises(api.ConvoyError, match=r"raise it with --set schedule\.max_steps"):
        run.resume()


def test_a_dead_worker_fails_the_run_and_a_resume_may_take_fewer(tiny_data, home):
    run = api.train("vgg-a", tiny_data, settings=TINY | ENDLESS, workers=2, detach=True)
    wait_for_step(run, 20)
    workers = [
        process
        for process in psutil.process_iter(["cmdline"])
        if "RayTrainWorker" in " ".join(process.info["cmdline"] or [])
        and any(parent.cwd() == str(home / "cluster") for parent in process.parents()[:2])
    ]
    assert len(workers) == 2
    workers[0].kill()
    with pytest.raises(api.ConvoyError, match=r"is failed: Worker \d died"):
        run.wait()
    end = run.show()["step"] + 30
    last = run.resume({"schedule.max_steps": end}, workers=1).show()
    assert (last["status"], last["step"]) == ("finished", end)

    Path(last["weights"]).write_bytes(b"cut short")
    assert "is damaged. Name another" in refusal("eval", run.id, "--data", tiny_data)


def test_a_run_does_not_carry_on_with_other_data(trained_a, tmp_path):
    other = make_dataset(tmp_path / "other", {"train": 101, "val": 23}, seed=1)
    assert "is not the data set" in refusal("resume", trained_a["run"], "--set", f"data={other}")


def test_a_second_job_waits_for_the_first(tiny_data):
    with start("train", "vgg-a", "--data", tiny_data, *tiny_options(ENDLESS | {"name": "first"})) as command:
        first = run_named("first")
        second, third = (api.train("vgg-b", tiny_data, settings=TINY, detach=True) for _ in range(2))
        wait_for_step(first, 20)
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
