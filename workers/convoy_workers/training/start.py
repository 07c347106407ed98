"""Where an attempt begins: at the run's last intact checkpoint, or else at its first weights."""

from dataclasses import dataclass

import safetensors.torch
from torch import Tensor

from convoy_workers.data.manifest import Manifest
from convoy_workers.models.catalog import outline
from convoy_workers.models.config import ModelCard
from convoy_workers.models.initialization import copy_layers, initialize, layers_to_copy
from convoy_workers.models.net import Net
from convoy_workers.models.weights import load_net
from convoy_workers.run_folder import AttemptFolder
from convoy_workers.training import checkpoints
from convoy_workers.training.config import TrainConfig
from convoy_workers.training.state import TrainState
from convoy_workers.world import World


@dataclass(frozen=True)
class Start:
    net: Net
    state: TrainState
    momentum: dict[str, Tensor]


def model_card(config: TrainConfig, manifest: Manifest) -> ModelCard:
    return ModelCard(
        model=config.model.model_copy(update={"classes": len(manifest.classes)}),
        classes=manifest.classes,
        class_names=manifest.class_names,
        pixel_mean=manifest.pixel_mean,
        train_scale=config.augment.scale,
    )


def find_start(config: TrainConfig, card: ModelCard, attempt: AttemptFolder, world: World) -> Start:
    chosen = _choose_checkpoint(attempt) if world.is_leader else (0, 0)
    number, step = world.as_leader_says(*chosen)
    net = outline(card.model, len(card.classes)).to_empty(device="cpu")
    if number == 0:
        note = _give_first_weights(net, config, card, attempt)
        if world.is_leader:
            attempt.log(note)
        return Start(net, TrainState(), {})

    folder = checkpoints.checkpoint_folder(attempt.run, number, step)
    net.load_state_dict(safetensors.torch.load((folder / checkpoints.WEIGHTS_FILE).read()))
    record = checkpoints.CheckpointRecord.model_validate_json((folder / checkpoints.RECORD_FILE).read())
    return Start(net, record.state, safetensors.torch.load((folder / checkpoints.MOMENTUM_FILE).read()))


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


def _give_first_weights(net: Net, config: TrainConfig, card: ModelCard, attempt: AttemptFolder) -> str:
    initialize(net, config.init.scheme, config.seed)
    if config.init.warm_start is None:
        return f"Starting from random weights ({config.init.scheme})."
    source, source_card = load_net(attempt.run.input_weights())
    copied = layers_to_copy(source_card, card, config.init.keep_fresh)
    copy_layers(source, net, copied)
    fresh = [name for name, _ in net.weight_layers() if name not in copied]
    return (
        f"Warm start from {config.init.warm_start} ({source_card.model.name}). Copied: {', '.join(copied)}. "
        f"Fresh ({config.init.scheme}): {', '.join(fresh) or 'none'}."
    )
