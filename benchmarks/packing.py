"""Packing class folders: `convoy data pack` beside a script on webdataset's ShardWriter that decodes each image.

The images of DEST's train split are written out again and again. Both sides are timed as whole commands.

python -m benchmarks.packing DEST [--images 20000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import CONVOY, report, take_turns
from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.reading import read_image


def write_folders(data, count, folder):
    split = open_dataset(data).open_split("train")
    for number in range(count):
        (file := folder / f"class{number % 100}" / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(read_image(split, number % len(split)))


def images_per_second(count, *arguments, launcher=()):
    with tempfile.TemporaryDirectory() as scratch:
        command = [*launcher, sys.executable, "-m", *arguments, f"{scratch}/shards"]
        os.sync()  # or this turn would pay for writing the last one's shards
        began = time.monotonic()
        subprocess.run(command, env=os.environ | {"CONVOY_HOME": f"{scratch}/home"}, check=True, capture_output=True)
        return count / (time.monotonic() - began)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as source:
        write_folders(arguments.data, arguments.images, Path(source))
        pack = partial(images_per_second, arguments.images, "convoy_platform", "data", "pack", source)
        contenders = {
            CONVOY: pack,
            f"{CONVOY} on one core": partial(pack, launcher=["taskset", "-c", str(min(os.sched_getaffinity(0)))]),
            "ShardWriter": partial(images_per_second, arguments.images, "benchmarks.peers.packing", source),
        }
        rates = take_turns(contenders, arguments.rounds, warm_up_rounds=0)
    report(f"Packing {arguments.images:,} images: medians of {arguments.rounds}", rates, "images/s")


if __name__ == "__main__":
    main()
