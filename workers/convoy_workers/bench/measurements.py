"""Each gives a rate, what limits it, and what it means for the whole recipe."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from PIL import Image

from convoy_workers.bench.local_ranks import on_local_ranks
from convoy_workers.bench.subject import Subject, endless_batches, warm_up
from convoy_workers.data.augmentation import Augmentation
from convoy_workers.data.decoding import decode
from convoy_workers.data.loader import TrainLoader
from convoy_workers.data.manifest import PackedSplit, open_dataset
from convoy_workers.data.reading import read_image
from convoy_workers.data.repetition import repeated
from convoy_workers.doctor import timing
from convoy_workers.doctor.findings import in_bytes
from convoy_workers.doctor.speed import NOTABLE_SHARE, span, time_loader, time_validation
from convoy_workers.evaluation.posteriors import Member, prepare_for_scoring
from convoy_workers.evaluation.protocols import Protocol
from convoy_workers.evaluation.scoring import score_split
from convoy_workers.evaluation.views import Cutter
from convoy_workers.models.catalog import allocate
from convoy_workers.models.initialization import initialize
from convoy_workers.training.health import cause_of_hunger
from convoy_workers.training.loop import Trainer
from convoy_workers.training.pace import Waits
from convoy_workers.training.start import model_card
from convoy_workers.world import World

MOST_STEPS = 300
MOST_IMAGES_SCORED = 4096


@dataclass(frozen=True)
class Measurement:
    images_per_second: float
    limited_by: str
    projected_seconds: float
    text: str
    details: dict[str, Any] = field(default_factory=dict)


def time_loading(subject: Subject, world: World) -> Measurement:
    config, dataset = subject.config, open_dataset(subject.config.data)
    threads, batch_size = config.compute.decode_threads or world.decode_threads, config.optim.batch_size
    augmentation = Augmentation(config.augment, config.model.crop, dataset.manifest)
    split = dataset.open_split("train" if "train" in dataset.manifest.splits else next(iter(dataset.manifest.splits)))
    loader = TrainLoader(split, augmentation, batch_size, config.seed, slice(None), threads, world.on_gpu)
    with endless_batches(loader, config.model.crop) as batches:
        next(batches)  # Numba compiles
        began, cpu_began = time.perf_counter(), time.process_time()
        waits = time_loader(loader, batches, MOST_STEPS)
        busy_cores = (time.process_time() - cpu_began) / (time.perf_counter() - began)
    rate, seconds = batch_size / waits.elapsed, subject.steps * waits.elapsed
    text = (
        f"{rate:,.0f} images/s with {threads} thread(s), or {rate / busy_cores:,.0f} per CPU-second. "
        f"It is limited by {_bottleneck(waits)}.\n"
        f"Projected: loading alone takes {span(seconds)} for {_extent(subject)}."
    )
    return Measurement(rate, _bottleneck(waits), seconds, text, {"images_per_cpu_second": rate / busy_cores})


def time_steps(subject: Subject, world: World) -> Measurement:
    """On one batch that is loaded beforehand."""
    timed = subject if world.on_gpu else subject.cut_for_cpus(1)
    with timed.trainer(world) as trainer:
        rate = timed.config.optim.batch_size / _mean_over_sides(trainer, partial(_time_arithmetic, trainer))
    seconds = subject.steps * subject.config.optim.batch_size / rate
    text = (
        f"{rate:,.1f} images/s, {_manner(trainer)}.\n"
        f"Projected: the arithmetic alone takes {span(seconds)} for {_extent(subject)}."
    )
    return Measurement(rate, "arithmetic", seconds, text, {"batch_size": timed.config.optim.batch_size})


def time_training(subject: Subject, world: World) -> Measurement:
    timed = subject if world.on_gpu else subject.cut_for_cpus(1)
    with timed.trainer(world) as trainer:
        parts = {side: _time_from_shards(trainer, side) for side in set(trainer.crop_sides)}
        if trainer.val_split and world.on_gpu:  # or starting up would be most of what is timed
            trainer.val_split = repeated(trainer.val_split, MOST_IMAGES_SCORED)
        time_validation(trainer)  # chooses its kernels
        val_images = len(trainer.val_split or ())
        validation = time_validation(trainer) * subject.splits["val"] / val_images if val_images else 0
    loadings, *times = zip(*(parts[side] for side in trainer.crop_sides), strict=True)
    loading, batch_size = Waits(*map(statistics.mean, zip(*loadings, strict=True))), timed.config.optim.batch_size
    step_rate, rate = (batch_size / statistics.mean(seconds) for seconds in times)
    loader_rate = batch_size / loading.elapsed
    if loader_rate < step_rate:
        limit, mend = _bottleneck(loading), cause_of_hunger(loading)
    else:
        limit, mend = "arithmetic", "More or faster devices would help, as would the net's -fast recipe."
    seconds = subject.steps * subject.config.optim.batch_size / rate + subject.epochs * validation
    text = (
        f"{rate:,.1f} images/s, {_manner(trainer)}.\n"
        f"Alone, the loader gives {loader_rate:,.0f} and the steps take {step_rate:,.1f}. "
        f"It is limited by {limit}. {mend}\nProjected: {span(seconds)} for {_extent(subject)}, with validation."
    )
    details = {"batch_size": batch_size, "loader_images_per_second": loader_rate, "step_images_per_second": step_rate}
    return Measurement(rate, limit, seconds, text, details)


def time_scoring(subject: Subject, world: World, protocol: Protocol) -> Measurement:
    config, dataset = subject.config, open_dataset(subject.config.data)
    card = model_card(config, dataset)
    net = allocate(card.model, len(card.classes))
    initialize(net, config.init, config.seed)
    member = Member(prepare_for_scoring(net, world), card, protocol)
    name = "val" if "val" in dataset.manifest.splits else next(iter(dataset.manifest.splits))
    split = repeated(dataset.open_split(name), MOST_IMAGES_SCORED)

    def seconds_each(images: int) -> float:
        part = replace(split, index=split.index[:images])
        return (
            timing.mean_seconds(lambda: score_split([member], part, world, config.compute.precision), world, 1) / images
        )

    images, each = 1, seconds_each(1)
    # The first passes are mostly start-up, and so no guide to how many images will fit.
    while images < MOST_IMAGES_SCORED and images * each < timing.SECONDS / 2:
        each = seconds_each(images := timing.times_that_fit(each, MOST_IMAGES_SCORED))
    cutting = _seconds_to_cut(member, split, min(images, 16)) / world.decode_threads
    limit, seconds = "decoding" if cutting > each / 2 else "arithmetic", each * subject.splits[name]
    text = (
        f"{1 / each:,.2f} images/s by {protocol}. It is limited by {limit}.\n"
        f"Projected: {span(seconds)} for {subject.splits[name]:,} images."
    )
    return Measurement(1 / each, limit, seconds, text, {"protocol": str(protocol)})


def time_scaling(subject: Subject, device_type: str, workers: int, cores: int) -> Measurement:
    """One batch, shared by 1, 2, 4 and so on workers. Each has these cores, however many there are."""
    timed = subject if device_type == "cuda" else subject.cut_for_cpus(workers)
    counts = sorted({*(2**power for power in range(workers.bit_length())), workers})
    rows = [on_local_ranks(partial(_time_rank, timed), n, device_type, cores) for n in counts]
    lines = []
    for row in rows:
        row["efficiency"] = row["images_per_second"] / rows[0]["images_per_second"] / row["workers"]
        lines += [
            f"{row['workers']} worker(s): {row['images_per_second']:,.1f} images/s, {row['efficiency']:.0%} efficient. "
            f"Each sends {in_bytes(row['bytes_sent'])} a step, and waits {row['exchange_share']:.0%} of it for that."
        ]
    rate = rows[-1]["images_per_second"]
    limit = "exchange" if rows[-1]["exchange_share"] > NOTABLE_SHARE else "arithmetic"
    seconds = subject.steps * subject.config.optim.batch_size / rate
    lines += [
        f"At batch {timed.config.optim.batch_size} on this machine, it is limited by {limit}.",
        "`convoy doctor` times a cluster.",
        f"Projected: the steps of {workers} worker(s) take {span(seconds)} for {_extent(subject)}.",
    ]
    details = {"batch_size": timed.config.optim.batch_size, "rows": rows}
    return Measurement(rate, limit, seconds, "\n".join(lines), details)


def _time_rank(subject: Subject, world: World) -> dict[str, Any]:
    with subject.trainer(world) as trainer:
        exchange, measure = trainer.stepper.exchange, partial(_time_arithmetic, trainer)
        alone = step = max(world.gather(_mean_over_sides(trainer, measure)))
        if world.size > 1:
            with exchange.holding_back():
                alone = max(world.gather(_mean_over_sides(trainer, measure)))
    return {
        "workers": world.size,
        "images_per_second": subject.config.optim.batch_size / step,
        "bytes_sent": 2 * exchange.summed_bytes * (world.size - 1) // world.size,
        "exchange_share": max(0, 1 - alone / step),
    }


def _mean_over_sides(trainer: Trainer, seconds_at: Callable[[int], float]) -> float:
    seconds = {side: seconds_at(side) for side in sorted(set(trainer.crop_sides))}
    return statistics.mean(seconds[side] for side in trainer.crop_sides)


def _time_arithmetic(trainer: Trainer, side: int) -> float:
    with endless_batches(trainer.loader, side) as batches:
        batch = next(batches)
    warm_up(trainer, batch)
    return timing.seconds_each(partial(trainer.rehearse, batch), trainer.world, MOST_STEPS)


def _time_from_shards(trainer: Trainer, side: int) -> tuple[Waits, float, float]:
    """A step's loading alone, its arithmetic alone, and both."""
    arithmetic = _time_arithmetic(trainer, side)
    with endless_batches(trainer.loader, side) as batches:
        loading = time_loader(trainer.loader, batches, MOST_STEPS)
        times = timing.times_that_fit(slower := max(arithmetic, loading.elapsed), MOST_STEPS)
        both = timing.mean_seconds(lambda: trainer.rehearse(next(batches)), trainer.world, times)
    return loading, arithmetic, max(both, slower)


def _seconds_to_cut(member: Member, split: PackedSplit, images: int) -> float:
    cutters = [Cutter.of(view, member.net, member.card) for view in member.protocol.views]
    files, began = [read_image(split, row) for row in range(images)], time.perf_counter()
    for image in map(Image.fromarray, map(decode, files)):
        for cutter in cutters:
            cutter.cut(image)
    return (time.perf_counter() - began) / images


def _bottleneck(loading: Waits) -> str:
    return "storage" if loading.is_for_storage else "decoding"


def _manner(trainer: Trainer) -> str:
    config = trainer.config
    precision = "bf16" if trainer.world.uses_bf16(config.compute.precision) else "fp32"
    return f"in {precision} at batch {config.optim.batch_size}{', compiled' if trainer.stepper.compiled else ''}"


def _extent(subject: Subject) -> str:
    return f"{subject.epochs:,} epoch(s) of {subject.config.subset.trained_on(subject.splits['train']):,} images"
