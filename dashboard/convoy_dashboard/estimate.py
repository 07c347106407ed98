"""How long a training job should take, projected from the runs that were timed here."""

import math
from dataclasses import dataclass

from convoy_dashboard.models import DataSet, Run
from convoy_platform.runs.effort import measured, size_of
from convoy_platform.specs import TrainSpec
from convoy_workers.models.config import ModelConfig
from convoy_workers.training.schedule import total_steps

RUNS_CONSIDERED = 20
STEPS_THAT_TIME_A_RUN = 20


@dataclass(frozen=True)
class Estimate:
    steps: int
    seconds: float | None = None
    run: str | None = None
    is_same_net: bool = False


def estimate(spec: TrainSpec) -> Estimate | None:
    dataset = DataSet.objects.filter(location=spec.data).only("splits", "classes").first()
    if dataset is None or not (images := dict(dataset.splits).get("train")):
        return None
    steps = total_steps(spec.schedule, spec.epoch_steps(images))
    timed = Run.objects.filter(step__gte=STEPS_THAT_TIME_A_RUN, images_per_worker_second__gt=0).order_by("-created")
    size = measured(spec.model.model_copy(update={"classes": dataset.classes}))
    ratios = [
        (size.multiply_adds / theirs.multiply_adds, run)
        for run in timed[:RUNS_CONSIDERED]
        if (theirs := size_of(ModelConfig(**run.summary["spec"]["model"])))
    ]
    if not ratios:
        return Estimate(steps)
    ratio, run = min(ratios, key=lambda pair: abs(math.log(pair[0])))
    # Workers on CPUs divide the same cores among them. Each worker on a GPU adds one.
    workers = spec.workers if run.on_gpu else run.summary["spec"]["workers"]
    seconds = steps * spec.optim.batch_size * ratio / ((run.images_per_worker_second or 1) * workers)
    return Estimate(steps, seconds, run.id, ratio == 1)
