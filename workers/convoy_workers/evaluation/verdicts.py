"""What counts as wrong. A class that ties with the true one, or a NaN, counts against it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from convoy_workers.data.loader import NO_LABEL
from convoy_workers.evaluation.results import Tally


def count_errors(log_posteriors: Tensor, labels: Tensor) -> Tensor:
    """The fields of a Tally, for a training batch."""
    counted = labels != NO_LABEL
    of_truth, place = _rank_truth(log_posteriors, labels.clamp(min=0))
    per_image = [counted, -of_truth, place > 1, place > 5]
    return torch.stack([values.double() for values in per_image]).where(counted, 0).sum(1)


def judge(log_posteriors: Tensor, labels: Tensor) -> Tensor:
    """[images, 4], as `Verdicts.of` takes it."""
    of_rival, rival = log_posteriors.scatter(1, labels[:, None], -torch.inf).max(1)
    return torch.stack([values.float() for values in (*_rank_truth(log_posteriors, labels), of_rival, rival)], 1)


def _rank_truth(log_posteriors: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    of_truth = log_posteriors.gather(1, labels[:, None])
    return of_truth[:, 0], (~(log_posteriors < of_truth)).sum(1)


@dataclass(frozen=True)
class Verdicts:
    """An entry for each image. A rival is the likeliest class besides the true one."""

    rows: np.ndarray
    labels: np.ndarray
    log_truth: np.ndarray
    places: np.ndarray
    log_rival: np.ndarray
    rivals: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, judged: np.ndarray) -> Self:
        log_truth, places, log_rival, rivals = judged.astype(np.float64).T
        return cls(np.arange(len(labels)), labels, log_truth, places.astype(int), log_rival, rivals.astype(int))

    def without(self, rows: list[int]) -> Self:
        kept = ~np.isin(self.rows, rows)
        return type(self)(*(values[kept] for values in vars(self).values()))

    def tally(self) -> Tally:
        wrong = [int((self.places > top).sum()) for top in (1, 5)]
        return Tally.from_totals([len(self.rows), -self.log_truth.sum(), *wrong])
