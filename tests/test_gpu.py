import pytest
import torch

from convoy_platform import api
from tests.helpers import LEARNS, TINY

pytestmark = pytest.mark.gpu


def test_the_main_job_on_the_gpus(tiny_data):
    workers = min(torch.cuda.device_count(), 3)
    settings = TINY | LEARNS | {"schedule.epochs": 12, "compute.compile": True}
    run = api.train("vgg-a", tiny_data, settings=settings | {"schedule.max_steps": 40}, workers=workers)
    shown = run.resume({"schedule.max_steps": None}).show()
    assert (shown["status"], shown["step"]) == ("finished", 156) and shown["top1_error"] < 50
    assert any(f"{workers} x cuda" in line for line in run.logs())
    dense = api.evaluate(run, data=tiny_data, protocol="dense", workers=workers).show()
    assert dense["images"] == 23 and dense["top1_error"] < 50


def test_cpu_workers_on_a_machine_with_gpus(tiny_data):
    run = api.train("vgg-a", tiny_data, settings=TINY | {"resources.device": "cpu"}, workers=2)
    assert any("2 x cpu" in line for line in run.logs())
