from typing import TYPE_CHECKING

from convoy_workers.training.config import ScheduleConfig, TrainConfig
from convoy_workers.training.state import PlateauState, TrainState

if TYPE_CHECKING:  # it loads torch, which commands that only read a schedule should not wait for
    from convoy_workers.models.geometry import Geometry


def total_steps(schedule: ScheduleConfig, steps_per_epoch: int) -> int:
    whole = schedule.epochs * steps_per_epoch
    return min(whole, schedule.max_steps or whole)


def learning_rate(config: TrainConfig, state: TrainState, steps_per_epoch: int) -> float:
    """The rate of the step that follows `state`."""
    schedule = config.schedule
    warmup_steps = max(1.0, schedule.warmup_epochs * steps_per_epoch)
    if schedule.kind == "one-cycle":
        steps = schedule.epochs * steps_per_epoch
        peak = min(warmup_steps, steps / 2)
        return config.optim.lr * min(1, (state.step + 1) / peak, max(0, steps - state.step) / (steps - peak))
    if schedule.kind == "plateau":
        drops = state.plateau.drops
    elif schedule.kind == "periodic":
        drops = state.step // (schedule.drop_every * steps_per_epoch)
    else:
        epochs = (when * schedule.epochs if when < 1 else when for when in schedule.drop_at)
        drops = sum(state.step >= epoch * steps_per_epoch for epoch in epochs)
    return config.optim.lr * schedule.factor**drops * min(1.0, (state.step + 1) / warmup_steps)


def crop_sides(config: TrainConfig, geometry: "Geometry") -> list[int]:
    """For each part of the run. A crop shrinks by whole cells of the net's last map, and keeps at least one."""
    crop, stride = config.model.crop, geometry.stride
    spare = geometry.cells(crop) - 1
    return [crop - stride * min(spare, round((1 - share) * crop / stride)) for share in config.schedule.resize]


def part_of_run(schedule: ScheduleConfig, step: int, steps_per_epoch: int) -> int:
    parts = len(schedule.resize) or 1
    return min(parts - 1, step * parts // (schedule.epochs * steps_per_epoch))


def watch_plateau(schedule: ScheduleConfig, plateau: PlateauState, top1_error: float) -> PlateauState:
    """The state after an epoch that ended with this error."""
    if plateau.best_error is None or top1_error < plateau.best_error - schedule.threshold:
        return PlateauState(best_error=top1_error, drops=plateau.drops)
    waited = plateau.epochs_without_gain + 1
    if schedule.kind == "plateau" and waited >= schedule.patience and plateau.drops < schedule.max_drops:
        return PlateauState(best_error=plateau.best_error, drops=plateau.drops + 1)
    return PlateauState(best_error=plateau.best_error, epochs_without_gain=waited, drops=plateau.drops)
