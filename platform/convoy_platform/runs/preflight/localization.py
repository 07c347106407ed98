from collections.abc import Sequence

from convoy_platform.papers.matching import choose_protocols, recipe_of
from convoy_platform.runs.model_references import resolve_ensemble
from convoy_platform.runs.preflight.common import Checked, check_cluster, check_labelling, data_notices, unboxed_notices
from convoy_platform.runs.preflight.evaluation import check_blacklist, check_classes, check_views, longest_image
from convoy_platform.runs.records import DataFacts
from convoy_platform.specs import LocalizeSpec
from convoy_workers.data.manifest import Dataset, open_dataset
from convoy_workers.data.packing.naming import some_of
from convoy_workers.data.subsets import split_for
from convoy_workers.errors import ConvoyError, blaming
from convoy_workers.evaluation.config import PAPER
from convoy_workers.evaluation.protocols import Protocol
from convoy_workers.localization.protocols import choose_views
from convoy_workers.models.config import ModelCard


def check_localization(spec: LocalizeSpec) -> Checked:
    with blaming("data"):
        dataset = open_dataset(spec.data)
        dataset.check_files(spec.split)
        check_labelling(dataset, "localize")
        split = split_for("localize", dataset, spec.split)
    check_cluster(spec)
    blacklist, files, notices = check_blacklist(spec.blacklist, dataset, spec.split)
    with blaming("models"):
        localizers = resolve_ensemble(spec.models, "localize")
    notices += check_classes(localizers[0], dataset, split)
    spec = check_localization_for(spec, dataset, [model.card for model in localizers])

    with blaming("classifiers"):
        classifiers = resolve_ensemble(spec.classifiers, "classify") if spec.classifiers else []
        if classifiers and (unknown := sorted({*localizers[0].card.classes} - {*classifiers[0].card.classes})):
            raise ConvoyError(f"{classifiers[0].reference} does not know the classes {some_of(unknown)}.")
    protocols, nets = spec.per_classifier, [model.record for model in classifiers]
    if protocols is None or len(protocols) != len(nets):
        protocols = choose_protocols(nets, PAPER if nets and all(map(recipe_of, nets)) else "center", None)
    for model, protocol in zip(classifiers, protocols, strict=True):
        check_views(model.card, protocol, longest_image(split))

    notices += unboxed_notices(dataset, "localize", [spec.split])
    pinned = {
        "data": str(dataset.folder),
        "models": tuple(model.reference for model in localizers),
        "classifiers": tuple(model.reference for model in classifiers),
        "per_classifier": protocols or None,
        "blacklist": blacklist,
    }
    notices += data_notices(dataset, max(map(max, spec.per_model or [[0]])))
    return Checked(spec.model_copy(update=pinned), DataFacts.of(dataset), [*localizers, *classifiers], notices, files)


def check_localization_for(spec: LocalizeSpec, dataset: Dataset, cards: Sequence[ModelCard]) -> LocalizeSpec:
    """What needs no weights."""
    method, usual = choose_views(spec, cards)
    if len(per_model := spec.per_model or usual) != len(cards):
        raise ConvoyError(f"per_model has scales for {len(per_model)} of the {len(cards)} models.")
    longest = longest_image(split_for("localize", dataset, spec.split))
    for card, scales in zip(cards, per_model, strict=True):
        check_views(card, Protocol.of(method, scales), longest)
    return spec.model_copy(update={"protocol": method, "per_model": per_model})
