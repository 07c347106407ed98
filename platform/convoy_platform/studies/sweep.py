"""Carrying out a sweep: its trials, and then one score on val for the best of them."""

from convoy_platform.runs.records import read_run_record
from convoy_platform.runs.states import Status
from convoy_platform.runs.table import Row
from convoy_platform.specs import EvalSpec, SweepSpec, TrainSpec, placement_of
from convoy_platform.studies.conductor import Conductor
from convoy_platform.studies.ledger import Trial
from convoy_platform.studies.searching import choose_point, rungs_of, trial_spec
from convoy_platform.studies.sharing import Shelf
from convoy_platform.studies.sweep_report import best_trial, score_of_best
from convoy_workers.errors import ConvoyError
from convoy_workers.run_folder import AttemptFolder
from convoy_workers.training.schedule import total_steps


class SweepConductor(Conductor):
    spec: SweepSpec

    def __init__(self, spec: SweepSpec, row: Row, attempt: AttemptFolder) -> None:
        super().__init__(spec, row, attempt)
        data = read_run_record(attempt.run).data
        assert data is not None
        self._size, self._shelf = spec.search.size, Shelf(data.fingerprint, only_of=row.id)
        self.total = self._size + ("val" in data.splits)
        if spec.search.stops_early:
            epoch_steps = spec.epoch_steps(data.splits["train"])
            self.rungs = rungs_of(total_steps(spec.schedule, epoch_steps) // epoch_steps)

    def begin(self) -> None:
        self.trials.pop(self._size, None)  # a trial that is tried again may become the best
        super().begin()

    def label(self, number: int) -> str:
        return f"Trial {number + 1}" if number < self._size else "The best, on val"

    def start_next(self) -> bool:
        number = next((number for number in range(self.total) if number not in self.trials), None)
        is_early = number == self._size and any(trial.is_active for trial in self.trials.values())
        if number is None or is_early or not self.may_submit():
            return False
        self.record(number, self._try(number) if number < self._size else self._score_the_best())
        return True

    def metrics(self) -> dict[str, float]:
        best, on_val = best_trial(self.trials, self._size), score_of_best(self.trials, self._size)
        scores = {"best_holdout_": best and best.score, "best_val_": on_val and on_val.score}
        return {
            key: value for prefix, score in scores.items() if score for key, value in score.as_metrics(prefix).items()
        }

    def _try(self, number: int) -> Trial:
        point = choose_point(self.spec, number, self.trials.values())
        name = ", ".join(
            f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}" for key, value in point.items()
        )
        try:
            spec = trial_spec(self.spec, point | {"name": name[:200]})
        except ConvoyError as error:  # values that are each allowed may not be together
            return Trial(status=Status.FAILED, reason=str(error), settings=point)
        return self._find_or_submit(spec).model_copy(update={"settings": point})

    def _score_the_best(self) -> Trial:
        if (best := best_trial(self.trials, self._size)) is None or best.run is None:
            return Trial(status="skipped", reason="No trial has finished.")
        protocol = trial_spec(self.spec, best.settings).validation_protocol
        spec = EvalSpec(models=(best.model,), data=self.spec.data, per_model=(protocol,), **placement_of(self.spec))
        return self._find_or_submit(spec).model_copy(update={"settings": {"model": best.model}})

    def _find_or_submit(self, spec: TrainSpec | EvalSpec) -> Trial:
        """An earlier attempt may have submitted it and died before it could say so."""
        if self.row.attempt > 1:
            self._shelf.take_stock()
            if (found := self._shelf.find(spec)) and all(found.id != trial.run for trial in self.trials.values()):
                return self.take_up(found)
        return self.submit(spec)
