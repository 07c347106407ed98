"""How long a checkpoint of full-size VGG-D holds up the training loop, on disk and on S3.

It starts SeaweedFS (`weed`) on loopback. Each run has a new process, so its first checkpoint is a true first.

python -m benchmarks.checkpoint
"""

import os
import statistics
import tempfile
import threading
import time
from pathlib import Path

import joblib
import torch

from benchmarks.scale import in_new_process
from convoy_workers.data.packing.config import PackConfig
from convoy_workers.data.packing.pack import pack
from convoy_workers.training.checkpoints import list_checkpoints
from convoy_workers.training.config import TrainConfig
from convoy_workers.training.loop import Trainer
from convoy_workers.world import enter_world
from tests.command import wait_until
from tests.helpers import run_in, write_images
from tests.services import S3_KEYS, s3_server

CHECKPOINTS, STEPS_APART = 3, 6
TICK_SECONDS = 0.005


class Freezes:
    """A writer that kept the interpreter's lock would stop the loop too, at whatever line it had reached."""

    def __init__(self):
        self.longest = 0
        threading.Thread(target=self._tick, daemon=True).start()

    def _tick(self):
        while True:
            began = time.perf_counter()
            time.sleep(TICK_SECONDS)
            self.longest = max(self.longest, time.perf_counter() - began - TICK_SECONDS)


def report(data, place):
    config = TrainConfig(
        data=data,
        model={"name": "vgg-d"},
        optim={"batch_size": 2, "lr": 1e-4},
        schedule={"max_steps": CHECKPOINTS * STEPS_APART},
        checkpoint={"every_steps": STEPS_APART, "keep": 1},
    )
    run = run_in(place)
    trainer = Trainer(config, run.attempt(1), enter_world(torch.device("cpu"), joblib.cpu_count()))
    step, save, freezes = trainer.stepper.step, trainer._save, Freezes()
    pauses, step_seconds = [], []

    def timed_step(batch, number, lr):
        began = time.perf_counter()
        step(batch, number, lr)
        step_seconds.append(time.perf_counter() - began)

    def timed_save(validation):
        if pauses:  # real checkpoints are minutes apart, so the one before has been written
            wait_until(lambda: any(each.step == len(pauses) * STEPS_APART for each in list_checkpoints(run)))
            wait_until(lambda: len(run.attempt(1).checkpoints.names()) == 1)
        else:
            freezes.longest = 0
        began = time.perf_counter()
        save(validation)
        pauses.append(time.perf_counter() - began)
        timed_save.ended = time.perf_counter()

    trainer.stepper.step, trainer._save = timed_step, timed_save
    trainer.run()
    writing_seconds = time.perf_counter() - timed_save.ended
    stored = sum(file.size for file in list_checkpoints(run)[-1].record.files)
    beside_a_write = [seconds for number, seconds in enumerate(step_seconds[STEPS_APART:]) if number % STEPS_APART < 2]
    return (
        f"{stored / 1e9:.2f} GB; the loop waits {', '.join(f'{pause:.2f}' for pause in pauses)} s; "
        f"the longest freeze is {freezes.longest:.2f} s; the last is stored in {writing_seconds:.1f} s; "
        f"a step takes {statistics.median(step_seconds[1:STEPS_APART]):.2f} s, and "
        f"{statistics.median(beside_a_write):.2f} s beside a write; load {os.getloadavg()[0]:.1f}"
    )


def set_of_a_thousand_classes(folder):
    write_images(folder / "images", {"train": 100})
    (classes := folder / "classes.txt").write_text("\n".join(f"class{number}" for number in range(1000)))
    pack(PackConfig(source=str(folder / "images"), dest=str(folder / "set"), classes=str(classes)))
    return str(folder / "set")


def main():
    os.environ.update(S3_KEYS)
    with tempfile.TemporaryDirectory() as folder:
        data = set_of_a_thousand_classes(Path(folder))
        print(f"disk: {in_new_process(report, data, Path(folder, 'run'))}")
        with s3_server(Path(folder)) as server:
            print(f"S3: {in_new_process(report, data, server('run'))}")


if __name__ == "__main__":
    main()
