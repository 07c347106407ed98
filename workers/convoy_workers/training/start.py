"""Where an attempt begins: at the run's last intact checkpoint, or else at its first weights."""

from dataclasses import dataclass

import safetensors.torch
from torch import Tensor, nn

from convoy_workers.data.manifest import Manifest
from convoy_workers.models.catalog import allocate
from convoy_workers.models.config import ModelCard
from convoy_workers.models.initialization import initialize
from convoy_workers.models.net import weight_layers
from convoy_workers.models.warm_start import copy_layers, layers_to_copy
from convoy_workers.models.weights import load_net
from convoy_workers.run_folder import AttemptFolder
from convoy_workers.training import checkpoints
from convoy_workers.training.config import TrainConfig
from convoy_workers.training.state import TrainState
from convoy_workers.world import World


@dataclass(frozen=True)
class Start:
    net: nn.Module
    state: TrainState
    momentum: dict[str, Tensor]
    result: dict[str, Tensor]
    """The checkpoint's weights file. It differs from `net` where the weights are averaged."""


def model_card(config: TrainConfig, manifest: Manifest, warm_start: ModelCard | None = None) -> ModelCard:
    """Copied layers go on getting the input that they were trained on."""
    return ModelCard(
        model=config.model.model_copy(update={"classes": len(manifest.classes)}),
        classes=manifest.classes,
        class_names=manifest.class_names,
        pixel_mean=config.pixels.mean or (warm_start or manifest).pixel_mean,
        pixel_std=config.pixels.std or (warm_start.pixel_std if warm_start else (1, 1, 1)),
        train_scale=config.augment.scale,
    )


def find_start(config: TrainConfig, card: ModelCard, attempt: AttemptFolder, world: World) -> Start:
    chosen = _choose_checkpoint(attempt) if world.is_leader else (0, 0)
    number, step = world.as_leader_says(*chosen)
    net = allocate(card.model, len(card.classes), config.seed)
    if number == 0:
        note = _give_first_weights(net, config, card, attempt)
        if world.is_leader:
            attempt.log(note)
        return Start(net, TrainState(), {}, {})

    folder = checkpoints.checkpoint_folder(attempt.run, number, step)
    record = checkpoints.CheckpointRecord.model_validate_json((folder / checkpoints.RECORD_FILE).read())
    files = {file.path: safetensors.torch.load((folder / file.path).read()) for file in record.files}
    result = files[checkpoints.WEIGHTS_FILE]
    net.load_state_dict(files.get(checkpoints.UNAVERAGED_FILE, result))
    return Start(net, record.state, files[checkpoints.MOMENTUM_FILE], result)


def _choose_checkpoint(attempt: AttemptFolder) -> tuple[int, int]:
    whole, broken = checkpoints.scan_checkpoints(attempt.run)
    for folder in broken:
        attempt.log(f"Passing over the checkpoint in {folder}: it is incomplete.")
    for checkpoint in reversed(whole):
        if checkpoint.is_intact():
            attempt.log(f"Resuming from the checkpoint at step {checkpoint.step}.")
            return checkpoint.attempt, checkpoint.step
        attempt.log(f"Passing over the checkpoint in {checkpoint.folder}: its checksum is wrong.")
        (checkpoint.folder / checkpoints.RECORD_FILE).delete()  # so that it is never served as the run's best
    return 0, 0


def _give_first_weights(net: nn.Module, config: TrainConfig, card: ModelCard, attempt: AttemptFolder) -> str:
    initialize(net, config.init, config.seed, sum(card.pixel_std) / 3)
    if config.init.warm_start is None:
        return f"Starting from random weights ({config.init.scheme})."
    source, source_card = load_net(attempt.run.input_weights())
    copied = layers_to_copy(source_card, card, config.init.keep_fresh)
    copy_layers(source, net, copied)
    fresh = [name for name in weight_layers(net) if name not in copied]
    return (
        f"Warm start from {config.init.warm_start} ({source_card.model.name}). Copied: {', '.join(copied)}. "
        f"Fresh ({config.init.scheme}): {', '.join(fresh) or 'none'}."
    )
