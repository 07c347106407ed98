"""The papers' nets with a head that answers boxes. Outside training, calling one still classifies a crop."""

import copy
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Collection

import torch
from torch import Tensor, nn

from convoy_workers.models.config import ModelConfig
from convoy_workers.models.net import Net, in_fp32, weight_layers

OVERFEAT_REGRESSOR_UNITS = (4096, 1024)
REGRESSOR_INPUT_LENGTH, VGG_INPUT_LENGTH = 4, 1.4
"""VGG's hidden layers were trained for another task. A shorter input lets the rate be high enough to move them."""
CONVOLUTIONS_SHARE = 0.1
"""Of their gradient, in VGG's localiser. At the hidden layers' rate, their units die."""


class BoxNet(Net, ABC):
    def __init__(self, base: Net, config: ModelConfig) -> None:
        super().__init__(base.features, base.hidden, base.fc8, base.window)
        self._depth = base.depth
        self.is_fine = config.head != "vgg-boxes"
        """Whether it is trained on every shift of the last pool."""
        self.by_centre = config.head == "vgg-boxes"

    @property
    def depth(self) -> int:
        return self._depth

    @abstractmethod
    def maps(self, images: Tensor, fine: bool) -> tuple[Tensor, Tensor]:
        """At each position, the class scores, and four offsets for all classes or for each."""

    @abstractmethod
    def start_head(self, copied: Collection[str]) -> None:
        """Once the warm start's layers are in. At first, every window answers with itself."""


class Localizer(BoxNet):
    """The classifier stays as it was, and gives each window's box its confidence."""

    def __init__(self, base: Net, config: ModelConfig) -> None:
        super().__init__(base, config)
        hidden, units = copy.deepcopy(base.hidden), base.fc8.in_features
        if config.head == "overfeat-boxes":
            hidden, units = _overfeat_regressor(base, config.width)
        self.regressor = nn.Module()
        self.regressor.features = copy.deepcopy(base.features) if config.tuned == "all" else None  # type: ignore[assignment]
        self.regressor.hidden = hidden
        self.regressor.box = nn.Linear(units, 4)
        # Each class corrects a box that all of them teach, so one with few examples is no worse off than under SCR.
        corrections = nn.Linear(units, 4 * base.fc8.out_features, bias=False) if config.per_class else None
        self.regressor.register_module("corrections", corrections)

    def forward(self, images: Tensor) -> Tensor:
        if not self.training:
            return super().forward(images)
        patches = self.patches(images, self.is_fine, self._own_features)
        return self._offsets(patches.detach().lerp(patches, CONVOLUTIONS_SHARE) if self.by_centre else patches)

    def maps(self, images: Tensor, fine: bool) -> tuple[Tensor, Tensor]:
        patches = self.patches(images, fine)
        scores = in_fp32(self.fc8, self.hidden(patches))
        return scores, self._offsets(self.patches(images, fine, self._own_features) if self._own_features else patches)

    @torch.no_grad()
    def start_head(self, copied: Collection[str]) -> None:
        layers = weight_layers(self)
        for name, layer in layers.items():
            if name.startswith("regressor.") and name not in copied:
                if twin := layers.get(name.removeprefix("regressor.").partition(".")[2]):
                    layer.load_state_dict(twin.state_dict())
                elif name in ("regressor.box", "regressor.corrections"):
                    for weight in layer.parameters():
                        weight.zero_()

    @property
    def _own_features(self) -> nn.Sequential | None:
        return self.regressor.features  # type: ignore[return-value]

    def _offsets(self, patches: Tensor) -> Tensor:
        part = self.regressor.get_submodule
        hidden = _at_length(part("hidden")(patches), VGG_INPUT_LENGTH if self.by_centre else REGRESSOR_INPUT_LENGTH)
        box = in_fp32(part("box"), hidden)
        if self.regressor.corrections is None:
            return box
        return box.tile(self.fc8.out_features) + in_fp32(part("corrections"), hidden)


class WindowDetector(BoxNet):
    """OverFeat's detector. The last class is the background."""

    def __init__(self, base: Net, config: ModelConfig) -> None:
        super().__init__(base, config)
        self.box = nn.Linear(base.fc8.in_features, 4)

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:  # type: ignore[override]
        return self.maps(images, self.is_fine) if self.training else super().forward(images)

    def maps(self, images: Tensor, fine: bool) -> tuple[Tensor, Tensor]:
        hidden = self.hidden(self.patches(images, fine))
        return in_fp32(self.fc8, hidden), in_fp32(self.box, _at_length(hidden, REGRESSOR_INPUT_LENGTH))

    def start_head(self, copied: Collection[str]) -> None:
        if "box" not in copied:
            nn.init.zeros_(self.box.weight)
            nn.init.zeros_(self.box.bias)


def with_head(base: Net, config: ModelConfig) -> Net:
    if config.task == "localize":
        return Localizer(base, config)
    return WindowDetector(base, config) if config.head == "windows" else base


def freeze(net: nn.Module, config: ModelConfig) -> None:
    """For training only, since autocast keeps no bf16 copy of a frozen weight."""
    if isinstance(net, Localizer):
        net.requires_grad_(False)
        net.regressor.requires_grad_(True)
    elif config.tuned == "fc":
        net.get_submodule("features").requires_grad_(False)


def _at_length(hidden: Tensor, length: float) -> Tensor:
    """Under a squared loss, the rate that a layer bears depends on its input's length, which differs by net."""
    return nn.functional.normalize(hidden.float(), dim=-1) * length


def _overfeat_regressor(base: Net, width: float) -> tuple[nn.Sequential, int]:
    inputs = next(layer for layer in (*base.hidden, base.fc8) if isinstance(layer, nn.Linear)).in_features
    layers: OrderedDict[str, nn.Module] = OrderedDict(scale=nn.RMSNorm(inputs, 1e-6, elementwise_affine=False))
    for number, units in enumerate(OVERFEAT_REGRESSOR_UNITS, 1):
        layers[f"regress{number}"] = nn.Linear(inputs, inputs := max(1, round(units * width)))
        layers[f"relu{number}"] = nn.ReLU(inplace=True)
    return nn.Sequential(layers), inputs
