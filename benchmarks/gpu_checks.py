"""The checks that only a GPU can make, with no Ray or pytest. Each raises if it fails."""

import tempfile
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import torch

from convoy_platform.recipes.library import build_spec, is_fast
from convoy_workers.bench.local_ranks import on_local_ranks
from convoy_workers.bench.stand_in import IMAGENET
from convoy_workers.bench.subject import Subject, endless_batches
from convoy_workers.data.manifest import open_dataset
from convoy_workers.doctor.gradients import check_gradients
from convoy_workers.evaluation.posteriors import Member
from convoy_workers.evaluation.protocols import default_protocol
from convoy_workers.evaluation.scoring import score_split
from convoy_workers.models.weights import load_net
from convoy_workers.run_folder import RunFolder
from convoy_workers.storage import locate
from convoy_workers.training.checkpoints import list_checkpoints
from convoy_workers.training.loop import train
from convoy_workers.world import World, enter_world

LOADER_BOUND = ("googlenet", "zfnet", "overfeat-fast", "alexnet")


def small(recipe, data, settings):
    return build_spec(recipe, [{"data": data, "preset": "small", "optim.batch_size": 16} | settings])


@contextmanager
def waits_forbidden(world):
    set_mode = torch.cuda.set_sync_debug_mode if world.on_gpu else lambda mode: None
    set_mode("error")
    try:
        yield
    finally:
        set_mode("default")


def examine_steps(spec, world):
    with Subject(spec, IMAGENET).trainer(world) as trainer, endless_batches(trainer.loader, spec.model.crop) as batches:
        finding = check_gradients(trainer, next(batches))
        assert finding.status != "failed", finding.text
        trainer.rehearse(batch := next(batches))
        with waits_forbidden(world) if world.size == 1 else nullcontext():  # gloo passes through the host
            trainer.rehearse(batch)
        return f"{finding.text} {trainer.stepper.exchange.description}", trainer.stepper.exchange.gathers


def check_step(data, device, recipe, compiled):
    """Its gradient is the plain path's, and it never waits for the device."""
    precision = "fp32" if is_fast(recipe) else "auto"  # in bf16, rounding would hide any fault behind batch norm
    spec = small(recipe, data, {"compute.compile": compiled, "compute.precision": precision})
    return examine_steps(spec, enter_world(torch.device(device), 2))[0]


def check_exchange(data, device, compiled):
    spec = small("alexnet", data, {"compute.compile": compiled})
    text, gathers = on_local_ranks(partial(examine_steps, spec), 2, device, 1)
    assert gathers, text
    return text


def check_run(data, device, compiled):
    """A run on small crops stops, resumes and ends, and its weights score on the device as they do on a CPU."""
    world, split = enter_world(torch.device(device), 2), open_dataset(data).open_split("val")
    with tempfile.TemporaryDirectory() as folder:
        run = RunFolder(locate(folder))
        for attempt, steps in enumerate((5, 12), 1):
            spec = small(
                "vgg-a-fast",
                data,
                {"schedule.max_steps": steps, "optim.average_epochs": 1, "compute.compile": compiled},
            )
            assert train(spec, run.attempt(attempt), world).status == "finished"
        last, few = list_checkpoints(run)[-1], replace(split, index=split.index[:16])
        net, card = load_net(last.weights)
        protocol = default_protocol("dense+ten-crop", card.model.crop, card.train_scale)
        on_cpu, on_device = (
            score_split([Member(net.to(each.device), card, protocol)], few, each, "fp32") for each in (World(), world)
        )
    gap = abs(on_cpu.log_truth - on_device.log_truth).max()
    assert last.step == 12 and gap < 1e-2, gap
    return f"Log posteriors differ from a CPU's by up to {gap:.1e}."


def all_checks(data, device, compiled):
    recipes = ("vgg-d", "vgg-d-fast", *LOADER_BOUND)
    checks = {f"step of {name}": partial(check_step, data, device, name, False) for name in recipes}
    for name in ("alexnet",) if compiled else ():
        checks[f"compiled step of {name}"] = partial(check_step, data, device, name, True)
    checks["whole run"] = partial(check_run, data, device, compiled)
    backend = "NCCL" if device == "cuda" and torch.cuda.device_count() > 1 else "gloo"
    checks[f"exchange over {backend}"] = partial(check_exchange, data, device, compiled)
    return checks
