"""What reading from S3 costs: bytes and requests on the wire, and time spent waiting for a slow store.

It starts SeaweedFS (`weed`) on loopback. Larger sets are made by listing the shards again and again.

python -m benchmarks.store [DEST]    # DEST: a small set of real images
"""

import argparse
import os
import random
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from benchmarks.mixing import IMAGES, mixing, shuffled_labels
from benchmarks.repetition import repeated
from convoy_workers.data.manifest import open_dataset
from tests.data.loading import loader, set_in_class_order, upload
from tests.relay import Relay
from tests.services import S3_KEYS, s3_server

WARM_UP_STEPS, TIMED_STEPS = 40, 300


def enlarged(share, samples, is_in_class_order=False):
    split = repeated(share.split, samples)
    if not is_in_class_order:
        split.index["label"] = np.random.default_rng(0).permutation(split.index["label"])
    return replace(share, split=split)


def report_an_epoch(address, relay, batch_size, samples=1):
    described = open_dataset(address).describe_split("train")
    for ranks in (1, 2, 3):
        shares = [enlarged(loader(address, rank, ranks, 1, batch_size), samples, True) for rank in range(ranks)]
        stored = sum(shard.size for shard in described.shards) * len(shares[0].split) / described.samples
        relay.reset_counts()
        labels = np.hstack([[each.labels.numpy() for each in one.batches(0, one.steps_per_epoch)] for one in shares])
        print(
            f"{len(shares[0].split):,} images, {stored / 1e6:.0f} MB, batch {batch_size}, {ranks} ranks: "
            f"{relay.bytes_down / stored:.3f}x, {relay.bytes_down / relay.requests['GET'] / 1e6:.2f} MB a GET, "
            f"{dict(relay.requests)}"
        )
    return labels[:-1]


def report_waiting(address, relay, ranks, step_seconds, is_in_class_order=False):
    draws = random.Random(0)
    relay.fault = lambda method, path: time.sleep(1 if draws.random() < 0.02 else draws.uniform(0.05, 0.1))
    share, megabytes = enlarged(loader(address, 0, ranks, 1, 256), IMAGES, is_in_class_order), []
    with closing(share.batches(0, WARM_UP_STEPS + TIMED_STEPS + 100)) as batches:
        for step in range(WARM_UP_STEPS + TIMED_STEPS):
            if step == WARM_UP_STEPS:
                began, share.read_wait_seconds = time.perf_counter(), 0
            next(batches)
            time.sleep(step_seconds)
            megabytes.append(psutil.Process().memory_info().rss / 1e6)
    print(
        f"one of {ranks} ranks, steps of {step_seconds * 1000:.0f} ms, {share.steps_read_ahead} read ahead: waiting "
        f"{share.read_wait_seconds / (time.perf_counter() - began):.1%} of the time; "
        f"peak memory {max(megabytes[:170]):.0f} MB in the first half, {max(megabytes[170:]):.0f} MB in the second"
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", nargs="?")
    data = parser.parse_args().data
    os.environ.update(S3_KEYS, CONVOY_SHARD_CACHE_GB="0")
    with tempfile.TemporaryDirectory() as folder, s3_server(Path(folder)) as server, Relay(server.port) as relay:
        upload(set_in_class_order(Path(folder, "set"), images=2502, classes=20, shards=2), server("set"))
        address = server("set", relay.port)
        report_an_epoch(address, relay, 256, samples=20_000)
        report_an_epoch(address, relay, 64)
        if data:
            upload(data, server("real"))
            labels = report_an_epoch(server("real", relay.port), relay, 64)
            print(f"{mixing(labels)}; a true shuffle: {mixing(shuffled_labels(labels.ravel(), 64))}")
        for ranks, step_seconds in ((8, 0.03), (4, 0.06), (2, 0.1)):
            report_waiting(address, relay, ranks, step_seconds)


if __name__ == "__main__":
    main()
