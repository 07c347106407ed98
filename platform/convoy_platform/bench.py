"""Timing a recipe on this machine."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from convoy_platform.cluster.capacity import local_capacity, place
from convoy_platform.recipes.layers import Layer
from convoy_platform.recipes.library import build_spec
from convoy_platform.runs.preflight.training import check_methods
from convoy_platform.specs import TrainSpec
from convoy_workers.bench import measurements
from convoy_workers.bench.stand_in import IMAGENET, pack_stand_in
from convoy_workers.bench.subject import Subject
from convoy_workers.data.manifest import open_dataset
from convoy_workers.errors import ConvoyError
from convoy_workers.evaluation.protocols import default_protocol
from convoy_workers.world import enter_world

STAND_IN = "made-up images of ImageNet's size"
MOST_CPU_WORKERS = 4


def bench(part: str, recipe: str | None, settings: Layer, protocol: str = "center") -> dict[str, Any]:
    """`part` is loader, step, train, eval or scaling."""
    recipe = recipe or ("vgg-d-multiscale" if part == "loader" else "vgg-d")
    spec, machine = build_spec(recipe, [settings], default_data=STAND_IN), local_capacity()
    (node,) = machine.groups
    on_gpu = place(spec, machine, 1).use_gpu
    if part != "scaling" and "workers" in settings:
        raise ConvoyError(f"`convoy bench {part}` times one worker. `convoy bench scaling` times several.")
    if "workers" not in settings:
        available = min(node.gpus if on_gpu else min(node.cpus, MOST_CPU_WORKERS), spec.optim.batch_size)
        spec = spec.model_copy(update={"workers": available if part == "scaling" else 1})
    check_methods(spec)
    placement = place(spec, machine)
    try:
        methods = default_protocol(protocol, spec.model.crop, spec.augment.scale)
    except ValueError as error:
        raise ConvoyError(f"--protocol: {str(error).replace('paper, or ', '')}.") from error

    world = enter_world(torch.device("cuda", 0) if on_gpu else torch.device("cpu"), placement.cores)
    with tempfile.TemporaryDirectory() as scratch, _memory_explained():
        subject = _subject(spec, Path(scratch))
        match part:
            case "loader":
                measured = measurements.time_loading(subject, world)
            case "step":
                measured = measurements.time_steps(subject, world)
            case "train":
                measured = measurements.time_training(subject, world)
            case "eval":
                measured = measurements.time_scoring(subject, world, methods)
            case _:
                measured = measurements.time_scaling(subject, world.device.type, spec.workers, placement.cores)
    figures = vars(measured).copy()
    about = {"part": part, "recipe": recipe, "data": spec.data, "device": world.device_name}
    return about | figures.pop("details") | figures


@contextmanager
def _memory_explained() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise ConvoyError("The GPU ran out of memory. Lower optim.micro_batch, or end its other processes.") from error


def _subject(spec: TrainSpec, scratch: Path) -> Subject:
    if spec.data == STAND_IN:
        return Subject(spec.model_copy(update={"data": pack_stand_in(scratch)}), IMAGENET)
    counts = {name: split.samples for name, split in open_dataset(spec.data).manifest.splits.items()}
    return Subject(spec, {"train": max(counts.values())} | counts)
