"""Where an attempt begins: at the run's last intact checkpoint, or else at its first weights."""

import hashlib
import socket
from dataclasses import dataclass
from functools import partial

import safetensors.torch
from torch import Tensor, nn

from convoy_workers.data.manifest import Dataset
from convoy_workers.errors import Outage
from convoy_workers.models.batch_norm import add_batch_norm
from convoy_workers.models.box_nets import BoxNet, Localizer, freeze
from convoy_workers.models.catalog import allocate
from convoy_workers.models.config import Lesson, ModelCard
from convoy_workers.models.initialization import initialize
from convoy_workers.models.net import weight_layers
from convoy_workers.models.warm_start import copy_layers, layers_to_copy
from convoy_workers.models.weights import load_net
from convoy_workers.run_folder import AttemptFolder
from convoy_workers.storage import Location, patiently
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
    """The checkpoint's weights file. It differs from `net` where the weights are averaged or folded."""


def model_card(config: TrainConfig, dataset: Dataset, warm_start: ModelCard | None = None) -> ModelCard:
    """Copied layers go on getting the input that they were trained on."""
    manifest, lesson = dataset.manifest, Lesson(data=dataset.fingerprint, subset=config.subset)
    return ModelCard(
        model=config.model.model_copy(update={"classes": len(manifest.classes)}),
        classes=manifest.classes,
        class_names=manifest.class_names,
        pixel_mean=config.pixels.mean or (warm_start or manifest).pixel_mean,
        pixel_std=config.pixels.std or (warm_start.pixel_std if warm_start else (1, 1, 1)),
        train_scale=config.augment.scale,
        learnt_from=[lesson, *(warm_start.learnt_from if warm_start else [])],
    )


def find_start(config: TrainConfig, card: ModelCard, attempt: AttemptFolder, world: World) -> Start:
    def say(message: str) -> None:
        if world.is_leader:
            patiently(partial(attempt.log, message))

    net = allocate(card.model, len(card.classes), config.seed)
    whole, broken = patiently(lambda: checkpoints.scan_checkpoints(attempt.run)) if world.is_leader else ([], [])
    for folder in broken:
        say(f"Passing over the checkpoint in {folder}: it is incomplete or superseded.")
    choices = [(checkpoint.attempt, checkpoint.step) for checkpoint in whole]
    while any(chosen := world.as_leader_says(*(choices.pop() if choices else (0, 0)))):
        folder = checkpoints.checkpoint_folder(attempt.run, *chosen)
        state, files = patiently(partial(_read_checked, folder))
        misreaders = [host for host in world.gather(None if files else socket.gethostname()) if host]
        if 0 < len(misreaders) < world.size:  # to pass over it would void a checkpoint that is intact
            raise Outage(
                f"{misreaders[0]} reads other bytes from {folder} than were stored. Check its memory and mounts."
            )
        if files:
            say(f"Resuming from the checkpoint at step {state.step}.")
            result = files[checkpoints.WEIGHTS_FILE]
            _prepare(net, config).load_state_dict(files.get(checkpoints.TRAINED_FILE, result))
            return Start(net, state, files[checkpoints.MOMENTUM_FILE], result)
        say(f"Passing over the checkpoint in {folder}: its checksum is wrong.")

    if whole or any((folder / checkpoints.RECORD_FILE).exists() for folder in broken):
        attempt.alert("No checkpoint is intact, so training starts again from its first step. Check the storage.")
    say(_give_first_weights(net, config, card, attempt))
    return Start(_prepare(net, config), TrainState(), {}, {})


def _prepare(net: nn.Module, config: TrainConfig) -> nn.Module:
    if config.optim.batch_norm:
        add_batch_norm(net)
    freeze(net, config.model)
    return net


def _read_checked(folder: Location) -> tuple[TrainState, dict[str, dict[str, Tensor]]]:
    """Gives no files if a checksum is wrong. Each rank checks the very bytes that it loads."""
    record = checkpoints.CheckpointRecord.model_validate_json((folder / checkpoints.RECORD_FILE).read())
    files = {}
    for file in record.files:
        if hashlib.sha256(content := (folder / file.path).read()).hexdigest() != file.sha256:
            return record.state, {}
        files[file.path] = safetensors.torch.load(content)
    return record.state, files


def _give_first_weights(net: nn.Module, config: TrainConfig, card: ModelCard, attempt: AttemptFolder) -> str:
    initialize(net, config.init, config.seed, sum(card.pixel_std) / 3)
    copied, message = [], f"Starting from random weights ({config.init.scheme})."
    if config.init.warm_start:
        source, theirs = load_net(attempt.run.input_weights())
        copied = layers_to_copy(theirs, card, config.init.keep_fresh)
        rows = {name: row for row, name in enumerate(theirs.classes)}
        copy_layers(source, net, copied, [rows[name] for name in card.classes] if isinstance(net, Localizer) else None)
        fresh = [name for name in weight_layers(net) if name not in copied]
        message = f"Warm start from {config.init.warm_start} ({theirs.model.name}). Copied: {', '.join(copied)}."
        if not isinstance(net, Localizer):
            message += f" Fresh ({config.init.scheme}): {', '.join(fresh) or 'none'}."
    if isinstance(net, BoxNet):
        net.start_head(copied)
    return message
