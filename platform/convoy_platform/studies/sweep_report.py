"""A sweep's trials, and which of them won."""

from collections.abc import Mapping
from typing import Any

from convoy_platform.runs.states import Status
from convoy_platform.specs import SweepSpec
from convoy_platform.studies.ledger import Trial
from convoy_platform.studies.report import current_trials
from convoy_workers.evaluation.results import Tally


def best_trial(trials: Mapping[int, Trial], size: int) -> Trial | None:
    """Of those that finished with the settings that they were given, by top-1 error on the holdout and then by loss."""
    ranked = [
        (trial.score.top1_error, trial.score.loss, number)
        for number, trial in trials.items()
        if number < size and trial.status == Status.FINISHED and trial.score and not trial.reason
    ]
    return trials[min(ranked)[2]] if ranked else None


def score_of_best(trials: Mapping[int, Trial], size: int) -> Trial | None:
    """The evaluation on val, unless a trial that was resumed since has taken the lead."""
    best, scored = best_trial(trials, size), trials.get(size)
    return scored if best and scored and scored.settings.get("model") == best.model else None


def sweep_report(run_id: str, spec: SweepSpec) -> dict[str, Any]:
    trials, size = current_trials(run_id), spec.search.size
    best, on_val = best_trial(trials, size), score_of_best(trials, size)
    return {
        "sweep": run_id,
        "model": spec.model.name,
        "trials": [_trial(trial) for number, trial in sorted(trials.items()) if number < size],
        "best": best and best.run,
        "best_settings": best and best.settings,
        "best_on_val": {"run": on_val.run, **_figures(on_val.score)} if on_val and on_val.score else None,
    }


def _trial(trial: Trial) -> dict[str, Any]:
    facts = trial.model_dump(mode="json", include={"run", "status", "reason", "settings", "step", "epoch"})
    return (
        facts
        | {"stopped_by_asha": trial.is_outrun}
        | _figures(trial.score if trial.status == Status.FINISHED else None)
    )


def _figures(score: Tally | None) -> dict[str, Any]:
    return {name: getattr(score, name, None) for name in ("top1_error", "top5_error", "images")}
