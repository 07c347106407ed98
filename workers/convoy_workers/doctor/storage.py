"""Whether every node reads the data and shares the run's folder, and whether checkpoints have room there."""

import os
import shutil
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.reading import read_image
from convoy_workers.doctor.findings import Finding, a_few, in_bytes
from convoy_workers.errors import ConvoyError
from convoy_workers.run_folder import AttemptFolder
from convoy_workers.storage import LocalPath, Location, WrongAnswer, patiently
from convoy_workers.training.config import TrainConfig
from convoy_workers.world import World

IMAGES_READ_IN_A_SPLIT = 16
MOST_BYTES_WRITTEN = 64 << 20
LONGEST_SAVE_SECONDS = 120
"""A slower one is not finished within the notice that a preempted node gets."""


def check_storage(data: str, attempt: AttemptFolder, world: World) -> Finding:
    if faults := _faults(world, lambda: _read_data(data, world)):
        return Finding(text=faults).failure("Every node needs the same files at that address, and the right to read.")
    if faults := _faults_in_sharing(attempt.location / "probes", world):
        return Finding(text=faults).failure(
            "Set CONVOY_STORAGE to storage that all nodes share, and check that each mounts it for writing."
        )
    return Finding(text="Every worker reads the data set's shards, writes to the run's folder and sees the others'.")


def _faults(world: World, work: Callable[[], object]) -> str:
    fault = None
    try:
        work()
    except (ConvoyError, OSError) as error:
        fault = f"On {socket.gethostname()}: {str(error).rstrip('.')}."
    return a_few(filter(None, world.gather(fault)), " ")


def _read_data(data: str, world: World) -> None:
    dataset = open_dataset(data)
    for name in ("train", *{"val"} & dataset.manifest.splits.keys()):
        dataset.check_files(name)
        split = dataset.open_split(name)
        rows = np.linspace(0, len(split) - 1, IMAGES_READ_IN_A_SPLIT * world.size, dtype=int)
        for row in rows[world.rank :: world.size].tolist():
            read_image(split, row)


def _faults_in_sharing(folder: Location, world: World) -> str:
    tokens = world.gather(uuid.uuid4().hex)

    def read_others() -> None:
        for rank in range(world.size) if world.is_leader else [0]:
            if not (folder / tokens[rank]).exists():
                raise WrongAnswer(f"what worker {rank} wrote to {folder} is not to be seen")

    faults = _faults(world, lambda: (folder / tokens[world.rank]).write(b"probe"))
    faults = faults or _faults(world, lambda: patiently(read_others))  # NFS shows new files late
    with suppress(OSError):
        (folder / tokens[world.rank]).delete()
    return faults


def checkpoint_bytes(config: TrainConfig, weight_bytes: int) -> int:
    """Weights, momentum, and the result where that is averaged or folded."""
    return weight_bytes * (3 if config.optim.average_epochs or config.optim.batch_norm else 2)


def check_checkpoints(config: TrainConfig, weight_bytes: int, attempt: AttemptFolder, world: World) -> Finding:
    """On the leader, which is the rank that writes them."""
    return world.gather(_try_checkpoint(config, weight_bytes, attempt) if world.is_leader else Finding(text=""))[0]


def _try_checkpoint(config: TrainConfig, weight_bytes: int, attempt: AttemptFolder) -> Finding:
    size, file = checkpoint_bytes(config, weight_bytes), attempt.location / "probes" / "checkpoint"
    content, began = os.urandom(min(size, MOST_BYTES_WRITTEN)), time.monotonic()
    is_local = isinstance(file, LocalPath)
    more_room = "Free some space, lower checkpoint.keep, or move CONVOY_STORAGE."
    try:
        with file.staged() as path:
            disk, free = path.parent, shutil.disk_usage(path.parent).free
            path.write_bytes(content)
        seconds, is_intact = (time.monotonic() - began) * size / len(content), file.read() == content
    except OSError as error:
        return Finding(text=f"Writing {in_bytes(len(content))} to {attempt.location} failed: {error}.").failure(
            more_room
        )
    finally:
        with suppress(OSError):
            file.parent.delete()

    # Beside the latest, the best and the one being written. An object store's files pass through a disk one by one.
    needed = (config.checkpoint.keep + 2) * size if is_local else weight_bytes
    room = "there" if is_local else f"in {disk.parent} to pass through. The store's own quota is unknown"
    found = Finding(
        text=f"One has {in_bytes(size)} and would take {seconds:.1f} s to write. "
        f"They need {in_bytes(needed)} of the {in_bytes(free)} free {room}.",
        figures={"bytes": size, "write_seconds": seconds, "needed_bytes": needed, "free_bytes": free},
    )
    if not is_intact:
        return Finding(text=f"{file} came back with other bytes than were written.").failure("Use other storage.")
    if needed > free:
        return found.failure(more_room if is_local else "Set TMPDIR on the nodes to a disk with more room.")
    if seconds > LONGEST_SAVE_SECONDS:
        return found.warning("A node that is preempted will be gone before its last one is saved. Use faster storage.")
    return found
