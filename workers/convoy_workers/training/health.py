"""Signs that a run has stopped learning."""

import math

from convoy_workers.evaluation.results import Tally
from convoy_workers.training.state import TrainState

SKIPPED_STEPS_THAT_END_A_RUN = 10
STEPS_AT_CHANCE_BEFORE_WARNING = 500


class Diverged(Exception):
    def __init__(self, sign: str) -> None:
        super().__init__(f"{sign}. Lower optim.lr, or add schedule.warmup_epochs.")


def check_finite(state: TrainState, is_last_step: bool) -> None:
    # One overflow is bad luck. At the end of a run there are no more steps to tell whether two were.
    if state.skipped_in_a_row >= (2 if is_last_step else SKIPPED_STEPS_THAT_END_A_RUN):
        raise Diverged(f"The gradients were not finite in the {state.skipped_in_a_row} steps up to {state.step}")


def watch_for_chance(state: TrainState, recent: Tally, steps: int, classes: int) -> str | None:
    """A warning, once in each long stretch in which the loss is no better than guessing."""
    before = state.steps_at_chance
    state.steps_at_chance = before + steps if recent.loss > 0.995 * math.log(classes) else 0
    if not before < STEPS_AT_CHANCE_BEFORE_WARNING <= state.steps_at_chance:
        return None
    return (
        f"Warning: the loss has been no better than chance ({math.log(classes):.2f}) for "
        f"{state.steps_at_chance} steps. Likely causes: init.scheme=normal, a deep net without "
        "init.warm_start, too high an optim.lr, or wrong labels."
    )
