"""Everything but tensors that a run needs to carry on exactly where it was.

There is no random state here: sample order, augmentation and dropout are functions of the seed and the step.
"""

from pydantic import BaseModel

from convoy_workers.evaluation.results import Tally


class PlateauState(BaseModel):
    best_error: float | None = None
    epochs_without_gain: int = 0
    drops: int = 0


class TrainState(BaseModel):
    step: int = 0
    """Steps taken so far, which is also the position in the data."""
    plateau: PlateauState = PlateauState()
    since_log: Tally = Tally()
    since_epoch: Tally = Tally()
    skipped_steps: int = 0
    skipped_in_a_row: int = 0
    steps_at_chance: int = 0
