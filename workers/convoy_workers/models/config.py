from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from convoy_workers.data.subsets import SubsetConfig
from convoy_workers.settings import CommaSeparated, Settings, as_list


def _for_each_channel(value: Any) -> Any:
    values = as_list(value)
    return values * 3 if len(values) == 1 else values


Level = Annotated[float, Field(ge=0, le=255)]
Deviation = Annotated[float, Field(gt=0, le=255)]
PixelMean = Annotated[tuple[Level, Level, Level], BeforeValidator(_for_each_channel)]
PixelStd = Annotated[tuple[Deviation, Deviation, Deviation], BeforeValidator(_for_each_channel)]
Head = Literal["classes", "vgg-boxes", "overfeat-boxes", "windows", "regions"]
LayerNames = Annotated[tuple[str, ...], CommaSeparated]


class ModelConfig(Settings):
    name: str
    """One of `convoy models`."""
    width: float = Field(1.0, gt=0, le=8)
    """Multiplies the size of every hidden layer."""
    crop: int = Field(224, ge=1, le=1024)
    """Side of the square input, in pixels."""
    classes: int | None = Field(None, ge=1)
    """Taken from the data set. If given, a data set with another count is refused."""
    dropout: float = Field(0.5, ge=0, lt=1)
    head: Head = "classes"
    """What the net answers. Any but `classes` is set by a method of `convoy localize` or `convoy detect`."""
    per_class: bool = False
    """A localiser gives a box for each class (PCR), and not one for all (SCR)."""
    tuned: Literal["all", "fc"] = "all"
    """The layers that training changes. With `fc`, the convolutions stay as the warm start has them."""

    @property
    def task(self) -> Literal["classify", "localize", "detect"]:
        return "classify" if self.head == "classes" else "localize" if self.head.endswith("-boxes") else "detect"


class InitConfig(Settings):
    scheme: Literal["xavier", "he", "normal", "own"] = "xavier"
    """How layers that are not copied start. `normal` is N(0, 0.01); `own` leaves your own net as it was built."""
    bias: float = 0
    """The first value of the hidden layers' biases."""
    bias_layers: LayerNames = ()
    """If given, only these layers get `bias`, and the rest zero."""
    warm_start: str | None = None
    """A MODEL to copy layers from."""
    keep_fresh: LayerNames = ()
    """Layers that the warm start leaves random, such as fc8 for other classes."""


class PixelConfig(Settings):
    mean: PixelMean | None = None
    """Subtracted from 0-255 RGB pixels. By default the warm start's, or else the data set's."""
    std: PixelStd | None = None
    """Divides what remains. By default the warm start's, or else 1."""


class Lesson(BaseModel):
    data: str
    """The data set's fingerprint."""
    subset: SubsetConfig


class ModelCard(BaseModel):
    """All that is needed to rebuild a net from its weights and to feed it as it was fed in training."""

    format: Literal[1] = 1
    model: ModelConfig
    classes: list[str]
    class_names: list[str]
    pixel_mean: PixelMean
    pixel_std: PixelStd = (1, 1, 1)
    """The net takes (0-255 RGB pixels - pixel_mean) / pixel_std."""
    train_scale: tuple[int, int]
    learnt_from: list[Lesson] = []
    """Its own training and that of its warm starts, latest first. Empty for an imported net."""

    def subsets_of(self, fingerprint: str) -> list[SubsetConfig]:
        return [lesson.subset for lesson in self.learnt_from if lesson.data == fingerprint]

    @property
    def outputs(self) -> list[str]:
        """The names of all that fc8 scores."""
        return self.class_names + ["background"] * (self.model.task == "detect")
