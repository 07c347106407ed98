from pydantic import BaseModel, Field

from convoy_workers.settings import Settings


class ModelConfig(Settings):
    name: str
    """One of `convoy models`."""
    width: float = Field(1.0, gt=0, le=8)
    """Multiplies the size of every hidden layer."""
    crop: int = Field(224, ge=1, le=1024)
    """Side of the square input, in pixels."""
    classes: int | None = Field(None, ge=2)
    """Taken from the data set. If given, a data set with another count is refused."""
    dropout: float = Field(0.5, ge=0, lt=1)


class ModelCard(BaseModel):
    """All that is needed to rebuild a net from its weights and to feed it as it was fed in training."""

    model: ModelConfig
    classes: list[str]
    class_names: list[str]
    pixel_mean: tuple[float, float, float]
    """Subtracted from 0-255 RGB pixels. Nothing is divided."""
    train_scale: tuple[int, int]
