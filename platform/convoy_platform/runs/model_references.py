"""MODEL, as users type it: a run id, RUN@best, RUN@STEP, a weights file, hf:REPO or torchvision:NAME."""

from collections.abc import Sequence
from dataclasses import dataclass

from convoy_platform.runs import registry
from convoy_platform.runs.records import RUN_ID, InputModel, read_spec, run_folder
from convoy_platform.runs.states import UNSETTLED
from convoy_workers.data.packing.naming import some_of
from convoy_workers.errors import ConvoyError
from convoy_workers.models.config import ModelCard
from convoy_workers.storage import Location
from convoy_workers.training.checkpoints import RECORD_FILE, Checkpoint, best_checkpoint, scan_checkpoints

NETS_OF_TASKS = {"classify": "classifier", "localize": "localiser", "detect": "detector"}


@dataclass(frozen=True)
class ResolvedModel:
    reference: str
    """Pinned: RUN@STEP, an absolute path, or the name of a published net."""
    file: Location
    """In Convoy's own form."""
    card: ModelCard
    record: InputModel


def resolve_model(reference: str, must_have_ended: bool = False) -> ResolvedModel:
    # These import torch.
    from convoy_platform.weights.sources import find_weights
    from convoy_workers.models.weights import read_card

    run_id, _, choice = reference.partition("@")
    run, step = None, None
    if RUN_ID.fullmatch(run_id):
        if registry.current(run_id).status in UNSETTLED and must_have_ended and not choice:
            raise ConvoyError(f"{run_id} has not ended yet. Wait for it, or name a checkpoint as {run_id}@STEP.")
        checkpoint = choose_checkpoint(run_id, choice)
        run, step, file = run_id, checkpoint.step, checkpoint.weights
        pinned = f"{run}@{step}"
    else:
        pinned, file = find_weights(reference)
    card = read_card(file)
    recipe = getattr(read_spec(run_folder(run).attempt(1)), "recipe", None) if run else None
    record = InputModel(run=run, step=step, model=card.model, train_scale=card.train_scale, recipe=recipe)
    return ResolvedModel(pinned, file, card, record)


def resolve_ensemble(references: Sequence[str], task: str) -> list[ResolvedModel]:
    first, *others = models = [resolve_model(reference) for reference in references]
    for model in models:
        check_task(model.reference, model.card, task)
    for other in others:
        if other.card.classes != first.card.classes:
            raise ConvoyError(
                f"The nets of an ensemble need the same classes in the same order. {first.reference} has "
                f"{some_of(first.card.classes)}, and {other.reference} has {some_of(other.card.classes)}."
            )
    return models


def check_task(reference: str, card: ModelCard, task: str) -> None:
    """A localiser holds a whole classifier."""
    if (own := card.model.task) != task and (own, task) != ("localize", "classify"):
        mend = f"`convoy {task} train {reference}` makes one of it" if own == "classify" else f"Use `convoy {own} eval`"
        raise ConvoyError(f"{reference} is a {NETS_OF_TASKS[own]}, and not a {NETS_OF_TASKS[task]}. {mend}.")


def choose_checkpoint(run_id: str, choice: str) -> Checkpoint:
    checkpoints, broken = scan_checkpoints(run_folder(run_id))
    if not checkpoints:
        raise ConvoyError(f"{run_id} has no checkpoint.")
    choices = {str(checkpoint.step): checkpoint for checkpoint in checkpoints}
    if best := best_checkpoint(checkpoints):
        choices["best"] = best
    chosen = choices.get(choice) if choice else checkpoints[-1]
    if chosen is None:
        raise ConvoyError(f"{run_id} has no checkpoint '{choice}', only: {', '.join(choices)}.")
    # A save that never finished has no record. One that has was damaged afterwards, and may be the one meant.
    later = [] if choice else [folder for folder in broken if folder.uri > chosen.folder.uri]
    damaged = [folder for folder in later if (folder / RECORD_FILE).exists()]
    if damaged or not chosen.has_intact_weights():
        raise ConvoyError(
            f"The checkpoint in {damaged[-1] if damaged else chosen.folder} is damaged. "
            f"Name another as {run_id}@STEP, from: {', '.join(choices)}."
        )
    return chosen
