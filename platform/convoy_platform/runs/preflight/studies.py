"""Every run of a study or sweep is checked before the first starts."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, cast

from convoy_platform.recipes.library import recipe_names
from convoy_platform.runs.model_references import check_task, resolve_model
from convoy_platform.runs.preflight.common import Checked, check_cluster, data_notices
from convoy_platform.runs.preflight.detection import check_detection, check_detection_for
from convoy_platform.runs.preflight.evaluation import check_views, longest_image
from convoy_platform.runs.preflight.localization import check_localization, check_localization_for
from convoy_platform.runs.preflight.training import check_methods, check_net, check_training, has_seen_holdout
from convoy_platform.runs.preflight.transfer import check_transfer, check_transfer_for
from convoy_platform.runs.records import DataFacts
from convoy_platform.specs import (
    PLACEMENT_KEYS,
    LocalizeSpec,
    StudySpec,
    SweepSpec,
    TaskSpec,
    TrainSpec,
    TransferSpec,
    flatten,
)
from convoy_platform.studies.definition import find_study, study_names, within
from convoy_platform.studies.plan import Plan
from convoy_platform.studies.planning import make_plan
from convoy_platform.studies.searching import Point, count_trials, grid_points, is_whole_number, trial_spec
from convoy_platform.studies.space import Dimension
from convoy_workers.data.manifest import Dataset, open_dataset
from convoy_workers.errors import ConvoyError, blaming
from convoy_workers.models.config import ModelCard

HOLDOUT_SHARE, MOST_HELD_OUT = 0.1, 50_000
NOT_VARIED = ("format", "kind", "data", "preset", "recipe", "name", "subset.holdout", *PLACEMENT_KEYS)


def check_study(spec: StudySpec) -> Checked:
    file = find_study(spec.study, Path.cwd())
    with blaming("data"):
        dataset = open_dataset(spec.data)
    spec = spec.model_copy(
        update={"data": str(dataset.folder), "study": spec.study if spec.study in study_names() else str(file)}
    )
    with blaming("model"):
        spec = spec.model_copy(update={"model": spec.model if spec.model in recipe_names() else _pinned(spec.model)})
    plan = make_plan(spec)
    largest = max((protocol.scales[-1] for step in plan.steps for protocol in step.protocols), default=0)
    with blaming("data"):
        for split in ("train", "val") if largest else dataset.manifest.splits:
            dataset.check_files(split)
    check_cluster(spec)
    check_plan(plan, spec, dataset, longest_image(dataset.open_split("val")) if largest else (1, 1))
    return Checked(spec, DataFacts.of(dataset), notices=data_notices(dataset, largest), plan=plan)


def check_plan(plan: Plan, spec: StudySpec, dataset: Dataset, longest: tuple[int, int]) -> None:
    """Also pins the warm starts that come from outside the study."""
    cards: dict[int, ModelCard] = {}
    passed: dict[str, ModelCard] = {}
    for number, step in enumerate(plan.steps):
        names = [plan.steps[need].label for need in step.needs]
        start = f" (which starts from {names[0]}, unless it says `from: null`)" if names else ""
        with within(step.label + start if step.training else ", ".join(filter(None, [" + ".join(names), step.label]))):
            job = step.job(spec, names)
            if isinstance(job, TaskSpec):
                step.task = _check_task(job, dataset, [cards[need] for need in step.needs])
                continue
            if not isinstance(job, TrainSpec):
                for need, protocol in zip(step.needs, step.protocols, strict=True):
                    check_task(plan.steps[need].label, cards[need], "classify")
                    check_views(cards[need], protocol, longest)
                continue
            source = cards[step.needs[0]] if step.needs else None
            if job.init.warm_start and not step.needs:
                outside = resolve_model(job.init.warm_start, must_have_ended=True)
                init, source = job.init.model_copy(update={"warm_start": outside.reference}), outside.card
                step.training = job.model_copy(update={"init": init})
            check_methods(job)
            key = job.model_dump_json(exclude={"seed": True, "name": True, "init": {"warm_start"}}) + str(
                source and source.model
            )
            cards[number] = passed[key] = passed.get(key) or check_net(job, dataset, source)


def _check_task(job: TaskSpec, dataset: Dataset, cards: list[ModelCard]) -> TaskSpec:
    """Pinned as its submission will pin it, so that an equal run is found."""
    if not cards:
        checks: dict[str, Callable[[Any], Checked]] = {
            "localize": check_localization,
            "detect": check_detection,
            "transfer": check_transfer,
        }
        return cast(TaskSpec, checks[job.kind](job).spec)
    if isinstance(job, TransferSpec):
        return check_transfer_for(job, dataset, cards)
    for name, card in zip(job.models, cards, strict=True):
        check_task(name, card, job.kind)
    dataset.open_split(job.split, with_boxes=True)
    if isinstance(job, LocalizeSpec):
        return check_localization_for(job, dataset, cards)
    return check_detection_for(job, dataset, cards)


def check_sweep(spec: SweepSpec) -> Checked:
    with blaming("data"):
        dataset = open_dataset(spec.data)
        usual_holdout = min(HOLDOUT_SHARE, MOST_HELD_OUT / dataset.describe_split("train").samples)
    if spec.model.head != "classes":
        raise ConvoyError("A sweep is for classifiers. To vary a localiser's or detector's settings, write a study.")
    if not spec.subset.holdout:
        spec = spec.model_copy(update={"subset": spec.subset.model_copy(update={"holdout": usual_holdout})})
        _check_is_unseen(spec, dataset)
    dimensions = tuple(_typed(spec, each) for each in spec.search.dimensions)
    search = spec.search.model_copy(update={"dimensions": dimensions})
    if not search.is_grid:
        search = search.model_copy(update={"trials": count_trials(search)})
    # Optuna learns only from trials that have ended.
    at_once = (
        spec.at_once if search.is_grid or search.method == "random" else min(spec.at_once, max(3, search.size // 3))
    )
    init = spec.init.model_copy(update={"warm_start": _pinned(spec.init.warm_start)})
    spec = spec.model_copy(update={"data": str(dataset.folder), "search": search, "at_once": at_once, "init": init})

    checked: dict[str | None, Checked] = {}
    passed = set()
    for point in _points_to_check(spec):
        with within(_describe(point)):
            check_methods(trial := trial_spec(spec, point))
            if (source := trial.init.warm_start) not in checked:
                checked[source] = check_training(trial)
            if (trial.model, trial.init) not in passed:
                check_net(trial, dataset, next((each.card for each in checked[source].inputs), None))
                passed.add((trial.model, trial.init))
    notices = dict.fromkeys(notice for each in checked.values() for notice in each.notices)
    return Checked(spec, DataFacts.of(dataset), notices=[*notices])


@blaming("init.warm_start")
def _check_is_unseen(spec: SweepSpec, dataset: Dataset) -> None:
    varied = (each.values for each in spec.search.dimensions if each.key == "init.warm_start")
    for start in filter(None, next(varied, [spec.init.warm_start])):
        if has_seen_holdout(resolve_model(str(start)).card, spec.subset, dataset):
            raise ConvoyError(
                f"{start} has learnt from the images that would judge the trials, which favours those that change it "
                "least. Start from a net that was trained with "
                f"--set subset.holdout={math.ceil(100 * spec.subset.holdout) / 100:g}, or choose the sweep's "
                "subset.holdout yourself."
            )


def _pinned(model: str | None) -> str | None:
    return model and resolve_model(model, must_have_ended=True).reference


def _typed(spec: SweepSpec, dimension: Dimension) -> Dimension:
    """With its values as a spec holds them, which shows any that is given twice."""
    if dimension.key.startswith(NOT_VARIED):
        raise ConvoyError(f"A sweep cannot vary {dimension.key}. Give it one value for all trials.")
    typed = []
    for value in dimension.values or (dimension.low, dimension.high):
        if isinstance(value, dict):
            raise ConvoyError(f"Vary the settings of {dimension.key} one by one, under their whole keys.")
        settings = flatten(trial_spec(spec, {dimension.key: value}).model_dump(mode="json"))
        if dimension.key not in settings:
            raise ConvoyError(f"{dimension.key} is a group of settings. Vary one of them.")
        if dimension.key == "init.warm_start":
            settings[dimension.key] = _pinned(settings[dimension.key])
        if settings[dimension.key] in typed:
            raise ConvoyError(f"{dimension.key} has the value {value} twice.")
        typed.append(settings[dimension.key])
    if not dimension.values and not is_whole_number(dimension.key) and not isinstance(typed[0], float):
        raise ConvoyError(f"{dimension.key} is not one number, so it has no range. List its values with --grid.")
    return dimension.model_copy(update={"values": tuple(typed)}) if dimension.values else dimension


def _points_to_check(spec: SweepSpec) -> Iterable[Point]:
    """The whole grid; or else each value and each end of a range, with the first of the others."""
    dimensions = spec.search.dimensions
    if spec.search.is_grid:
        return grid_points(dimensions)
    ends = {each.key: each.values or (each.low, each.high) for each in dimensions}
    first = {key: values[0] for key, values in ends.items()}
    return (first | {key: value} for key, values in ends.items() for value in values)


def _describe(point: Point) -> str:
    return "With " + ", ".join(f"{key}={value}" for key, value in point.items())
