"""The main job on real images. Times are printed, not asserted: they depend on the machine."""

import json
import math
import os
import subprocess
import time

import pytest

from convoy_platform import api
from tests.command import RAY, as_options, convoy, start

pytestmark = pytest.mark.acceptance


def timed(label, call):
    began = time.monotonic()
    run = call()
    print(f"\n{label}: {time.monotonic() - began:.0f} s, top-1 error {run['top1_error']}, top-5 {run['top5_error']}")
    return run


def test_small_a_and_warm_started_d_learn_imagenette(shared_data, tmp_path):
    data = convoy("data", "pack", shared_data / "imagenette.tar", tmp_path / "data")["data"]
    small = ["--data", data, "--preset", "small"]
    a = timed("VGG-A", lambda: convoy("train", "vgg-a", *small))
    warm = [*small, "--set", f"init.warm_start={a['run']}"]
    d = timed("VGG-D", lambda: convoy("train", "vgg-d", *warm))
    dense = timed("VGG-D, dense", lambda: convoy("eval", d["run"], "--data", data, "--protocol", "dense"))

    def as_a_ray_job():
        with start("cluster", "serve") as serving:
            try:
                environment = os.environ | json.loads(serving.stdout.readline())["environment"]
                job = [RAY, "job", "submit", "--", "convoy", "train", "vgg-a", *small, "--workers", "2"]
                subprocess.run(job, env=environment, check=True, capture_output=True)
            finally:
                serving.terminate()
        return api.runs()[-1].show()

    job = timed("VGG-A, 2 workers, ray job submit", as_a_ray_job)
    assert job["spec"]["workers"] == 2
    assert all(run["images"] == 600 and run["top1_error"] <= 40 for run in (a, d, dense, job))


def test_full_size_d_takes_real_steps(shared_data, tmp_path):
    classes = shared_data / "imagenet_meta" / "LOC_synset_mapping.txt"
    convoy("data", "pack", shared_data / "imagenet_train.tar", tmp_path / "data", "--classes", classes)
    options = as_options({"optim.batch_size": 64, "schedule.epochs": 3, "log_every_steps": 1})
    run = timed("full-size VGG-D", lambda: convoy("train", "vgg-d", "--data", tmp_path / "data", *options))
    curves = api.Run(run["run"]).curves()
    print(curves["train_loss"], curves["images_per_second"])
    full_size = {"name": "vgg-d", "width": 1, "crop": 224, "classes": 1000, "dropout": 0.5}
    assert full_size.items() <= run["spec"]["model"].items()
    assert curves["train_loss"][1] == pytest.approx(math.log(1000), abs=0.1)
    assert curves["train_loss"][7] < curves["train_loss"][1] - 0.02


def test_the_demo_learns():
    began = time.monotonic()
    demo = convoy("demo", "--once")
    print(f"\ndemo: {time.monotonic() - began:.0f} s, top-1 errors {[run['top1_error'] for run in demo['runs']]}")
    assert [run["model"] for run in demo["runs"]] == ["vgg-a", "vgg-d"]
    assert all(run["top1_error"] < 15 for run in demo["runs"])
    assert [row["comparable"] for row in demo["rows"]] == [False, False]
