import math
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, ConfigDict

Z_95 = 1.959964


class Tally(BaseModel):
    """Counts, not averages, so that adding those of ranks or batches of any size is exact."""

    model_config = ConfigDict(frozen=True)

    images: int = 0
    loss_sum: float = 0.0
    top1_wrong: int = 0
    top5_wrong: int = 0

    @classmethod
    def from_totals(cls, totals: Sequence[float]) -> Self:
        return cls.model_validate(dict(zip(cls.model_fields, totals, strict=True)))

    def __add__(self, other: Self) -> Self:
        return self.from_totals([mine + theirs for (_, mine), (_, theirs) in zip(self, other, strict=True)])

    @property
    def loss(self) -> float:
        return self.loss_sum / self.images

    @property
    def top1_error(self) -> float:
        return 100 * self.top1_wrong / self.images

    @property
    def top5_error(self) -> float:
        return 100 * self.top5_wrong / self.images

    def intervals(self) -> dict[str, tuple[float, float]]:
        """Wilson's 95% intervals, in percent. They allow for the draw of images, and not for the luck of training."""
        return {"top1_interval": self._interval(self.top1_wrong), "top5_interval": self._interval(self.top5_wrong)}

    def _interval(self, wrong: int) -> tuple[float, float]:
        middle, scale = wrong + Z_95**2 / 2, 100 / (self.images + Z_95**2)
        reach = Z_95 * math.sqrt(wrong * (1 - wrong / self.images) + Z_95**2 / 4)
        return abs(round((middle - reach) * scale, 6)), round((middle + reach) * scale, 6)

    def as_metrics(self, prefix: str) -> dict[str, float]:
        figures = {"loss": self.loss, "top1_error": self.top1_error, "top5_error": self.top5_error}
        return {prefix + name: value for name, value in figures.items()}
