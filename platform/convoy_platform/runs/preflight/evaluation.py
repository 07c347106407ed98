import json
from pathlib import Path

import numpy as np

from convoy_platform import environment
from convoy_platform.papers.matching import choose_protocols
from convoy_platform.runs.model_references import ResolvedModel, resolve_ensemble
from convoy_platform.runs.preflight.common import Checked, check_cluster, check_labelling, data_notices
from convoy_platform.runs.records import DataFacts
from convoy_platform.specs import EvalSpec
from convoy_workers.data.manifest import Dataset, PackedSplit, open_dataset
from convoy_workers.data.packing.naming import some_of
from convoy_workers.errors import ConvoyError, blaming
from convoy_workers.evaluation.cache_folder import bytes_of_posteriors
from convoy_workers.evaluation.config import BLACKLISTED_ROWS
from convoy_workers.evaluation.protocols import Protocol
from convoy_workers.models.config import ModelCard

MAX_BLACKLIST_BYTES = 100_000_000


def check_evaluation(spec: EvalSpec) -> Checked:
    with blaming("data"):
        dataset = open_dataset(spec.data)
        dataset.check_files(spec.split)
        check_labelling(dataset, "classify")
    check_cluster(spec)
    blacklist, files, notices = check_blacklist(spec.blacklist, dataset, spec.split)

    with blaming("models"):
        inputs, split = resolve_ensemble(spec.models, "classify"), dataset.open_split(spec.split)
    notices += check_classes(inputs[0], dataset, split)
    protocols = spec.per_model or choose_protocols([model.record for model in inputs], spec.protocol, spec.scales)
    longest = longest_image(split)
    for model, protocol in zip(inputs, protocols, strict=True):
        check_views(model.card, protocol, longest)

    pinned: dict[str, object] = {
        "data": str(dataset.folder),
        "models": tuple(model.reference for model in inputs),
        "per_model": protocols,
        "blacklist": blacklist,
    }
    views = sum(len(each.views) for each in protocols)
    posterior_bytes = views * bytes_of_posteriors(len(split), len(inputs[0].card.classes))
    if spec.cache and posterior_bytes > environment.cache_bytes():
        pinned["cache"] = False
        notices.append(f"Its posteriors take {posterior_bytes / 1e9:.3g} GB, over CONVOY_CACHE_GB, and are not kept.")
    notices += data_notices(dataset, max(protocol.scales[-1] for protocol in protocols))
    return Checked(spec.model_copy(update=pinned), DataFacts.of(dataset), inputs, notices, files)


@blaming("data")
def check_classes(model: ResolvedModel, dataset: Dataset, split: PackedSplit) -> list[str]:
    known = set(model.card.classes)
    labels = split.boxes.boxes["label"] if split.boxes else split.index["label"]
    present = [dataset.manifest.classes[label] for label in np.unique(labels)]
    if unknown := [name for name in present if name not in known]:
        raise ConvoyError(
            f"{dataset.folder} has classes that {model.reference} does not know: {some_of(unknown)}. "
            f"Its {len(known):,} classes are {some_of(model.card.classes)}."
        )
    if len(dataset.manifest.classes) >= len(known):
        return []
    return [f"The data set has {len(present):,} of the net's {len(known):,} classes. The net chooses among all."]


def longest_image(split: PackedSplit) -> tuple[int, int]:
    sizes = split.index[["width", "height"]]
    return sizes[np.abs(np.log(sizes["width"] / sizes["height"])).argmax()].tolist()


@blaming("protocol")
def check_views(card: ModelCard, protocol: Protocol, longest: tuple[int, int]) -> None:
    # These import torch, which takes seconds, so only the jobs that need it do.
    from convoy_workers.evaluation.views import Cutter
    from convoy_workers.models.catalog import outline

    net = outline(card.model, len(card.classes))
    for view in protocol.views:
        Cutter.of(view, net, card).resized(longest)


@blaming("blacklist")
def check_blacklist(given: str | None, dataset: Dataset, split: str) -> tuple[str | None, dict[str, bytes], list[str]]:
    """Its absolute path, the file that the run keeps, and notices."""
    if not given:
        return None, {}, []
    from convoy_workers.data.packing.scanning import SourceFile
    from convoy_workers.evaluation.blacklist import blacklisted_rows

    if not (file := Path(given).expanduser().resolve()).is_file():
        raise ConvoyError(f"There is no blacklist file at {file}.")
    if file.stat().st_size > MAX_BLACKLIST_BYTES:
        raise ConvoyError(f"{file} is over the {MAX_BLACKLIST_BYTES:,} bytes that a blacklist may have.")
    rows, unmatched = blacklisted_rows(SourceFile.on_disk(file), dataset.sample_names(split))
    notices = [f"The blacklist has lines that match no image of {split}: {some_of(unmatched)}."] if unmatched else []
    return str(file), {BLACKLISTED_ROWS: json.dumps(rows).encode()}, notices
