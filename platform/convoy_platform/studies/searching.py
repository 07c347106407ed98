"""A sweep's spec, and the settings of each of its trials."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice, product
from typing import Any, get_args

from convoy_platform.recipes.layers import apply_layer
from convoy_platform.recipes.yaml_files import parse_yaml
from convoy_platform.specs import SweepSpec, TrainSpec, parse, setting_fields
from convoy_platform.studies.ledger import Trial
from convoy_platform.studies.space import Dimension, Search
from convoy_workers.errors import ConvoyError

Point = dict[str, Any]

REDUCTION = 3
"""At each rung ASHA keeps the best of so many, and the next rung is so many times as far."""
MOST_DRAWS = 10_000
WORST_ERROR = 100.0


def read_dimensions(grids: Iterable[str], ranges: Iterable[str], log_ranges: Iterable[str]) -> list[dict[str, Any]]:
    """From the command line's options."""
    dimensions = []
    for option, texts in (("--grid", grids), ("--range", ranges), ("--log-range", log_ranges)):
        for text in texts:
            key, _, given = (part.strip() for part in text.partition("="))
            if option == "--grid" and key and given:
                dimensions.append({"key": key, "values": parse_yaml(f"[{given}]", f"{option} {key}")})
            elif option != "--grid" and key and given.count(":") == 1:
                low, high = given.split(":")
                dimensions.append({"key": key, "low": low, "high": high, "log": option == "--log-range"})
            else:
                form = (
                    "KEY=V1,V2, as in optim.lr=0.01,0.02"
                    if option == "--grid"
                    else "KEY=LOW:HIGH, as in optim.lr=0.001:0.1"
                )
                raise ConvoyError(f"{option} takes {form}, not '{text}'.")
    return dimensions


def sweep_spec(training: TrainSpec, search: Mapping[str, Any], at_once: int | None = None) -> SweepSpec:
    limit = {} if at_once is None else {"at_once": at_once}
    return parse(SweepSpec, training.model_dump(exclude={"kind"}) | {"search": search} | limit)


def trial_spec(sweep: SweepSpec, point: Point) -> TrainSpec:
    return apply_layer(TrainSpec.model_validate(sweep.model_dump(exclude={"kind", "search", "at_once"})), point)


def grid_points(dimensions: Sequence[Dimension]) -> Iterable[Point]:
    for values in product(*(each.values for each in dimensions)):
        yield dict(zip((each.key for each in dimensions), values, strict=True))


def choose_point(sweep: SweepSpec, number: int, earlier: Collection[Trial]) -> Point:
    """It follows from the seed, the number and the earlier results, so a resumed sweep needs no sampler's state."""
    dimensions = sweep.search.dimensions
    if sweep.search.is_grid:
        return next(islice(grid_points(dimensions), number, None))
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed, space = hash((sweep.seed, number)) % 2**31, {each.key: _distribution(each) for each in dimensions}
    if sweep.search.method == "random":
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    else:
        blind = min(10, max(3, sweep.search.size // 3))
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=blind))
        for trial in earlier:
            if trial.settings and not trial.is_active and (trial.is_done or trial.status == "diverged"):
                chosen = {
                    d.key: d.values.index(trial.settings[d.key]) if d.values else trial.settings[d.key]
                    for d in dimensions
                }
                error = (
                    trial.score.top1_error if trial.score and trial.status == "finished" else _below_any_finished(trial)
                )
                study.add_trial(optuna.trial.create_trial(params=chosen, distributions=space, value=error))
    tried, at_random = [trial.settings for trial in earlier], optuna.samplers.RandomSampler(seed + 1)
    for _ in range(MOST_DRAWS):
        drawn = study.ask(space).params
        point = {each.key: each.values[drawn[each.key]] if each.values else drawn[each.key] for each in dimensions}
        if point not in tried:
            break
        study.sampler = at_random
    return point


def count_trials(search: Search) -> int:
    """No point is tried twice."""
    return int(min(search.size, math.prod(map(_count_values, search.dimensions))))


def _count_values(dimension: Dimension) -> float:
    if dimension.low is None or dimension.high is None:
        return len(dimension.values)
    return int(dimension.high - dimension.low) + 1 if is_whole_number(dimension.key) else math.inf


def rungs_of(epochs: int) -> list[int]:
    """At about a ninth and a third of a run. Before its second epoch, a net that warms up has shown nothing."""
    first = max(2, epochs // REDUCTION**2)
    return [rung for rung in (first, first * REDUCTION) if rung < epochs]


def is_whole_number(key: str) -> bool:
    annotation = dict(setting_fields(TrainSpec))[key].annotation
    return int in (annotation, *get_args(annotation)) or key == "augment.scale"


def _below_any_finished(trial: Trial) -> float:
    """The longer it lasted, the better."""
    return WORST_ERROR + 1 / (1 + (trial.epoch or 0) * trial.is_outrun)


def _distribution(dimension: Dimension) -> Any:
    from optuna import distributions

    if dimension.low is None or dimension.high is None:
        return distributions.CategoricalDistribution(range(len(dimension.values)))
    if is_whole_number(dimension.key):
        return distributions.IntDistribution(int(dimension.low), int(dimension.high), dimension.log)
    return distributions.FloatDistribution(dimension.low, dimension.high, dimension.log)
