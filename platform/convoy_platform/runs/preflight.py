"""All that can be refused before a job starts. Each check also pins down what the spec left open."""

from dataclasses import dataclass, field

from convoy_platform import environment
from convoy_platform.cluster.capacity import local_capacity, place
from convoy_platform.recipes.library import shipped_recipe
from convoy_platform.runs.model_references import ResolvedModel, resolve_model
from convoy_platform.runs.records import DataFacts
from convoy_platform.specs import ClusterJob, EvalSpec, TrainSpec
from convoy_workers.data.manifest import Dataset, open_dataset
from convoy_workers.errors import ConvoyError
from convoy_workers.evaluation.protocols import default_protocol
from convoy_workers.models.catalog import outline
from convoy_workers.models.initialization import layers_to_copy
from convoy_workers.training.start import model_card


@dataclass(frozen=True)
class Checked:
    spec: TrainSpec | EvalSpec
    data: DataFacts
    inputs: list[ResolvedModel]
    notices: list[str] = field(default_factory=list)


def check_training(spec: TrainSpec) -> Checked:
    dataset = check_training_can_run(spec)
    manifest = dataset.manifest
    if spec.model.classes not in (None, len(manifest.classes)):
        raise ConvoyError(
            f"model.classes is {spec.model.classes}, but {dataset.folder} has {len(manifest.classes)} classes. "
            "Leave model.classes unset, or pack the data with --classes."
        )
    if len(manifest.classes) < 2:
        raise ConvoyError(f"{dataset.folder} has a single class, and training needs two or more.")
    card = model_card(spec, manifest)
    outline(card.model, len(card.classes))

    inputs, notices = [], _data_notices(dataset, max(spec.augment.scale))
    about = shipped_recipe(spec.recipe).about if spec.recipe else None
    if spec.init.warm_start:
        inputs = [resolve_model(spec.init.warm_start, must_have_ended=True)]
        layers_to_copy(inputs[0].card, card, spec.init.keep_fresh)
    if about and about.fine_tunes and (not inputs or inputs[0].card.model.name != spec.model.name):
        raise ConvoyError(
            f"{spec.recipe} fine-tunes a trained {spec.model.name}. "
            f"Give a {about.starts_from} run with --set init.warm_start=RUN."
        )
    if about and about.starts_from and not inputs:
        notices.append(f"The paper starts this net from {about.starts_from}: --set init.warm_start=RUN does so.")
    if "val" not in manifest.splits:
        notices.append(
            "The data set has no val split, so no error is reported and plateaus are judged on training error."
        )

    init = spec.init.model_copy(update={"warm_start": inputs[0].reference if inputs else None})
    pinned = spec.model_copy(update={"data": str(dataset.folder), "model": card.model, "init": init})
    return Checked(pinned, DataFacts.of(dataset), inputs, notices)


def check_training_can_run(spec: TrainSpec) -> Dataset:
    """The checks that a resume repeats."""
    if spec.workers > spec.optim.batch_size:
        raise ConvoyError(
            f"{spec.workers} workers cannot share an optim.batch_size of {spec.optim.batch_size}. Use fewer workers."
        )
    dataset = open_dataset(spec.data)
    for split in ("train", *{"val"} & dataset.manifest.splits.keys()):
        dataset.check_files(split)
    check_room(spec)
    return dataset


def check_evaluation(spec: EvalSpec) -> Checked:
    dataset = open_dataset(spec.data)
    dataset.check_files(spec.split)
    check_room(spec)
    inputs = [resolve_model(reference) for reference in spec.models]
    for model in inputs:
        if model.card.classes != dataset.manifest.classes:
            raise ConvoyError(
                f"The {len(model.card.classes)} classes of {model.reference} are not the "
                f"{len(dataset.manifest.classes)} classes of {dataset.folder}, in the same order. "
                "Pack the data with --classes and the model's class list."
            )
    crops = {model.card.model.crop for model in inputs}
    if len(crops) > 1:
        raise ConvoyError(f"The nets of an ensemble need one crop size, not {sorted(crops)}.")
    usual_scales = {default_protocol(spec.protocol, model.card).scales for model in inputs}
    if spec.scales is None and len(usual_scales) > 1:
        raise ConvoyError("These nets were trained at different scales. Choose the test scales with --scales.")
    scales = spec.scales or usual_scales.pop()
    if min(scales) < max(crops):
        raise ConvoyError(f"The scale {min(scales)} is below the net's input of {max(crops)} pixels.")

    references = tuple(model.reference for model in inputs)
    pinned = spec.model_copy(update={"data": str(dataset.folder), "models": references, "scales": scales})
    return Checked(pinned, DataFacts.of(dataset), inputs, _data_notices(dataset, max(scales)))


def check_room(spec: ClusterJob) -> None:
    """Only the driver can see another cluster. It makes the same check there before it joins the queue."""
    if environment.cluster_name() == environment.EMBEDDED:
        place(spec, local_capacity())


def _data_notices(dataset: Dataset, largest_scale: int) -> list[str]:
    manifest, notices = dataset.manifest, []
    if manifest.short_side is not None and manifest.short_side < largest_scale:
        notices.append(
            f"Warning: these images were shrunk to a short side of {manifest.short_side} when packed, and this "
            f"job needs {largest_scale}. They will be enlarged, at a cost in accuracy."
        )
    if manifest.skipped:
        notices.append(f"{len(manifest.skipped)} damaged image(s) were left out when this data set was packed.")
    return notices
