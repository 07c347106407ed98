"""Training on a part of the train split, and holding another part out to validate on."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from convoy_workers.data.manifest import Dataset, PackedSplit
from convoy_workers.settings import Settings

HOLDOUT = "holdout"


class SubsetConfig(Settings):
    fraction: float = Field(1, gt=0, le=1)
    """The share of each class's training images that is used."""
    holdout: float = Field(0, ge=0, le=0.5)
    """The share of each class that is cut from train and validated on. The run then never reads val."""

    @property
    def is_whole(self) -> bool:
        return self.fraction == 1 and not self.holdout

    @property
    def validation_split(self) -> str:
        return HOLDOUT if self.holdout else "val"

    def held_out(self, images: int) -> int:
        return max(1, round(self.holdout * images)) if self.holdout else 0

    def trained_on(self, images: int) -> int:
        return max(1, round(self.fraction * (images - self.held_out(images))))


def training_splits(dataset: Dataset, subset: SubsetConfig) -> tuple[PackedSplit, PackedSplit | None]:
    """What a run trains on, and what it validates on."""
    train = dataset.open_split("train")
    val = dataset.open_split("val") if "val" in dataset.manifest.splits and not subset.holdout else None
    if subset.is_whole:
        return train, val
    line = _evenly_by_class(train.index["label"])
    if subset.holdout:
        val = replace(train, name=HOLDOUT, index=train.index[np.sort(line[-subset.held_out(len(line)) :])])
    return replace(train, index=train.index[np.sort(line[: subset.trained_on(len(line))])]), val


def _evenly_by_class(labels: np.ndarray) -> np.ndarray:
    """The rows in an order whose every stretch has the classes in proportion, once each class has had its first.

    A class's images keep their order, so a part lies together in the shards, and holds every smaller part.
    """
    by_class, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    place = np.empty(len(labels))
    place[by_class] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.argsort(place / counts[labels], kind="stable")
