import numpy as np

from convoy_platform.recipes.library import recipe_names, shipped_recipe
from convoy_platform.runs.model_references import ResolvedModel, resolve_model
from convoy_platform.runs.preflight.common import Checked, check_cluster, check_labelling, data_notices, unboxed_notices
from convoy_platform.runs.preflight.detection import check_proposals
from convoy_platform.runs.records import DataFacts, run_folder
from convoy_platform.runs.states import Status
from convoy_platform.runs.table import Row
from convoy_platform.specs import DoctorSpec, TrainingJob, TrainSpec
from convoy_workers.data.manifest import Dataset, open_dataset
from convoy_workers.data.packing.naming import some_of
from convoy_workers.data.subsets import SubsetConfig, has_val, split_for
from convoy_workers.errors import ConvoyError, blaming
from convoy_workers.models.config import ModelCard
from convoy_workers.training.checkpoints import list_checkpoints
from convoy_workers.training.config import BoxConfig
from convoy_workers.training.schedule import learning_rate, total_steps
from convoy_workers.versions import check_data_unchanged


def check_training(spec: TrainSpec | DoctorSpec) -> Checked:
    dataset = _check_training_can_run(spec)
    with blaming("init.warm_start"):
        inputs = [resolve_model(spec.init.warm_start, must_have_ended=True)] if spec.init.warm_start else []
    card = check_net(spec, dataset, inputs[0].card if inputs else None)

    task, notices = spec.model.task, data_notices(dataset, max(spec.augment.scale))
    with blaming("boxes.proposals"):
        splits = ["train", *["val"] * (has_val(dataset, task) and not spec.subset.holdout)]
        proposals, files, gaps = check_proposals(spec.boxes, dataset, splits)
    notices += gaps + (unboxed_notices(dataset, task, splits) if task != "classify" else [])
    if spec.recipe and (start := shipped_recipe(spec.recipe).about.starts_from) and not inputs:
        notices.append(f"The paper starts this net from {start}: --set init.warm_start=RUN does so.")
    if spec.subset.holdout:
        notices += filter(None, (_seen_by(model, dataset, spec.subset) for model in inputs))
    elif task != "classify":
        notices += ["The data set has no val split with boxes, so no score is reported."] * (not has_val(dataset, task))
    elif "val" not in dataset.manifest.splits:
        notices.append(
            "The data set has no val split, so no error is reported and plateaus are judged on training error."
        )
    elif untaught := _classes_only_in_val(dataset):
        notices.append(f"Warning: val has classes with no training image, always scored wrong: {some_of(untaught)}.")

    init = spec.init.model_copy(update={"warm_start": inputs[0].reference if inputs else None})
    boxes = spec.boxes.model_copy(update={"proposals": proposals})
    pinned = spec.model_copy(update={"data": str(dataset.folder), "model": card.model, "init": init, "boxes": boxes})
    return Checked(pinned, DataFacts.of(dataset), inputs, notices, files)


def has_seen_holdout(card: ModelCard, subset: SubsetConfig, dataset: Dataset) -> bool:
    images = dataset.describe_split("train").samples
    return any(learnt.reaches(subset, images) for learnt in card.subsets_of(dataset.fingerprint))


def _seen_by(warm_start: ResolvedModel, dataset: Dataset, subset: SubsetConfig) -> str | None:
    if has_seen_holdout(warm_start.card, subset, dataset):
        return (
            "Warning: the warm start has learnt from the held-out images, so their error is too low. "
            f"A start that was trained with --set subset.holdout={subset.holdout:g} has not."
        )
    if not warm_start.card.subsets_of(dataset.fingerprint) and {*warm_start.card.classes} & {*dataset.manifest.classes}:
        return "Warning: if the warm start was trained on the held-out images, their error is too low."
    return None


def check_net(spec: TrainingJob, dataset: Dataset, warm_start: ModelCard | None) -> ModelCard:
    """The checks that need only the manifest, and no weights."""
    # These import torch, which takes seconds, so only the jobs that need it do.
    from convoy_workers.models.catalog import check_scores, outline
    from convoy_workers.models.initialization import check_init
    from convoy_workers.models.warm_start import layers_to_copy
    from convoy_workers.training.start import model_card

    manifest = dataset.manifest
    check_labelling(dataset, spec.model.task)
    if spec.model.task == "localize" and not warm_start:
        raise ConvoyError("A localiser starts from a trained classifier. Give a MODEL, and not a recipe.")
    if spec.model.tuned == "fc" and not warm_start:
        raise ConvoyError("model.tuned=fc would keep random convolutions. Start from a MODEL, or tune all layers.")
    if spec.model.classes not in (None, len(manifest.classes)):
        raise ConvoyError(
            f"model.classes is {spec.model.classes}, but {dataset.folder} has {len(manifest.classes)} classes. "
            "Leave model.classes unset, or pack the data with --classes."
        )
    if len(manifest.classes) < 2 and spec.model.task != "detect":
        raise ConvoyError(f"{dataset.folder} has a single class, and training needs two or more.")
    card = model_card(spec, dataset, warm_start)
    with blaming("model.name"):
        check_scores(card.model, len(card.classes))
    check_init(outline(card.model, len(card.classes)), card.model.name, spec.init)

    about = shipped_recipe(spec.recipe).about if spec.recipe else None
    if warm_start:
        with blaming("init.warm_start"):
            layers_to_copy(warm_start, card, spec.init.keep_fresh)
    elif spec.init.keep_fresh:
        raise ConvoyError("init.keep_fresh has no meaning without init.warm_start.")
    if about and about.fine_tunes and (not warm_start or warm_start.model.name != spec.model.name):
        raise ConvoyError(
            f"{spec.recipe} fine-tunes a trained {spec.model.name}"
            f"{f', and the warm start is a {warm_start.model.name}' if warm_start else ''}. "
            f"Give a {about.starts_from} run with --set init.warm_start=RUN."
        )
    return card


def check_more_training(row: Row, spec: TrainSpec, has_changes: bool) -> list[str]:
    run, dataset = run_folder(row.id), _check_training_can_run(spec)
    check_data_unchanged(run, dataset)
    if not (checkpoints := list_checkpoints(run)):
        return []
    last, epoch_steps = checkpoints[-1], spec.epoch_steps(len(split_for(spec.model.task, dataset, "train")))
    end = total_steps(spec.schedule, epoch_steps)
    if last.step > end or (last.step == end and row.status == Status.FINISHED):
        limit = "max_steps" if spec.schedule.max_steps == end else "epochs"
        raise ConvoyError(
            f"{row.id} is at step {last.step}, and its schedule ends at {end}. "
            f"To train on, raise it with --set schedule.{limit}=N."
        )
    rate = learning_rate(spec, last.record.state, epoch_steps)
    return [f"The rate goes from {last.record.lr:.3g} to {rate:.3g}."] if has_changes and rate != last.record.lr else []


def _check_training_can_run(spec: TrainingJob) -> Dataset:
    """The checks that a resume repeats."""
    check_methods(spec)
    with blaming("data"):
        dataset = open_dataset(spec.data)
        for split in ("train", *{"val"} & dataset.manifest.splits.keys()):
            dataset.check_files(split)
        images = dataset.describe_split("train").samples
        if (task := spec.model.task) != "classify":
            images = len(split_for(task, dataset, "train"))
            if spec.schedule.kind == "plateau" and not (has_val(dataset, task) or spec.subset.holdout):
                raise ConvoyError("With nothing to validate on, no plateau shows. Set subset.holdout or schedule.kind.")
    if spec.subset.holdout and images < 2:
        raise ConvoyError("subset.holdout would leave no image to train on.")
    check_cluster(spec)
    return dataset


def check_methods(spec: TrainingJob) -> None:
    """The checks that need neither data nor a cluster."""
    if spec.workers > spec.optim.batch_size:
        raise ConvoyError(
            f"{spec.workers} workers cannot share an optim.batch_size of {spec.optim.batch_size}. Use fewer workers."
        )
    _check_head(spec)
    optim = spec.optim
    for key, is_set in (("optim.batch_norm", optim.batch_norm), ("schedule.resize", spec.schedule.resize)):
        if is_set and spec.model.name not in recipe_names():
            raise ConvoyError(f"{key} is for the papers' nets, and {spec.model.name} is not one. Leave it out.")
    if optim.batch_norm and spec.init.warm_start:
        raise ConvoyError(
            "Batch norm would rescale every layer of init.warm_start, and undo what it has learnt. "
            "Set optim.batch_norm=false and a lower optim.lr, or leave the warm start out."
        )
    if optim.batch_norm and (optim.batch_size < 2 * spec.workers or (optim.micro_batch or 3) < 3):
        raise ConvoyError(
            "optim.batch_norm needs two images or more in each pass: an optim.batch_size of twice the workers, "
            "and no optim.micro_batch below 3."
        )


def _check_head(spec: TrainingJob) -> None:
    model = spec.model
    if model.head != "classes" and not (spec.method and isinstance(spec, TrainSpec)):
        raise ConvoyError(f"model.head={model.head} is trained by `convoy {model.task} train`, and by nothing else.")
    unused = {
        "boxes": model.head == "classes" and spec.boxes != BoxConfig(),
        "model.per_class": model.per_class and model.task != "localize",
        "boxes.proposals": spec.boxes.proposals and model.head != "regions",
        "schedule.resize": spec.schedule.resize and model.head != "classes",
    }
    if key := next((key for key, is_unused in unused.items() if is_unused), None):
        raise ConvoyError(f"{key} has no meaning for {spec.method or 'a classifier'}. Leave it out.")


def _classes_only_in_val(dataset: Dataset) -> list[str]:
    labels = np.setdiff1d(dataset.open_split("val").index["label"], dataset.open_split("train").index["label"])
    return [dataset.manifest.classes[label] for label in labels]
