"""What training from S3 costs: bytes and requests on the wire, a resume, and the wait for a slow store.

It starts SeaweedFS (`weed`) on loopback, and reads it without the shard cache.

python -m benchmarks.store [epoch] [resume] [latency]
"""

import argparse
import os
import random
import statistics
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.mixing import BATCH, IMAGES, mixing, shuffled_labels
from benchmarks.repetition import enlarge
from convoy_workers.data.loader import NO_LABEL
from convoy_workers.data.manifest import open_dataset
from convoy_workers.training.checkpoints import RECORD_FILE, checkpoint_folder, list_checkpoints
from convoy_workers.training.loop import Trainer, train
from convoy_workers.world import World
from tests.data.loading import loader, set_in_class_order, upload
from tests.helpers import on_ranks, run_in, tiny_config
from tests.relay import Relay
from tests.services import S3_KEYS, s3_server

SMALL_BATCH = 64
RESUMED_STEPS, ROUNDS = (10, 370_000), 5
WARM_UP_STEPS, TIMED_STEPS, STEP_SECONDS = 20, 200, 0.1


def watched(trainer, after_step):
    step = trainer.stepper.step

    def step_and_tell(batch, number, lr):
        step(batch, number, lr)
        after_step(batch)

    trainer.stepper.step = step_and_tell
    return trainer


def labels_of_an_epoch(address, run, world):
    config, labels = tiny_config(address, {"optim.batch_size": SMALL_BATCH, "schedule.epochs": 1}), []
    watched(Trainer(config, run.attempt(1), world), lambda batch: labels.append(batch.labels.tolist())).run()
    return labels


def report_epochs(server, relay):
    """Every byte and request counts, those for the manifest and the index too."""
    split = open_dataset(server("set")).describe_split("train")
    stored = sum(shard.size for shard in split.shards)
    for ranks in (1, 2, 3, 4):
        relay.reset_counts()
        shares = on_ranks(ranks, labels_of_an_epoch, server("set", relay.port), new_run(server), seconds=900)
        labels = np.hstack(shares)
        print(
            f"{ranks} worker(s), {(labels != NO_LABEL).sum():,} of {split.samples:,} images, {stored / 1e6:.0f} MB: "
            f"{relay.bytes_down / stored:.3f}x, {relay.bytes_down / relay.requests['GET'] / 1e6:.2f} MB a GET, "
            f"{dict(relay.requests)}"
        )
    print(f"{mixing(labels[:-1])}; a true shuffle: {mixing(shuffled_labels(labels[:-1].ravel(), SMALL_BATCH))}")


def new_run(server):
    return run_in(server(f"runs/{uuid.uuid4().hex}"))


def run_stopped_at(step, checkpoint, server):
    folder = checkpoint_folder(run := new_run(server), 1, step)
    for file in checkpoint.record.files:
        (checkpoint.folder / file.path).copy_to(folder / file.path)
    checkpoint.record.state.step = step
    (folder / RECORD_FILE).write(checkpoint.record.model_dump_json())
    return run


def report_resumes(server, relay):
    """From building the trainer to the end of its first step."""

    def config(last_step):
        settings = {"optim.batch_size": BATCH, "schedule.epochs": 74, "schedule.max_steps": last_step}
        return tiny_config(server("large", relay.port), settings)

    def resume(step):
        run, ends = run_stopped_at(step, list_checkpoints(first)[-1], server), []
        relay.reset_counts()
        began = time.perf_counter(), time.process_time()
        trainer = Trainer(config(step + 1), run.attempt(2), World())
        watched(trainer, lambda batch: ends.append((time.perf_counter(), time.process_time()))).run()
        [ended] = ends
        return *np.subtract(ended, began), relay.bytes_down / 1e6, relay.requests["GET"]

    train(config(1), (first := new_run(server)).attempt(1), World())
    rounds = [[resume(step) for step in RESUMED_STEPS] for _ in range(ROUNDS)]
    for step, trials in zip(RESUMED_STEPS, zip(*rounds, strict=True), strict=True):
        seconds, cpu_seconds, megabytes, requests = map(statistics.median, zip(*trials, strict=True))
        print(
            f"a resume at step {step:,}: {seconds:.2f} s, {cpu_seconds:.2f} CPU-seconds, "
            f"{megabytes:.0f} MB in {requests} GETs; load {os.getloadavg()[0]:.1f}"
        )


def report_latency(server, relay):
    """One rank of eight. Each answer is 50 to 100 ms late, and one in fifty a whole second."""
    draws = random.Random(0)
    relay.fault = lambda method, path: time.sleep(1 if draws.random() < 0.02 else draws.uniform(0.05, 0.1))
    share = loader(server("large", relay.port), 0, 8, 1, BATCH)
    with closing(share.batches(0, 1000)) as batches:
        for step in range(WARM_UP_STEPS + TIMED_STEPS):
            if step == WARM_UP_STEPS:
                began, share.read_wait_seconds = time.perf_counter(), 0
            next(batches)
            time.sleep(STEP_SECONDS)
    waiting = share.read_wait_seconds / (time.perf_counter() - began)
    print(f"a slow store: waiting for bytes {waiting:.1%} of the time; load {os.getloadavg()[0]:.1f}")


REPORTS = {"epoch": report_epochs, "resume": report_resumes, "latency": report_latency}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("reports", nargs="*", help=f"Any of {', '.join(REPORTS)}. By default, all.")
    reports = [REPORTS[name] for name in parser.parse_args().reports or REPORTS]
    os.environ.update(S3_KEYS, CONVOY_SHARD_CACHE_GB="0")
    with tempfile.TemporaryDirectory() as folder, s3_server(Path(folder)) as server:
        data = set_in_class_order(Path(folder, "set"), images=5004, classes=100, shards=4)
        upload(data, server("set"))
        enlarge(str(data), IMAGES, str(data))
        upload(data, server("large"))
        for report in reports:
            with Relay(server.port) as relay:
                report(server, relay)


if __name__ == "__main__":
    main()
