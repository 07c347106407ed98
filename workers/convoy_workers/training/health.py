"""Signs that a run has stopped learning, or is wasting its devices."""

import math

import numpy as np

from convoy_workers.evaluation.results import Tally
from convoy_workers.training.pace import Waits
from convoy_workers.training.state import TrainState

SKIPPED_STEPS_THAT_END_A_RUN = 10
STEPS_AT_CHANCE_BEFORE_WARNING = 500
HUNGER_SECONDS = 120
HUNGRY_SHARE = 0.3


class Diverged(Exception):
    def __init__(self, sign: str) -> None:
        super().__init__(f"{sign}. Lower optim.lr, or add schedule.warmup_epochs.")


def check_finite(state: TrainState, is_last_step: bool) -> None:
    # One overflow is bad luck. At the end of a run there are no more steps to tell whether two were.
    if state.skipped_in_a_row >= (2 if is_last_step else SKIPPED_STEPS_THAT_END_A_RUN):
        raise Diverged(f"The gradients were not finite in the {state.skipped_in_a_row} steps up to {state.step}")


class Chance:
    """Warns once in each long stretch in which the loss is no better than guessing.

    A run shows its latest attempt's warnings, so one that is resumed within such a stretch warns again.
    """

    def __init__(self, classes: int) -> None:
        self._loss = math.log(classes)
        self._has_warned = False

    def watch(self, state: TrainState, recent: Tally, steps: int) -> str | None:
        state.steps_at_chance = state.steps_at_chance + steps if recent.loss > 0.995 * self._loss else 0
        had_warned, self._has_warned = self._has_warned, state.steps_at_chance >= STEPS_AT_CHANCE_BEFORE_WARNING
        if had_warned or not self._has_warned:
            return None
        return (
            f"The loss was no better than chance ({self._loss:.2f}) in the {state.steps_at_chance} steps up to "
            f"{state.step}. Likely causes: init.scheme=normal, a deep net without init.warm_start, too high an "
            "optim.lr, or wrong labels."
        )


class Hunger:
    """Warns once an attempt, when any rank has long been starved of data. One starved rank holds up all."""

    def __init__(self) -> None:
        self._totals: np.ndarray | float = 0.0
        self._has_warned = False

    def watch(self, waits_by_rank: list[Waits]) -> str | None:
        self._totals = totals = self._totals + np.array(waits_by_rank)
        rank = int(totals[:, 1].argmax())
        worst = Waits(*totals[rank])
        if worst.elapsed < HUNGER_SECONDS:
            return None
        self._totals = 0.0
        if self._has_warned or worst.for_batches < HUNGRY_SHARE * worst.elapsed:
            return None
        self._has_warned = True
        share = worst.for_batches / worst.elapsed
        return f"Worker {rank} waited for data {share:.0%} of the time. {cause_of_hunger(worst)}"


def cause_of_hunger(waits: Waits) -> str:
    if waits.is_for_storage:
        return (
            "The storage is too slow: keep the shards nearer, raise CONVOY_SHARD_CACHE_GB, or pack with --quality 90."
        )
    return "Decoding is too slow: give each worker more cores, or pack with --quality 90."
