"""Where an evaluation's errors fall."""

from collections import Counter
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import BaseModel

if TYPE_CHECKING:
    from convoy_workers.evaluation.verdicts import Verdicts
    from convoy_workers.models.config import ModelCard

CONFUSIONS_KEPT = 100
WORST_IMAGES_KEPT = 100


class ClassErrors(BaseModel):
    id: str
    name: str
    images: int
    top1_error: float
    top5_error: float


class Confusion(BaseModel):
    true_class: str
    true_name: str
    predicted_class: str
    predicted_name: str
    images: int


class WrongImage(BaseModel):
    image: str
    row: int
    """In the split's index."""
    true_class: str
    true_name: str
    true_probability: float
    true_place: int
    predicted_class: str
    predicted_name: str
    predicted_probability: float


class Report(BaseModel):
    format: Literal[1] = 1
    classes: list[ClassErrors]
    """Those that have images, worst first."""
    confusions: list[Confusion]
    worst_images: list[WrongImage]
    """The wrong ones that gave their true class the least probability."""


def make_report(verdicts: "Verdicts", card: "ModelCard", image_names: list[str]) -> Report:
    def pair(true: int, predicted: int) -> dict[str, str]:
        return {
            "true_class": card.classes[true],
            "true_name": card.class_names[true],
            "predicted_class": card.classes[predicted],
            "predicted_name": card.class_names[predicted],
        }

    labels, wrong = verdicts.labels, np.flatnonzero(verdicts.places > 1)
    images, top1, top5 = (np.bincount(labels, verdicts.places > top) for top in (0, 1, 5))
    classes = [
        ClassErrors(
            id=card.classes[label],
            name=card.class_names[label],
            images=images[label],
            top1_error=100 * top1[label] / images[label],
            top5_error=100 * top5[label] / images[label],
        )
        for label in np.flatnonzero(images)
    ]
    pairs = Counter(sorted(zip(labels[wrong].tolist(), verdicts.rivals[wrong].tolist(), strict=True)))
    worst = wrong[np.argsort(verdicts.log_truth[wrong], kind="stable")[:WORST_IMAGES_KEPT]]
    return Report(
        classes=sorted(classes, key=lambda errors: (-errors.top1_error, -errors.top5_error, -errors.images)),
        confusions=[Confusion(**pair(*mixed), images=count) for mixed, count in pairs.most_common(CONFUSIONS_KEPT)],
        worst_images=[
            WrongImage(
                image=image_names[verdicts.rows[entry]],
                row=int(verdicts.rows[entry]),
                true_probability=np.exp(verdicts.log_truth[entry]),
                true_place=int(verdicts.places[entry]),
                predicted_probability=np.exp(verdicts.log_rival[entry]),
                **pair(labels[entry], verdicts.rivals[entry]),
            )
            for entry in worst
        ],
    )
