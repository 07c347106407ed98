import json
import math
from typing import Any

from convoy_platform.explaining import anatomy_of
from convoy_platform.runs import registry
from convoy_platform.runs.model_references import ResolvedModel, resolve_model
from convoy_platform.runs.preflight.common import Checked, check_cluster, data_notices
from convoy_platform.runs.preflight.explain_inputs import check_marks, find_class, read_image, read_parts
from convoy_platform.runs.records import RUN_ID, DataFacts, read_spec, recorded_attempts, run_folder
from convoy_platform.specs import ExplainSpec
from convoy_workers.data.manifest import Dataset, open_dataset
from convoy_workers.errors import ConvoyError, blaming
from convoy_workers.explain.config import MOST_EPOCHS, PROJECTING_VIEWS, TITLES_FILE, image_input, usual_window
from convoy_workers.storage import locate
from convoy_workers.training.checkpoints import list_checkpoints

MOST_FEATURES_IN_ALL = 1024
MOST_PROJECTIONS = 5000
MOST_POSITIONS = 128**2
OWN_NETS_VIEWS = "filters, occlusion, invariance, correspondence and activations"


def check_explain(spec: ExplainSpec) -> Checked:
    check_cluster(spec)
    with blaming("images"):
        images = [read_image(place) for place in spec.images]
    with blaming("models"):
        references = _checkpoints_to_follow(spec) if spec.view == "evolution" else spec.models
        inputs = [resolve_model(reference) for reference in references]
    card, rules = inputs[0].card, spec.rules
    pinned: dict[str, Any] = {
        "models": tuple(model.reference for model in inputs),
        "epochs": (),
        "images": tuple(str(locate(place)) for place in spec.images),
        "count": None if spec.features else spec.count or rules.count,
        **_square(spec, card.model.crop),
    }
    _check_nets(spec.model_copy(update=pinned), inputs)
    with blaming("true_classes"):
        classes = tuple(find_class(typed, card) for typed in spec.true_classes)
    pinned["true_classes"] = classes * len(images) if len(classes) == 1 else classes
    if spec.view == "correspondence":
        with blaming("parts"):
            marks = read_parts(spec.parts, spec.images) if spec.parts else spec.marks
            pinned |= {"parts": None, "marks": check_marks(marks, images, card)}

    notices = []
    if dataset := _dataset(spec, inputs[0]):
        split = spec.split or _usual_split(spec, dataset)
        with blaming("data"):
            dataset.check_files(split)
        pinned |= {"data": str(dataset.folder), "split": split, "sample": spec.sample or rules.sample}
        notices += data_notices(dataset, card.train_scale[0])
        if "true_classes" in rules.settings and not set(dataset.manifest.classes) <= set(card.classes):
            notices.append("Where the net does not know an image's class, its top class stands in.")
    files = {image_input(position): image.content for position, image in enumerate(images)}
    files[TITLES_FILE] = json.dumps(_titles(spec, inputs)).encode()
    return Checked(spec.model_copy(update=pinned), DataFacts.of(dataset) if dataset else None, inputs, notices, files)


def _checkpoints_to_follow(spec: ExplainSpec) -> tuple[str, ...]:
    if len(spec.models) > 1:
        if spec.epochs:
            raise ConvoyError("epochs chooses among one run's checkpoints. Name that run alone, or leave epochs out.")
        return spec.models
    if not RUN_ID.fullmatch(run_id := spec.models[0]):
        raise ConvoyError(
            f"evolution follows a run, or several weights of one net, and {run_id} is one set of weights."
        )
    registry.current(run_id)
    steps = {each.record.epoch: each.step for each in list_checkpoints(run_folder(run_id))}
    kept = f"{run_id} has checkpoints at these epochs: {', '.join(f'{epoch:.4g}' for epoch in steps) or 'none'}."
    mend = "Train with --set checkpoint.keep_epochs=1,2,5,10 to keep others."
    if missing := [epoch for epoch in spec.epochs if epoch not in steps]:
        raise ConvoyError(f"There is no checkpoint of epoch {missing[0]}. {kept} {mend}")
    epochs = sorted(spec.epochs or steps)
    if not 2 <= len(epochs) <= MOST_EPOCHS:
        advice = "Choose some with --epochs." if len(steps) > 1 else mend
        raise ConvoyError(f"evolution takes 2 to {MOST_EPOCHS} checkpoints. {kept} {advice}")
    return tuple(f"{run_id}@{steps[epoch]}" for epoch in epochs)


def _check_nets(spec: ExplainSpec, inputs: list[ResolvedModel]) -> None:
    anatomies = [anatomy_of(model.card.model, len(model.card.classes)) for model in inputs]
    shown = 0
    for anatomy in anatomies:
        with blaming("models"):
            if anatomy.graph is None and spec.view in PROJECTING_VIEWS:
                raise ConvoyError(
                    f"{spec.view} runs a net's layers in reverse, which Convoy can do for the papers' nets only. "
                    f"For {anatomy.name}, use {OWN_NETS_VIEWS}."
                )
            if anatomy.graph is None and spec.view == "filters" and spec.data:
                raise ConvoyError(
                    f"Convoy cannot tell where a feature of {anatomy.name} is rectified, and so not whether it is "
                    "silent. Leave the data set out, to count its filters by their weights."
                )
            if spec.view == "filters" and not anatomy.weighted:
                raise ConvoyError(f"{anatomy.name} has no Conv2d or Linear layer, and so no filters to show.")
            if spec.view == "evolution" and anatomy.layers != anatomies[0].layers:
                raise ConvoyError("evolution follows one net, and these differ in shape. deconvnet compares nets.")
        with blaming("layers"):
            layers = anatomy.chosen(spec)
        shown += sum(len(spec.features) or min(spec.count or 0, layer.features) for layer in layers)
    most = {"deconvnet": MOST_PROJECTIONS // 9, "evolution": MOST_PROJECTIONS}.get(spec.view, MOST_FEATURES_IN_ALL)
    if shown > most:
        raise ConvoyError(f"That makes {shown:,} features to draw, and the limit is {most:,}. Choose fewer.")


@blaming("window")
def _square(spec: ExplainSpec, crop: int) -> dict[str, int]:
    if "window" not in spec.rules.settings:
        return {}
    window = spec.window or usual_window(spec.view, crop)
    if window > crop:
        raise ConvoyError(f"The window of {window} pixels is larger than the net's input of {crop}.")
    if spec.view != "occlusion":
        return {"window": window}
    stride = spec.stride or math.ceil(window / 4)
    if stride > window:
        raise ConvoyError(f"A stride of {stride} would leave gaps between windows of {window}. Lower it.")
    if (positions := (math.ceil((crop - window) / stride) + 1) ** 2) > MOST_POSITIONS:
        raise ConvoyError(f"That makes {positions:,} positions, and the limit is {MOST_POSITIONS:,}. Raise the stride.")
    return {"window": window, "stride": stride}


@blaming("data")
def _dataset(spec: ExplainSpec, model: ResolvedModel) -> Dataset | None:
    if spec.data or spec.view not in PROJECTING_VIEWS:
        return open_dataset(spec.data) if spec.data else None
    if model.record.run is None:
        raise ConvoyError(f"{spec.view} searches a data set for strong activations. Name one with --data.")
    return open_dataset(getattr(read_spec(recorded_attempts(run_folder(model.record.run))[-1]), "data", ""))


def _usual_split(spec: ExplainSpec, dataset: Dataset) -> str:
    preferred = ("train", "val") if spec.view == "evolution" else ("val", "train")
    return next(name for name in (*preferred, *dataset.manifest.splits) if name in dataset.manifest.splits)


def _titles(spec: ExplainSpec, inputs: list[ResolvedModel]) -> list[str]:
    runs = {model.record.run for model in inputs}
    if spec.view == "evolution" and len(runs) == 1 and (run_id := runs.pop()):
        epochs = {each.step: each.record.epoch for each in list_checkpoints(run_folder(run_id))}
        if all(model.record.step in epochs for model in inputs):  # a run under way may just have pruned one
            return [f"epoch {epochs[model.record.step or 0]:.4g}" for model in inputs]
    is_named = (model.record.run or model.reference.startswith(("hf:", "torchvision:")) for model in inputs)
    titles = [m.reference if named else locate(m.reference).name for m, named in zip(inputs, is_named, strict=True)]
    return titles if len(set(titles)) == len(titles) else [model.reference for model in inputs]
