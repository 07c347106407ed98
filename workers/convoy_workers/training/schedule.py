from convoy_workers.training.config import ScheduleConfig, TrainConfig
from convoy_workers.training.state import PlateauState, TrainState


def total_steps(schedule: ScheduleConfig, steps_per_epoch: int) -> int:
    whole = schedule.epochs * steps_per_epoch
    return min(whole, schedule.max_steps or whole)


def learning_rate(config: TrainConfig, state: TrainState, steps_per_epoch: int) -> float:
    """The rate of the step that follows `state`."""
    schedule = config.schedule
    if schedule.kind == "plateau":
        drops = state.plateau.drops
    elif schedule.kind == "periodic":
        drops = state.step // (schedule.drop_every * steps_per_epoch)
    else:
        epochs = (when * schedule.epochs if when < 1 else when for when in schedule.drop_at)
        drops = sum(state.step >= epoch * steps_per_epoch for epoch in epochs)
    warmup = min(1.0, (state.step + 1) / max(1.0, schedule.warmup_epochs * steps_per_epoch))
    return config.optim.lr * schedule.factor**drops * warmup


def watch_plateau(schedule: ScheduleConfig, plateau: PlateauState, top1_error: float) -> PlateauState:
    """The state after an epoch that ended with this error."""
    if plateau.best_error is None or top1_error < plateau.best_error - schedule.threshold:
        return PlateauState(best_error=top1_error, drops=plateau.drops)
    waited = plateau.epochs_without_gain + 1
    if schedule.kind == "plateau" and waited >= schedule.patience and plateau.drops < schedule.max_drops:
        return PlateauState(best_error=plateau.best_error, drops=plateau.drops + 1)
    return PlateauState(best_error=plateau.best_error, epochs_without_gain=waited, drops=plateau.drops)
