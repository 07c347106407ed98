"""What `convoy transfer` submits: one job for frozen features, or a training run and then the job that scores it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convoy_platform.recipes.layers import Layer, apply_layer
from convoy_platform.recipes.library import build_spec, recipe_names, shipped_recipe
from convoy_platform.recipes.methods import method_spec
from convoy_platform.runs.model_references import resolve_model
from convoy_platform.runs.preflight.transfer import check_is_unseen, check_transfer_for, with_a_draw
from convoy_platform.runs.records import read_spec, run_folder
from convoy_platform.specs import TrainSpec, TransferSpec, flatten, parse, parse_options, placement_of
from convoy_workers.data.manifest import open_dataset
from convoy_workers.errors import ConvoyError

FITTED = ("svm", "softmax", "own")
TRAINED = ("fine-tune", "scratch")
SPEC_FILE_SUFFIXES = (".yaml", ".yml", ".json")
FINE_TUNING_TEST_SHARE = 0.2
"""A user's own images are there to be learnt from, so a single split is not cut down to the papers' 30 a class."""


@dataclass(frozen=True)
class Training:
    spec: TrainSpec
    scoring: TransferSpec

    def scoring_of(self, run_id: str) -> TransferSpec:
        return self.scoring.model_copy(update={"models": (run_id,)})


def plan_transfer(options: Mapping[str, Any], training: Layer) -> TransferSpec | Training:
    """`options` are a TransferSpec's, with two more classifiers. `training` changes the run that those two start."""
    classifier = str(options.get("classifier", "svm")).strip().lower().replace("_", "-")
    if classifier not in FITTED + TRAINED:
        raise ConvoyError(f"There is no classifier '{classifier}'. Choose from: {', '.join(FITTED + TRAINED)}.")
    if classifier in TRAINED:
        return _plan_training(classifier, options, training)
    if training:
        raise ConvoyError(f"--set and --preset are for {' and '.join(TRAINED)}. With {classifier}, no net is trained.")
    return parse_options(TransferSpec, options)


def _plan_training(classifier: str, options: Mapping[str, Any], training: Layer) -> Training:
    """The scoring is checked now, so that no training is spent on one that would be refused."""
    # These import torch.
    from convoy_workers.models.catalog import BUILDERS
    from convoy_workers.training.start import model_card

    scoring = parse_options(TransferSpec, {**options, "classifier": "own"})
    if len(scoring.models) > 1 or scoring.fit_on != ("train",):
        raise ConvoyError(f"{classifier} trains one net on the train split. Give one MODEL, and no --fit-on.")
    if "data" in flatten(training):
        raise ConvoyError("Name the data set with --data alone.")
    dataset = open_dataset(scoring.data)
    if dataset.manifest.labelling != "class":
        raise ConvoyError(f"{classifier} needs one class an image, unlike {dataset.folder}. Use svm or softmax.")
    labels = dataset.open_split("train").index["label"]

    chosen = scoring.model_dump(include={"data", "seed", *placement_of(scoring)}, exclude_defaults=True)
    layers = [chosen, training]
    source = scoring.models[0]
    spec = method_spec(classifier, source, layers) if classifier == "fine-tune" else _from_scratch(source, layers)
    if (classifier == "fine-tune") != bool(spec.init.warm_start):
        raise ConvoyError("fine-tune starts from a trained MODEL, and scratch from random weights. Choose the other.")

    if "views" not in options and (classifier == "scratch" or spec.model.name not in BUILDERS):
        scoring = scoring.model_copy(update={"views": "center"})
    usual_share = spec.subset.holdout or (FINE_TUNING_TEST_SHARE if classifier == "fine-tune" else None)
    scoring = with_a_draw(parse(TransferSpec, scoring.model_dump() | placement_of(spec)), dataset, usual_share)
    if scoring.per_class:
        drawn = scoring.per_class[0] * len(np.unique(labels))
        spec = apply_layer(spec, {"subset.drawn": drawn, "subset.seed": scoring.seed})
    elif scoring.test_share:
        spec = apply_layer(spec, {"subset.holdout": scoring.test_share})
    scoring = check_transfer_for(scoring, dataset, [model_card(spec, dataset)])
    if spec.init.warm_start:
        check_is_unseen(scoring, dataset, resolve_model(spec.init.warm_start))
    return Training(_unsteered(spec, scoring, training), scoring)


def _unsteered(spec: TrainSpec, scoring: TransferSpec, training: Layer) -> TrainSpec:
    """Plateaus would be judged on the test images. With epochs of a step or two, they would also come at once."""
    if spec.schedule.kind != "plateau":
        return spec
    if "schedule.kind" not in flatten(training):
        return apply_layer(spec, {"schedule.kind": "fixed"})
    if scoring.test_share or (scoring.split == "val" and not spec.subset.holdout):
        raise ConvoyError("Plateaus would be judged on the test images. Choose another schedule.kind.")
    return spec


def _from_scratch(source: str, layers: list[Layer]) -> TrainSpec:
    """A recipe or spec file as it is. A MODEL by the recipe of its net, and at its own size whatever the preset."""
    if source in recipe_names() or Path(source).suffix.lower() in SPEC_FILE_SUFFIXES:
        return build_spec(source, layers)
    model = resolve_model(source)
    net, recipe = model.card.model, model.record.recipe
    if recipe not in recipe_names() or shipped_recipe(recipe).about.fine_tunes:
        recipe = net.name
    if recipe not in recipe_names():
        raise ConvoyError(f"No recipe ships for {net.name}. Give its spec file in place of {source}.")
    its_preset = model.record.run and getattr(read_spec(run_folder(model.record.run).attempt(1)), "preset", None)
    preset = next((layer["preset"] for layer in layers if layer.get("preset")), its_preset)
    return build_spec(recipe, [{"preset": preset}, {"model.width": net.width, "model.crop": net.crop}, *layers])
