"""How a result differs from the paper's, in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from convoy_platform.papers.matching import protocols_of_row, recipe_of
from convoy_platform.papers.published import ILSVRC_CLASSES_SHA256, ILSVRC_IMAGES, PublishedRow, scale_label
from convoy_platform.papers.results import Score, Trained
from convoy_platform.recipes.library import is_fast, plain_spec, shipped_recipe
from convoy_platform.runs.records import InputModel
from convoy_platform.runs.states import Status
from convoy_platform.specs import TrainSpec, differences
from convoy_workers.evaluation.protocols import describe_protocols

# Settings that bear on the result. The rest only say where and how fast it is computed.
RECIPE_KEYS = (
    "model.dropout",
    "subset.",
    "init.scheme",
    "init.bias",
    "init.keep_fresh",
    "pixels.",
    "augment.",
    "optim.",
    "schedule.",
)


def why_not_comparable(
    nets: Sequence[InputModel], score: Score | None, runs: Mapping[str, Trained], paper: PublishedRow | None
) -> list[str]:
    reasons = []
    if paper is None:
        names = dict.fromkeys(_origin(net.model.name, net.train_scale) for net in nets)
        ensemble = f"an ensemble of {len(nets)} nets, " if len(nets) > 1 else ""
        reasons.append(f"No paper gives an error for {ensemble}{' and '.join(names)}.")
    for net in nets:
        run = runs.get(net.run or "")
        label = f"{net.run or net.model.name}: " if len(nets) > 1 else ""
        reasons += [label + reason for reason in (*_of_net(net, run, paper), *of_training(net, run))]
    if len({net.run for net in nets if net.run}) < sum(bool(net.run) for net in nets):
        reasons.append("Some of its nets come from one run, and the paper's were trained apart.")
    if score is None:
        return [*reasons, f"Its last checkpoint has no score. Run `convoy eval {nets[0].run} --data DEST`."]
    if (score.split, score.tally.images) != ("val", ILSVRC_IMAGES["val"]):
        reasons.append(f"It was scored on {score.tally.images:,} {score.split} images, not the 50,000 val images.")
    elif score.data.classes_sha256 != ILSVRC_CLASSES_SHA256:
        reasons.append("The images that it was scored on are not ILSVRC-2012's.")
    if paper and protocols_of_row(paper, nets) != score.protocols:
        reasons.append(f"It was scored {describe_protocols(score.protocols)}, and the paper's row {paper.protocol}.")
    return list(dict.fromkeys(reasons))


def _of_net(net: InputModel, run: Trained | None, paper: PublishedRow | None) -> Iterator[str]:
    recipe, scale = recipe_of(net), scale_label(net.train_scale)
    if run and run.spec.preset:
        yield f"It was trained with the {run.spec.preset} preset."
    elif recipe and (net.model.width, net.model.crop) != (1, recipe.spec.model.crop):
        yield f"Its width is {net.model.width:g} and its crop {net.model.crop}, not 1 and {recipe.spec.model.crop}."
    elif paper and paper.train_scale and (net.model.name, scale) not in paper.members:
        yield f"It was trained at S={scale}, not S={paper.train_scale}."


def of_training(net: InputModel, run: Trained | None) -> Iterator[str]:
    if run is None:
        yield f"{'Its run was deleted' if net.run else 'It is not from a run'}, so its training cannot be checked."
        return
    if is_fast(run.spec.recipe):
        yield f"It was trained by {run.spec.recipe}, not by the paper's methods."
    if run.data.classes_sha256 != ILSVRC_CLASSES_SHA256:
        yield f"Its {run.data.classes:,} classes are not the 1,000 of ILSVRC-2012."
    elif (images := run.spec.subset.trained_on(run.data.splits["train"])) != ILSVRC_IMAGES["train"]:
        yield f"It was trained on {images:,} images, not {ILSVRC_IMAGES['train']:,}."
    if run.status != Status.FINISHED:
        yield f"The run is {run.status}, not finished."
    elif run.last_step == run.spec.schedule.max_steps:
        yield f"schedule.max_steps ended it at step {run.last_step}."
    if (recipe := recipe_of(net)) and not (run.spec.preset or run.spec.method or is_fast(run.spec.recipe)):
        epochs, usual = run.spec.schedule.epochs, recipe.spec.schedule.epochs
        if epochs < usual:
            yield f"It was trained for {epochs} of its recipe's {usual} epochs."
    if net.step != run.last_step:
        yield f"The score is of step {net.step}, not of the run's last checkpoint."


def departures(run: Trained) -> list[str]:
    """Where the training differs from the paper's. These explain a difference, and do not forbid one."""
    if (recipe := recipe_of(run.net)) is None:
        return ["It does not come from a shipped recipe."]
    found = [*recipe.about.departures]
    found += [f"{key} is {new}, not {old}." for key, (old, new) in _changed(recipe.spec, run.spec).items()]
    found += [f"{key} was {new}, not {old}, before a resume." for key, (old, new) in _undone(recipe.spec, run).items()]
    source = shipped_recipe(recipe.about.starts_from).spec if recipe.about.starts_from else None
    expected = _origin(source.model.name, source.augment.scale) if source else "random weights"
    actual = _origin(run.warm_start.model.name, run.warm_start.train_scale) if run.warm_start else "random weights"
    if actual != expected:
        found.append(f"It starts from {actual}, not {expected}.")
    if run.data.short_side:
        found.append(f"Its images were shrunk to a short side of {run.data.short_side} when packed.")
    if run.data.quality:
        found.append(f"Its training images were encoded again at JPEG quality {run.data.quality} when packed.")
    return found


def count_changes(run: Trained) -> int:
    """The settings that the user changed from the recipe and its preset."""
    if (recipe := recipe_of(run.net)) is None:
        return 0
    plain = plain_spec(recipe.name, run.spec.preset)
    return len(_changed(plain, run.spec) | _undone(plain, run))


def _undone(plain: TrainSpec, run: Trained) -> dict[str, tuple[Any, Any]]:
    """Changes that only earlier attempts had. That one ended sooner is no departure."""
    earlier = {key: values for spec in run.earlier_specs for key, values in _changed(plain, spec).items()}
    now = _changed(plain, run.spec)
    lengths = ("schedule.epochs", "schedule.max_steps")
    return {key: values for key, values in earlier.items() if key not in lengths and values != now.get(key)}


def _changed(plain: TrainSpec, spec: TrainSpec) -> dict[str, tuple[Any, Any]]:
    found = differences(plain, spec).items()
    return {key: values for key, values in found if key.startswith(RECIPE_KEYS) and key != "optim.micro_batch"}


def _origin(model: str, train_scale: tuple[int, int]) -> str:
    return f"{model} at S={scale_label(train_scale)}"
