"""What the leading rank writes down: messages, metrics and checkpoints, in order and in the background."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from convoy_workers.data.manifest import StoredFile
from convoy_workers.errors import ConvoyError
from convoy_workers.journal import JournalWriter
from convoy_workers.models.config import ModelCard
from convoy_workers.models.weights import save_weights
from convoy_workers.run_folder import AttemptFolder
from convoy_workers.storage import Location, locate, patiently
from convoy_workers.training import checkpoints
from convoy_workers.training.checkpoints import CheckpointRecord

PAUSE_WORTH_REPORTING_SECONDS = 2

Tensors = Mapping[str, Tensor]


class Recorder:
    """Every rank makes the same calls. Those of other ranks than the leader do nothing."""

    def __init__(self, attempt: AttemptFolder, card: ModelCard, keep: int, first_step: int, active: bool) -> None:
        self._attempt = attempt
        self._card = card
        self._keep = keep
        self._active = active
        self._journal = JournalWriter(attempt, first_step)
        self._writer = ThreadPoolExecutor(1, "convoy-write")
        self._writes: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._writer:
            self._flush_journal()
            self._collect(wait=True)

    def log(self, message: str) -> None:
        self._in_background(self._attempt.log, message)

    def add_metrics(self, step: int, metrics: dict[str, float]) -> None:
        self._journal.add(step, metrics)
        if self._journal.is_due:
            self._flush_journal()

    def save(self, record: CheckpointRecord, weights: Tensors, to_resume: Mapping[str, Tensors]) -> None:
        """`to_resume` holds the checkpoint's other files, by name."""
        if not self._active:
            return
        # One checkpoint at a time, so that slow storage cannot pile copies up in memory.
        began = time.monotonic()
        self._collect(wait=True)
        if (pause := time.monotonic() - began) > PAUSE_WORTH_REPORTING_SECONDS:
            self.log(f"Training paused for {pause:.0f} s while storage took the previous checkpoint.")
        self._flush_journal()
        others = {name: _snapshot(tensors) for name, tensors in to_resume.items()}
        self._in_background(self._write_checkpoint, record, _snapshot(weights), others)

    def _write_checkpoint(
        self, record: CheckpointRecord, weights: Tensors, others: dict[str, dict[str, Tensor]]
    ) -> None:
        run, number = self._attempt.run, self._attempt.number
        folder = checkpoints.checkpoint_folder(run, number, record.state.step)
        record.files = [
            _store(folder, checkpoints.WEIGHTS_FILE, partial(save_weights, weights, self._card)),
            *(_store(folder, name, partial(safetensors.torch.save_file, tensors)) for name, tensors in others.items()),
        ]
        (folder / checkpoints.RECORD_FILE).write(record.model_dump_json(indent=1))
        with suppress(OSError):  # the next checkpoint tries again
            checkpoints.prune_checkpoints(run, number, self._keep)

    def _flush_journal(self) -> None:
        self._in_background(self._journal.cut())

    def _in_background(self, write: Callable[..., None], *arguments: Any) -> None:
        if self._active:
            self._collect(wait=False)
            self._writes.append(self._writer.submit(patiently, partial(write, *arguments)))

    def _collect(self, wait: bool) -> None:
        while self._writes and (wait or self._writes[0].done()):
            try:
                self._writes.popleft().result()
            except OSError as error:
                raise ConvoyError(f"Cannot write to {self._attempt.location}: {error}") from error


def _snapshot(tensors: Tensors) -> dict[str, Tensor]:
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def _store(folder: Location, name: str, save: Callable[[Path], None]) -> StoredFile:
    with (folder / name).staged() as path:
        save(path)
        return StoredFile(path=name, size=path.stat().st_size, sha256=locate(path).sha256())
