from collections.abc import Iterator

import torch
from torch import Tensor, nn

WeightLayer = nn.Conv2d | nn.Linear


class Net(nn.Module):
    """Convolutions, then fully connected layers that read a `window` x `window` patch of their last map."""

    def __init__(self, features: nn.Sequential, hidden: nn.Sequential, fc8: nn.Linear, window: int) -> None:
        super().__init__()
        self.features = features
        self.hidden = hidden
        self.fc8 = fc8
        self.window = window

    def forward(self, images: Tensor) -> Tensor:
        return self._scores(self.hidden(self.features(images).flatten(1)))

    def score_map(self, images: Tensor) -> Tensor:
        """Class scores at every position of images of any size, as [images, rows, columns, classes]."""
        patches = self.features(images).unfold(2, self.window, 1).unfold(3, self.window, 1)
        return self._scores(self.hidden(patches.permute(0, 2, 3, 1, 4, 5).flatten(3)))

    def _scores(self, hidden: Tensor) -> Tensor:
        # With bf16's 8 bits, the top classes would often tie.
        with torch.autocast(hidden.device.type, enabled=False):
            return self.fc8(hidden.float())

    def weight_layers(self) -> Iterator[tuple[str, WeightLayer]]:
        """The layers that have weights, input first, under the paper's names such as conv3_2 and fc6."""
        for path, module in self.named_modules():
            if isinstance(module, WeightLayer):
                yield path.rpartition(".")[2], module
