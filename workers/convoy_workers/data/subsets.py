"""Training on a part of the train split, and holding another part out to validate on."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from convoy_workers.data.box_table import BoxTable
from convoy_workers.data.manifest import Dataset, PackedSplit
from convoy_workers.errors import ConvoyError
from convoy_workers.settings import Settings
from convoy_workers.transfer.turns import shuffled_places, turns_in_class

HOLDOUT = "holdout"


class SubsetConfig(Settings):
    fraction: float = Field(1, gt=0, le=1)
    """The share of each class's training images that is used."""
    holdout: float = Field(0, ge=0, le=0.5)
    """The share of each class that is cut from train and validated on. The run then never reads val."""
    drawn: int | None = Field(None, ge=1)
    """Train on so many images, drawn from the classes in turn, as `convoy transfer --per-class` draws them."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Of that draw."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.drawn and (self.fraction < 1 or self.holdout):
            raise ValueError("drawn goes with neither fraction nor holdout")
        return self

    @property
    def is_whole(self) -> bool:
        return self.fraction == 1 and not self.holdout and not self.drawn

    @property
    def validation_split(self) -> str:
        return HOLDOUT if self.holdout else "val"

    def held_out(self, images: int) -> int:
        return max(1, round(self.holdout * images)) if self.holdout else 0

    def trained_on(self, images: int) -> int:
        if self.drawn:
            return min(self.drawn, images)
        return max(1, round(self.fraction * (images - self.held_out(images))))

    def reaches(self, other: Self, images: int) -> bool:
        """Whether it trains on images that the other holds out."""
        return bool(self.drawn) or self.trained_on(images) + other.held_out(images) > images


def training_splits(
    dataset: Dataset, subset: SubsetConfig, task: str = "classify"
) -> tuple[PackedSplit, PackedSplit | None]:
    """What a run trains on, and what it validates on."""
    train, val = split_for(task, dataset, "train"), None
    if has_val(dataset, task) and not subset.holdout:
        val = split_for(task, dataset, "val")
    if subset.is_whole:
        return train, val
    labels = train.index["label"]
    if subset.drawn:
        line = np.argsort(turns_in_class(labels, shuffled_places(len(labels), subset.seed)), kind="stable")
    else:
        line = _evenly_by_class(train)
    trained_on = line[: subset.trained_on(len(line))]
    if subset.holdout:
        held_out = without_copies(line[-subset.held_out(len(line)) :], trained_on, train.contents)
        val = replace(train.part(held_out), name=HOLDOUT)
    return train.part(trained_on), val


def without_copies(held_out: np.ndarray, trained_on: np.ndarray, contents: np.ndarray) -> np.ndarray:
    """The held-out rows whose contents are not trained on; or all of them, if that leaves none."""
    unseen = held_out[~np.isin(contents[held_out], contents[trained_on])]
    return unseen if len(unseen) else held_out


def has_val(dataset: Dataset, task: str) -> bool:
    val = dataset.manifest.splits.get("val")
    return val is not None and (task == "classify" or val.boxes is not None)


def split_for(task: str, dataset: Dataset, name: str) -> PackedSplit:
    """Where every image has a class, one without boxes was never annotated, and is left out. Elsewhere it is empty."""
    split = dataset.open_split(name, with_boxes=task != "classify")
    if task == "classify" or split.boxes is None or dataset.manifest.labelling != "class":
        return split
    if task == "detect":
        return split.part(np.flatnonzero(split.boxes.counts))
    own = split.boxes.boxes[split.boxes.boxes["label"] == split.index["label"][split.boxes.boxes["row"]]]
    if not len(own):
        raise ConvoyError(f"No image of the {name} split of {dataset.folder} has a box of its own class.")
    return replace(split, boxes=BoxTable(own, len(split))).part(np.unique(own["row"]))


def _evenly_by_class(split: PackedSplit) -> np.ndarray:
    """The rows in an order whose every stretch has the classes in proportion, once each class has had its first.

    A class's images keep their order, so a part lies together in the shards, and holds every smaller part.
    Copies follow their original, so that few lie on both sides of a cut.
    """
    labels, (_, firsts, originals) = split.index["label"], np.unique(split.contents, True, True)
    return np.argsort(turns_in_class(labels, firsts[originals]) / np.bincount(labels)[labels], kind="stable")
