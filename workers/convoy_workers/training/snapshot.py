"""A copy of a checkpoint's tensors, which is all that the loop has to wait for."""

from collections.abc import Mapping

import torch
from torch import Tensor


class Snapshot:
    """The buffers are reused and laid out like their sources, so taking one is a plain copy of memory."""

    def __init__(self) -> None:
        self._files: dict[str, dict[str, Tensor]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._files)

    def take(self, files: Mapping[str, Mapping[str, Tensor]]) -> None:
        for file, tensors in files.items():
            buffers = self._files.setdefault(file, {})
            for name, tensor in tensors.items():
                if name not in buffers:
                    buffers[name] = torch.empty_like(tensor, device="cpu", pin_memory=tensor.is_cuda)
                buffers[name].copy_(tensor.detach())

    def tensors(self, file: str) -> dict[str, Tensor]:
        return {name: buffer.contiguous() for name, buffer in self._files[file].items()}
