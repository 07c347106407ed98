"""What a sweep varies, and how it chooses."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from convoy_workers.settings import Settings

MOST_TRIALS = 1000


class Dimension(Settings):
    key: str
    values: tuple[Any, ...] = ()
    """To choose from. Without them, any number from `low` to `high`."""
    low: float | None = None
    high: float | None = None
    log: bool = False

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.values:
            if (self.low, self.high, self.log) != (None, None, False):
                raise ValueError(f"{self.key} has both values and a range")
        elif self.low is None or self.high is None or self.low >= self.high:
            raise ValueError(f"{self.key} needs values, or a range with its lower end first")
        elif self.log and self.low <= 0:
            raise ValueError(f"a logarithmic range of {self.key} must lie above zero")
        return self


class Search(Settings):
    dimensions: tuple[Dimension, ...] = Field(max_length=20)
    method: Literal["grid", "random", "optuna"] | None = None
    """By default the grid, or Optuna if there is a range."""
    trials: int | None = Field(None, ge=1, le=MOST_TRIALS)
    """By default the whole grid, or 20."""
    asha: bool | None = None
    """Stop the trials that fall behind. By default, in any search but a grid."""

    @property
    def is_grid(self) -> bool:
        return self.method == "grid" or (self.method is None and all(each.values for each in self.dimensions))

    @property
    def size(self) -> int:
        return math.prod(len(each.values) for each in self.dimensions) if self.is_grid else self.trials or 20

    @property
    def stops_early(self) -> bool:
        return not self.is_grid if self.asha is None else self.asha

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        keys = [each.key for each in self.dimensions]
        if not keys:
            raise ValueError("name a setting to vary, with --grid, --range or --log-range")
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise ValueError(f"{twice[0]} is varied twice")
        if self.is_grid and not all(each.values for each in self.dimensions):
            raise ValueError("a grid takes no range. List the values, or search by random or optuna")
        if self.is_grid and self.trials:
            raise ValueError("a grid tries every point. For a number of trials, search by random or optuna")
        if self.size > MOST_TRIALS:
            raise ValueError(f"the grid has {self.size:,} points, and a sweep may have {MOST_TRIALS:,}")
        return self
