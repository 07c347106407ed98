"""Running a study or sweep with Ray Tune.

A Tune trial stands for one run, which has a driver and Ray Train workers of its own and so outlives Tune. The trial
asks for no CPU or GPU, and thus cannot starve those workers. Tune's own saved state is unused: an attempt offers it
the earlier trials again, which gives ASHA back its rungs.
"""

import logging
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from convoy_platform.cluster.tune_trial import RunWatcher
from convoy_platform.runs.records import run_folder
from convoy_platform.studies.conductor import Conductor
from convoy_platform.studies.searching import REDUCTION
from convoy_workers.errors import Outage

TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "TUNE_WARN_THRESHOLD_S": "86400",
}
MOST_WATCHERS_LOST = 10


class _Searcher(tune.search.Searcher):  # type: ignore[misc]
    def __init__(self, conductor: Conductor, room: Callable[[], int]) -> None:
        super().__init__()
        self.conductor = conductor
        self.error: Exception | None = None
        self.watched: dict[str, int] = {}
        self._room, self._watchers_lost = room, 0

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        conductor = self.conductor
        try:
            conductor.look()
            while not conductor.unwatched and len(self.watched) < self._room() and conductor.advance():
                pass
        except Exception as error:
            self.error = error
        if self.is_cut_short or (conductor.is_complete and not self.watched):
            return self.FINISHED
        if not conductor.unwatched or len(self.watched) >= max(1, self._room()):
            return None
        number = conductor.unwatched.pop(0)
        if number in self.watched.values() or not (run_id := getattr(conductor.trials.get(number), "run", None)):
            return None
        self.watched[trial_id] = number
        rungs = [rung for rung in conductor.rungs if rung > conductor.spared_at.get(number, 0)]
        return {"folder": str(run_folder(run_id).location), "rungs": rungs}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if (number := self.watched.pop(trial_id, None)) is None or self.is_cut_short:
            return
        if error:
            self.conductor.unwatched.append(number)
            self._watchers_lost += 1
            if self._watchers_lost > MOST_WATCHERS_LOST:
                self.error = Outage("Ray Tune keeps losing its trials.")
        elif result and "epoch" in result:
            self.conductor.outrun(number, result["epoch"])

    @property
    def is_cut_short(self) -> bool:
        return bool(self.error or self.conductor.stop_request)


class _Stopper(tune.Stopper):  # type: ignore[misc]
    def __init__(self, searcher: _Searcher) -> None:
        self._searcher = searcher

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Never on a result that is for ASHA, which would then not see it."""
        number = self._searcher.watched.get(trial_id)
        return "epoch" not in result and (number is None or not self._searcher.conductor.is_under_way(number))

    def stop_all(self) -> bool:
        time.sleep(0.1)  # Tune asks in each turn of a loop that would otherwise take cores from training
        return self._searcher.is_cut_short


def run_trials(conductor: Conductor, room: Callable[[], int]) -> None:
    """Until all have ended or a stop is requested. `room` says how many runs the cluster holds at present."""
    os.environ.update(TUNE_SETTINGS | os.environ)
    logging.getLogger("ray.tune").setLevel(logging.ERROR)
    searcher, rungs = _Searcher(conductor, room), conductor.rungs
    asha = None
    if rungs:
        asha = ASHAScheduler("epoch", "top1_error", "min", rungs[-1] + 1, rungs[0], REDUCTION, stop_last_trials=False)
    on_this_node = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.001}])
    tune.Tuner(
        tune.with_resources(RunWatcher, on_this_node),
        tune_config=tune.TuneConfig(search_alg=searcher, scheduler=asha, num_samples=-1, reuse_actors=True),
        run_config=tune.RunConfig(
            name=f"{conductor.row.id}-{conductor.row.attempt}",
            storage_path=tempfile.mkdtemp(prefix="convoy-", dir=ray.get_runtime_context().get_temp_dir()),
            stop=_Stopper(searcher),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    ).fit()
    if searcher.error:
        raise searcher.error
    if not conductor.stop_request and not conductor.is_complete:
        raise Outage("Ray Tune ended before its trials had.")
