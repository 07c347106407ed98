"""All that can be refused before a job starts. Each check also pins down what the spec left open."""

from dataclasses import dataclass, field

import numpy as np

from convoy_platform import environment
from convoy_platform.cluster.capacity import local_capacity, place
from convoy_platform.cluster.launch import check_launch
from convoy_platform.recipes.library import shipped_recipe
from convoy_platform.runs.model_references import ResolvedModel, resolve_model
from convoy_platform.runs.records import DataFacts, check_data_unchanged, run_folder
from convoy_platform.runs.states import Status
from convoy_platform.runs.table import Row
from convoy_platform.specs import ClusterJob, EvalSpec, JobSpec, PackSpec, TrainSpec, differences
from convoy_workers.data.manifest import Dataset, open_dataset
from convoy_workers.data.order import steps_per_epoch
from convoy_workers.data.packing.naming import some_of
from convoy_workers.errors import ConvoyError
from convoy_workers.evaluation.protocols import default_protocol
from convoy_workers.storage import locate
from convoy_workers.training.checkpoints import list_checkpoints
from convoy_workers.training.schedule import learning_rate, total_steps

# These decide which batches a run sees or what its weights mean, so a resume cannot change them.
FIXED_FOR_A_RUN = ("kind", "recipe", "preset", "seed", "model.", "init.", "augment.", "optim.batch_size")
FREE_IN_ANY_JOB = ("workers", "resources.", "threads")


@dataclass(frozen=True)
class Checked:
    spec: JobSpec
    data: DataFacts | None = None
    inputs: list[ResolvedModel] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def check_job(spec: JobSpec) -> Checked:
    if isinstance(spec, PackSpec):
        return _check_packing(spec)
    return _check_training(spec) if isinstance(spec, TrainSpec) else _check_evaluation(spec)


def check_resume(row: Row, before: JobSpec, spec: JobSpec) -> list[str]:
    """Returns what the run's log should say of the changes."""
    changed = differences(before, spec)
    if isinstance(spec, TrainSpec):
        refused = [key for key in changed if key.startswith(FIXED_FOR_A_RUN)]
    else:
        refused = [key for key in changed if not key.startswith(FREE_IN_ANY_JOB)]
    if refused:
        mend = f" --set init.warm_start={row.id} starts it from these weights." if isinstance(spec, TrainSpec) else ""
        raise ConvoyError(f"A resume cannot change {', '.join(refused)}. Submit a new run.{mend}")
    notices = [f"Changed {key} from {old} to {new}." for key, (old, new) in changed.items()]
    if isinstance(spec, TrainSpec):
        return notices + _check_more_training(row, spec, bool(changed))
    if row.status == Status.FINISHED:
        raise ConvoyError(f"{row.id} has finished.")
    if isinstance(spec, PackSpec):
        _check_packing(spec)
    else:
        _check_cluster(spec)
    return notices


def _check_more_training(row: Row, spec: TrainSpec, has_changes: bool) -> list[str]:
    run, dataset = run_folder(row.id), _check_training_can_run(spec)
    check_data_unchanged(run, dataset)
    if not (checkpoints := list_checkpoints(run)):
        return []
    last, epoch_steps = checkpoints[-1], steps_per_epoch(dataset.describe_split("train").samples, spec.optim.batch_size)
    end = total_steps(spec.schedule, epoch_steps)
    if last.step > end or (last.step == end and row.status == Status.FINISHED):
        limit = "max_steps" if spec.schedule.max_steps == end else "epochs"
        raise ConvoyError(
            f"{row.id} is at step {last.step}, and its schedule ends at {end}. "
            f"To train on, raise it with --set schedule.{limit}=N."
        )
    rate = learning_rate(spec, last.record.state, epoch_steps)
    return [f"The rate goes from {last.record.lr:.3g} to {rate:.3g}."] if has_changes and rate != last.record.lr else []


def _check_packing(spec: PackSpec) -> Checked:
    from convoy_workers.data.packing.pack import check_pack

    check_pack(spec)
    paths = {key: getattr(spec, key) for key in ("source", "dest", "classes", "labels")}
    return Checked(spec.model_copy(update={key: str(locate(path)) for key, path in paths.items() if path}))


def _check_training(spec: TrainSpec) -> Checked:
    # These import torch, which takes seconds, so only the jobs that need it do.
    from convoy_workers.models.catalog import outline
    from convoy_workers.models.initialization import layers_to_copy
    from convoy_workers.training.start import model_card

    dataset = _check_training_can_run(spec)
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
    elif spec.init.keep_fresh:
        raise ConvoyError("init.keep_fresh has no meaning without init.warm_start.")
    if about and about.fine_tunes and (not inputs or inputs[0].card.model.name != spec.model.name):
        raise ConvoyError(
            f"{spec.recipe} fine-tunes a trained {spec.model.name}"
            f"{f', and the warm start is a {inputs[0].card.model.name}' if inputs else ''}. "
            f"Give a {about.starts_from} run with --set init.warm_start=RUN."
        )
    if about and about.starts_from and not inputs:
        notices.append(f"The paper starts this net from {about.starts_from}: --set init.warm_start=RUN does so.")
    if "val" not in manifest.splits:
        notices.append(
            "The data set has no val split, so no error is reported and plateaus are judged on training error."
        )

    elif untaught := _classes_only_in_val(dataset):
        notices.append(f"Warning: val has classes with no training image, always scored wrong: {some_of(untaught)}.")

    init = spec.init.model_copy(update={"warm_start": inputs[0].reference if inputs else None})
    pinned = spec.model_copy(update={"data": str(dataset.folder), "model": card.model, "init": init})
    return Checked(pinned, DataFacts.of(dataset), inputs, notices)


def _check_training_can_run(spec: TrainSpec) -> Dataset:
    """The checks that a resume repeats."""
    if spec.workers > spec.optim.batch_size:
        raise ConvoyError(
            f"{spec.workers} workers cannot share an optim.batch_size of {spec.optim.batch_size}. Use fewer workers."
        )
    dataset = open_dataset(spec.data)
    for split in ("train", *{"val"} & dataset.manifest.splits.keys()):
        dataset.check_files(split)
    _check_cluster(spec)
    return dataset


def _check_evaluation(spec: EvalSpec) -> Checked:
    dataset = open_dataset(spec.data)
    dataset.check_files(spec.split)
    _check_cluster(spec)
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
    usual_scales = {default_protocol(spec.protocol, model.card.train_scale).scales for model in inputs}
    if spec.scales is None and len(usual_scales) > 1:
        raise ConvoyError("These nets were trained at different scales. Choose the test scales with --scales.")
    scales = spec.scales or usual_scales.pop()
    if min(scales) < max(crops):
        raise ConvoyError(f"The scale {min(scales)} is below the net's input of {max(crops)} pixels.")

    references = tuple(model.reference for model in inputs)
    pinned = spec.model_copy(update={"data": str(dataset.folder), "models": references, "scales": scales})
    return Checked(pinned, DataFacts.of(dataset), inputs, _data_notices(dataset, max(scales)))


def _check_cluster(spec: ClusterJob) -> None:
    check_launch()
    # Only the driver can see another cluster. It makes the same check there before it joins the queue.
    if environment.cluster_name() == environment.EMBEDDED:
        place(spec, local_capacity())


def _classes_only_in_val(dataset: Dataset) -> list[str]:
    labels = np.setdiff1d(dataset.open_split("val").index["label"], dataset.open_split("train").index["label"])
    return [dataset.manifest.classes[label] for label in labels]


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
