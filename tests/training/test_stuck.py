"""Real ranks that hang, and what is said of them."""

import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from convoy_workers.data.reading import read_block
from convoy_workers.training import stuck
from convoy_workers.training.loop import train
from convoy_workers.training.recorder import Recorder
from convoy_workers.world import World
from tests.command import wait_until
from tests.helpers import on_ranks, run_in, tiny_config
from tests.training.test_resume import train_with

HOST = socket.gethostname()


def freeze_rank_1(trainer, attempt, step):
    if step == 2 and trainer.world.rank == 1:
        wait_until(lambda: not (attempt.stuck_ranks / "1.json").exists())
        (attempt.location / "frozen").write(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGSTOP)
    if step == 2:
        stuck.REPORT_SECONDS = 0


def test_a_frozen_rank_is_told_from_the_one_that_waits_for_it(tiny_data, tmp_path):
    attempt, config = run_in(tmp_path).attempt(1), tiny_config(tiny_data, {"schedule.max_steps": 4})
    with ThreadPoolExecutor() as pool:
        outcomes = pool.submit(on_ranks, 2, train_with, freeze_rank_1, config, attempt)
        wait_until((attempt.location / "frozen").exists)
        frozen = psutil.Process(int((attempt.location / "frozen").read()))
        wait_until(lambda: frozen.status() == psutil.STATUS_STOPPED and attempt.stuck_ranks.names())
        diagnosis = stuck.diagnose(attempt, ["node-a", "node-b"])
        frozen.resume()
    assert diagnosis == ("Worker 1 on node-b is frozen, or its node is cut off or swapping.", None)
    assert [outcome.status for outcome in outcomes.result()] == ["finished"] * 2


@pytest.mark.parametrize(
    ("name", "function", "cause", "place"),
    [
        ("data.loader.read_block", read_block, "waits for data: the storage of the shards hangs", "loader.py"),
        ("training.recorder.Recorder._save_file", Recorder._save_file, "waits for the run's storage", "recorder.py"),
        ("training.step.Stepper._update", lambda *_: None, "is stuck in a step", "step.py"),
    ],
    ids=["shards", "checkpoint", "device"],
)
def test_a_rank_that_waits_says_for_what_and_where(tiny_data, tmp_path, monkeypatch, name, function, cause, place):
    def hang(*arguments):
        monkeypatch.setattr(stuck, "REPORT_SECONDS", 0)
        may_go_on.wait()
        return function(*arguments)

    def diagnosis():
        said, stack = stuck.diagnose(attempt, [HOST])
        return said.startswith(f"Worker 0 on {HOST} {cause}") and place in stack

    may_go_on, attempt = threading.Event(), run_in(tmp_path).attempt(1)
    monkeypatch.setattr(f"convoy_workers.{name}", hang)
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(train, tiny_config(tiny_data, {"schedule.max_steps": 1}), attempt, World())
        try:
            wait_until(diagnosis, seconds=60)
        finally:
            may_go_on.set()
    assert outcome.result().status == "finished"
