"""An evaluation as a job: score the run's own copies of the weights, and say what was scored."""

import math
from contextlib import nullcontext

import torch

from convoy_workers.data.manifest import open_dataset
from convoy_workers.errors import ConvoyError
from convoy_workers.evaluation.config import EvalConfig
from convoy_workers.evaluation.protocols import Protocol
from convoy_workers.evaluation.scoring import score_split
from convoy_workers.journal import JournalWriter
from convoy_workers.models.weights import load_net
from convoy_workers.progress import Monitor
from convoy_workers.run_folder import AttemptFolder, Outcome
from convoy_workers.world import World


def evaluate(config: EvalConfig, attempt: AttemptFolder, world: World) -> Outcome:
    assert config.scales is not None, "submit fills in the scales"
    protocol = Protocol(method=config.protocol, scales=config.scales)
    dataset = open_dataset(config.data)
    split = dataset.open_split(config.split)
    members = [load_net(attempt.run.input_weights(position)) for position in range(len(config.models))]
    for net, _ in members:
        net.to(world.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    torch.backends.cudnn.benchmark = False  # dense inputs come in too many shapes to tune for each

    monitor = Monitor(attempt)
    with monitor if world.is_leader else nullcontext():

        def on_progress(images_on_this_rank: int) -> None:
            monitor.report_or_interrupt("scoring", min(images_on_this_rank * world.size, len(split)), len(split))

        tally = score_split(members, split, protocol, world, config.precision, on_progress)
    if not math.isfinite(tally.loss):
        raise ConvoyError("The scores are not finite: these weights have diverged.")

    if world.is_leader:
        journal = JournalWriter(attempt, 0)
        journal.add(0, tally.as_metrics(""))
        write_segment = journal.cut()
        write_segment()
    result = {
        **tally.as_metrics(""),
        **tally.model_dump(exclude={"loss_sum"}),
        "skipped_at_packing": sum(image.split == config.split for image in dataset.manifest.skipped),
        "protocol": protocol.model_dump(mode="json")
        | {
            "data": config.data,
            "split": config.split,
            "models": list(config.models),
            "crop": members[0][1].model.crop,
            "precision": "bf16" if world.uses_bf16(config.precision) else "fp32",
        },
    }
    return Outcome(status="finished", result=result)
