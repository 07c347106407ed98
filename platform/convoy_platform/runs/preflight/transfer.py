from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from convoy_platform.runs.model_references import ResolvedModel, check_task, resolve_model
from convoy_platform.runs.preflight.common import Checked, check_cluster, data_notices
from convoy_platform.runs.preflight.evaluation import check_views, longest_image
from convoy_platform.runs.records import DataFacts
from convoy_platform.specs import TransferSpec, parse
from convoy_workers.data.manifest import Dataset, Manifest, open_dataset
from convoy_workers.data.packing.naming import some_of
from convoy_workers.data.subsets import SubsetConfig
from convoy_workers.errors import ConvoyError, blaming
from convoy_workers.evaluation.protocols import Protocol, default_protocol, in_proportion
from convoy_workers.models.config import ModelCard
from convoy_workers.transfer.draws import Draw, all_draws, needed_samples
from convoy_workers.transfer.samples import Samples, pieces_of

SCALES_AT_224 = {"dense": (256, 384, 512), "center": (256,)}
USUAL_PER_CLASS = 30
USUAL_SPLITS = 3
MOST_BYTES = 16e9
BYTES_OF_A_FIT = 60
"""For each training image and class."""


def check_transfer(spec: TransferSpec) -> Checked:
    with blaming("data"):
        dataset = open_dataset(spec.data)
    check_cluster(spec)
    with blaming("models"):
        inputs = [resolve_model(reference) for reference in spec.models]
    if spec.classifier == "own":
        spec = _with_their_draw(spec, dataset, [next(_draws_of(model, dataset), None) for model in inputs])
    spec, notices = _check(spec, dataset, [model.card for model in inputs])
    for model in inputs:
        check_is_unseen(spec, dataset, model)
    with blaming("data"):
        for split in {*spec.fit_on, spec.split}:
            dataset.check_files(split)
    pinned = spec.model_copy(update={"models": tuple(model.reference for model in inputs)})
    return Checked(pinned, DataFacts.of(dataset), inputs, notices)


def check_transfer_for(spec: TransferSpec, dataset: Dataset, cards: Sequence[ModelCard]) -> TransferSpec:
    """The checks and pins that need no weights, and so suit nets that are yet to be trained."""
    return _check(spec, dataset, cards)[0]


def with_a_draw(spec: TransferSpec, dataset: Dataset, usual_share: float | None) -> TransferSpec:
    """For a net that is yet to be trained. Without a `usual_share`, it gets what a fitted classifier would."""
    fitted = _changed(spec, classifier="svm")
    fitted = _changed(fitted, **_splits(fitted, dataset))
    if fitted.shares_a_split and not (spec.per_class or spec.test_share) and usual_share:
        return _changed(spec, test_share=usual_share)
    return _changed(spec, per_class=_per_class(fitted, dataset.manifest, Samples.of(dataset, fitted)))


def check_is_unseen(spec: TransferSpec, dataset: Dataset, model: ResolvedModel) -> None:
    for draw in _draws_of(model, dataset) if spec.split == "train" else ():
        if draw and spec.model_dump(include={*draw}) == draw:
            continue
        mend = "train with `convoy transfer --classifier fine-tune`, which keeps some apart"
        if draw:
            mend = "give " + " ".join(f"--{key.replace('_', '-')} {np.ravel(draw[key])[0]}" for key in draw)
        raise _refusal(
            "split",
            f"{model.reference} has learnt from images of the train split that would be tested on. "
            f"Test on another split, or {mend}.",
        )


def _check(spec: TransferSpec, dataset: Dataset, cards: Sequence[ModelCard]) -> tuple[TransferSpec, list[str]]:
    spec = _changed(spec, data=str(dataset.folder), **_splits(spec, dataset))
    if spec.person_box and dataset.manifest.labelling != "actions":
        raise _refusal("person_box", f"person_box needs people's actions, and {dataset.folder} has none. Leave it out.")
    with blaming("data"):
        samples = Samples.of(dataset, spec)
    scales = spec.scales or _usual_scales(spec, cards)
    per_class = _per_class(spec, dataset.manifest, samples)
    is_drawn = spec.classifier != "own" and (per_class or spec.test_per_class)
    spec = _changed(
        spec,
        scales=scales,
        combine=spec.combine if len({*scales}) > 1 else "average",
        per_class=per_class,
        splits=(spec.splits or USUAL_SPLITS) if is_drawn else 1,
        curve="whole" if samples.has_one_class else spec.curve,
    )
    draws = all_draws(samples, spec)
    every = [draw for same_count in draws.values() for draw in same_count]
    notices = _check_draws(spec, dataset.manifest, samples, every)
    pieces = {piece for sample in needed_samples(spec, draws) for piece in pieces_of(samples, sample, spec.person_box)}
    boxes = [(right - left, bottom - top) for _, box in pieces if box for left, top, right, bottom in [box]]
    sizes = _check_nets(spec, dataset.manifest, cards, [*map(longest_image, samples.splits), *boxes])
    _check_memory(spec, [*sizes.values()], len(pieces), max(len(draw.train) for draw in every), len(samples.scored))
    if spec.classifier != "own":
        spec = _changed(spec, layers=[*sizes])
        notices += dict.fromkeys(filter(None, (_seen_before(card, dataset.manifest) for card in cards)))
    return spec, notices + data_notices(dataset, max(scales))


def _changed(spec: TransferSpec, **changes: Any) -> TransferSpec:
    return parse(TransferSpec, spec.model_dump() | changes)


def _refusal(setting: str, message: str) -> ConvoyError:
    error = ConvoyError(message)
    error.setting = setting
    return error


def _splits(spec: TransferSpec, dataset: Dataset) -> dict[str, Any]:
    names, split, fit_on = [*dataset.manifest.splits], spec.split, spec.fit_on
    if len(names) == 1:
        split = names[0] if split == "val" else split
        fit_on = (names[0],) if fit_on == ("train",) else fit_on
    if spec.classifier == "own":  # the training images are then needed only to keep them out of the test
        fit_on = ("train",) * ("train" in names and (split != "train" or bool(spec.per_class or spec.test_share)))
    if spec.test_share and (split, fit_on, dataset.manifest.labelling) != ("train", ("train",), "class"):
        raise _refusal("test_share", "test_share needs one class an image, and train as the split that is tested on.")
    for setting, chosen in (("split", [split]), ("fit_on", fit_on)):
        with blaming(setting):
            for name in chosen:
                dataset.describe_split(name)
    return {"split": split, "fit_on": fit_on}


def _usual_scales(spec: TransferSpec, cards: Sequence[ModelCard]) -> tuple[int, ...]:
    """A net's own classifier is scored as `convoy eval` would score it."""
    largest = max(cards, key=lambda card: card.model.crop)
    if spec.classifier == "own":
        return tuple(default_protocol(spec.views, largest.model.crop, largest.train_scale).scales)
    return tuple(in_proportion(scale, largest.model.crop) for scale in SCALES_AT_224[spec.views])


def _per_class(spec: TransferSpec, manifest: Manifest, samples: Samples) -> tuple[int, ...]:
    counts = np.bincount(samples.classes_shown(0, samples.starts[len(spec.fit_on)])[1], minlength=len(samples.scored))
    if spec.classifier != "own" and np.count_nonzero(counts) < 2:
        raise _refusal("data", f"The training images of {spec.data} have under two classes to tell apart.")
    if spec.test_share or not (spec.per_class or spec.shares_a_split):
        return ()
    if not counts.any():
        raise _refusal("per_class", f"{spec.data} has no train split to draw from. Leave per_class out.")
    rarest = np.flatnonzero(counts)[counts[counts > 0].argmin()]
    per_class = spec.per_class or (max(1, min(USUAL_PER_CLASS, int(counts[rarest]) // 2)),)
    if per_class[-1] > (most := counts[rarest] - spec.shares_a_split):
        for_test = ", and one must be left to test on" * spec.shares_a_split
        mend = f"Ask for at most {most:,} a class" if most else "Give that class more images, or leave it out"
        name = manifest.class_names[rarest]
        raise _refusal("per_class", f"The class {name} has {counts[rarest]:,} image(s){for_test}. {mend}.")
    return per_class


def _check_draws(spec: TransferSpec, manifest: Manifest, samples: Samples, draws: Sequence[Draw]) -> list[str]:
    marks, labels = samples.marks[~samples.marks["difficult"]], np.flatnonzero(samples.scored)
    untested: set[int] = set()
    untaught: set[int] = set()
    for draw in draws:
        taught, tested = (
            np.intersect1d(labels, marks["label"][np.isin(marks["sample"], s)]) for s in (draw.train, draw.test)
        )
        if not len(tested):
            raise _refusal("split", f"No labelled image of {spec.split} is left to test on, besides the training ones.")
        untested.update(np.setdiff1d(labels, tested))
        untaught.update(np.setdiff1d(tested, taught) if spec.classifier != "own" else ())
    notices = [
        notice.format(some_of([manifest.class_names[label] for label in sorted(classes)]))
        for notice, classes in (
            ("Classes with no test image are left out of the mean: {}.", untested),
            ("Warning: classes with no training image are tested on: {}.", untaught),
        )
        if classes
    ]
    if copies := max(draw.copies for draw in draws):
        notices.append(f"Up to {copies:,} image(s) are not tested on, since they are copies of training images.")
    return notices


def _check_nets(
    spec: TransferSpec, manifest: Manifest, cards: Sequence[ModelCard], shapes: list[tuple[int, int]]
) -> dict[str, int]:
    """Gives each layer's size at one scale, over all nets."""
    # These import torch, which takes seconds, so only the jobs that need it do.
    from convoy_workers.models.catalog import BUILDERS, outline
    from convoy_workers.transfer.layers import choose_probes

    for reference, card in zip(spec.models, cards, strict=True):
        name = card.model.name
        with blaming("models"):
            check_task(reference, card, "classify")
        if spec.classifier == "own" and (unknown := sorted({*manifest.classes} - {*card.classes})):
            raise _refusal(
                "classifier", f"This {name} does not know {some_of(unknown)}. Use svm, softmax or fine-tune."
            )
        if spec.views == "dense" and name not in BUILDERS:
            raise _refusal("views", f"{name} cannot be slid over a whole image. Set views to center.")
        try:
            check_views(card, Protocol.of(spec.views, spec.scales), max(shapes, key=lambda s: max(s) / min(s)))
        except ConvoyError as error:
            raise _refusal("scales", str(error).replace(", ten-crop or 144-crop", " views")) from error
    with blaming("layers"):
        probes = choose_probes(spec, [outline(card.model, len(card.classes)) for card in cards], cards)
    return {name: sum(layer.size for layer in probe) for name, probe in probes.items()}


def _check_memory(spec: TransferSpec, sizes: list[int], pieces: int, trained_on: int, classes: int) -> None:
    stacked = len(spec.scales or ()) if spec.combine == "stack" else 1
    of_a_fit = trained_on * (4 * stacked * max(sizes) * (1 + spec.person_box) + BYTES_OF_A_FIT * classes)
    if (needed := 4 * stacked * sum(sizes) * pieces + of_a_fit * (spec.classifier != "own")) > MOST_BYTES:
        raise _refusal(
            "per_class",
            f"The features and their fit would take {needed / 1e9:,.0f} GB, and the limit is {MOST_BYTES / 1e9:g}. "
            "Lower per_class or test_per_class, or probe fewer layers in one job.",
        )


def _seen_before(card: ModelCard, manifest: Manifest) -> str | None:
    if not (seen := len({*card.classes} & {*manifest.classes})):
        return None
    which = "these classes" if seen == len(manifest.classes) else f"{seen:,} of these {len(manifest.classes):,} classes"
    return f"This {card.model.name} has seen {which} in training, so it does better here than it would on new ones."


def _draws_of(model: ResolvedModel, dataset: Dataset) -> Iterator[dict[str, Any] | None]:
    return (_draw_of(subset, dataset) for subset in model.card.subsets_of(dataset.fingerprint))


def _draw_of(subset: SubsetConfig, dataset: Dataset) -> dict[str, Any] | None:
    """As the settings of a transfer that tests on none of the training images."""
    if subset.drawn is None:
        return {"test_share": subset.holdout} if subset.holdout else None
    per_class, left_over = divmod(subset.drawn, len(np.unique(dataset.open_split("train").index["label"])))
    return None if left_over else {"per_class": (per_class,), "seed": subset.seed, "splits": 1}


def _with_their_draw(spec: TransferSpec, dataset: Dataset, draws: list[dict[str, Any] | None]) -> TransferSpec:
    shared = (draws[0] or {}) if all(draw == draws[0] for draw in draws) else {}
    if spec.per_class and shared.get("per_class") != spec.per_class:
        raise _refusal(
            "per_class",
            f"Not all these nets were trained on one draw of {spec.per_class[0]} images a class from this data set. "
            "Leave per_class out, or use fine-tune or scratch.",
        )
    if spec.test_share or ("test_share" in shared and _splits(spec, dataset)["split"] != "train"):
        return spec
    return _changed(spec, **shared)
