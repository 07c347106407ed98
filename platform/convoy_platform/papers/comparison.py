"""A run's result beside the paper's row. A difference is given only when the two measure the same thing."""

from dataclasses import asdict, dataclass
from typing import Any

from convoy_platform.papers.published import (
    ILSVRC_CLASSES_SHA256,
    ILSVRC_IMAGES,
    PublishedRow,
    published_rows,
    scale_label,
)
from convoy_platform.recipes.library import shipped_recipe
from convoy_platform.runs import registry
from convoy_platform.runs.records import (
    DataFacts,
    InputModel,
    read_run_record,
    read_spec,
    recorded_attempts,
    run_folder,
)
from convoy_platform.runs.states import Status
from convoy_platform.specs import EvalSpec, TrainSpec, differences
from convoy_workers.errors import ConvoyError
from convoy_workers.evaluation.protocols import Protocol, default_protocol
from convoy_workers.run_folder import Outcome
from convoy_workers.training.checkpoints import Checkpoint, list_checkpoints

# Settings that bear on the result. The rest only say where and how fast it is computed.
RECIPE_KEYS = ("model.dropout", "init.scheme", "init.keep_fresh", "augment.", "optim.", "schedule.")


@dataclass(frozen=True)
class Score:
    top1_error: float
    top5_error: float
    images: int
    protocol: Protocol
    split: str
    data: DataFacts
    step: int
    evaluation: str | None = None
    """None for the score taken during training."""


@dataclass(frozen=True)
class Trained:
    id: str
    status: Status
    spec: TrainSpec
    data: DataFacts
    last_step: int | None
    warm_start: InputModel | None


def compare(run_ids: list[str]) -> list[dict[str, Any]]:
    """For a training run, a row for each published protocol that its last checkpoint was scored by, or else
    one for its latest score. For an evaluation, the row of that score."""
    evaluations = _finished_evaluations()
    rows = []
    for run_id in run_ids:
        if "@" in run_id:
            raise ConvoyError(f"Score that checkpoint with `convoy eval {run_id}`, and compare the evaluation's id.")
        if registry.current(run_id).kind == "train":
            rows += _rows_of_training(run_id, [score for scored, score in evaluations if scored == run_id])
            continue
        found = [(scored, score) for scored, score in evaluations if score.evaluation == run_id]
        if not found:
            raise ConvoyError(f"{run_id} is neither a training run nor a finished evaluation of a single run.")
        rows += [comparison_row(_read_training(scored)[0], score) for scored, score in found]
    return rows


def comparison_row(run: Trained, score: Score | None) -> dict[str, Any]:
    paper = _exact_row(run, score) or _target_row(run)
    reasons = _why_not_comparable(run, score, paper)
    compared = score is not None and paper is not None and not reasons
    return {
        "run": run.id,
        "model": run.spec.model.name,
        "train_scale": scale_label(run.spec.augment.scale),
        "step": score.step if score else run.last_step,
        "evaluation": score and score.evaluation,
        "protocol": score and str(score.protocol),
        "split": score and score.split,
        "images": score and score.images,
        "top1_error": score and score.top1_error,
        "top5_error": score and score.top5_error,
        "paper": paper and asdict(paper) | {"protocol": paper.protocol},
        "comparable": compared,
        **{
            f"{top}_difference": round(getattr(score, f"{top}_error") - getattr(paper, f"{top}_error"), 3)
            if compared
            else None
            for top in ("top1", "top5")
        },
        "reasons": reasons,
        "departures": _departures(run),
    }


def _rows_of_training(run_id: str, evaluations: list[Score]) -> list[dict[str, Any]]:
    run, last = _read_training(run_id)
    scores = [score for score in evaluations if score.step == run.last_step]
    if last and (tally := last.record.validation):
        protocol = default_protocol("center", run.spec.augment.scale)
        scores.insert(0, Score(tally.top1_error, tally.top5_error, tally.images, protocol, "val", run.data, last.step))
    rows = [comparison_row(run, score) for score in scores] or [comparison_row(run, None)]
    comparable = {row["protocol"]: row for row in rows if row["comparable"]}
    # Otherwise, the latest of those that come closest. A score on the training images never stands in.
    closest = min(reversed(rows), key=lambda row: (row["split"] != "val", len(row["reasons"])))
    return list(comparable.values()) or [closest]


def _read_training(run_id: str) -> tuple[Trained, Checkpoint | None]:
    status, folder = registry.current(run_id).status, run_folder(run_id)
    record, spec = read_run_record(folder), read_spec(recorded_attempts(folder)[-1])
    assert isinstance(spec, TrainSpec) and record.data is not None
    last = next(reversed(list_checkpoints(folder)), None)
    source = record.inputs[0] if record.inputs else None
    return Trained(run_id, status, spec, record.data, last.step if last else None, source), last


def _finished_evaluations() -> list[tuple[str, Score]]:
    """Oldest first, each with the run that it scored."""
    found = []
    for row in registry.all_current():
        if row.kind == "eval" and row.status == Status.FINISHED:
            folder = run_folder(row.id)
            record, attempt = read_run_record(folder), folder.attempt(row.attempt)
            spec, (scored, *others) = read_spec(attempt), record.inputs
            if scored.run and scored.step is not None and not others:
                assert isinstance(spec, EvalSpec) and spec.scales and record.data
                result = Outcome.model_validate_json(attempt.outcome.read()).result
                figures = (result["top1_error"], result["top5_error"], result["images"])
                protocol = Protocol(method=spec.protocol, scales=tuple(sorted(spec.scales)))
                found.append((scored.run, Score(*figures, protocol, spec.split, record.data, scored.step, row.id)))
    return found


def _rows_for(model: str, train_scale: tuple[int, int]) -> list[PublishedRow]:
    return [row for row in published_rows() if (row.model, row.train_scale) == (model, scale_label(train_scale))]


def _exact_row(run: Trained, score: Score | None) -> PublishedRow | None:
    rows = _rows_for(run.spec.model.name, run.spec.augment.scale)
    return next((row for row in rows if score and row.protocol == str(score.protocol)), None)


def _target_row(run: Trained) -> PublishedRow | None:
    """The row that the run's own scale has, or failing that the one that its recipe aims at."""
    name = run.spec.model.name
    rows = _rows_for(name, run.spec.augment.scale)
    if not rows and run.spec.recipe:
        recipe = shipped_recipe(run.spec.recipe)
        rows = [row for row in _rows_for(name, recipe.spec.augment.scale) if row.table == recipe.about.table]
    return next(iter(rows), None)


def _why_not_comparable(run: Trained, score: Score | None, paper: PublishedRow | None) -> list[str]:
    spec, reasons = run.spec, []
    if paper is None:
        reasons.append(f"No paper reports {spec.model.name} trained at S={scale_label(spec.augment.scale)}.")
    if spec.preset:
        reasons.append(f"It was trained with the {spec.preset} preset.")
    elif (spec.model.width, spec.model.crop) != (1, 224):
        reasons.append(f"Its width is {spec.model.width:g} and its crop {spec.model.crop}, not 1 and 224.")
    elif paper and paper.train_scale != scale_label(spec.augment.scale):
        reasons.append(f"It was trained at S={scale_label(spec.augment.scale)}, not S={paper.train_scale}.")
    if run.data.classes_sha256 != ILSVRC_CLASSES_SHA256:
        reasons.append(f"Its {run.data.classes:,} classes are not the 1,000 of ILSVRC-2012.")
    elif run.data.splits["train"] != ILSVRC_IMAGES["train"]:
        reasons.append(f"It was trained on {run.data.splits['train']:,} images, not {ILSVRC_IMAGES['train']:,}.")
    if run.status != Status.FINISHED:
        reasons.append(f"The run is {run.status}, not finished.")
    elif run.last_step == spec.schedule.max_steps:
        reasons.append(f"schedule.max_steps ended it at step {run.last_step}.")
    if score is None:
        return [*reasons, f"Its last checkpoint has no score. Run `convoy eval {run.id} --data DEST`."]
    if score.step != run.last_step:
        reasons.append(f"The score is of step {score.step}, not of the run's last checkpoint.")
    if (score.split, score.images) != ("val", ILSVRC_IMAGES["val"]):
        reasons.append(f"It was scored on {score.images:,} {score.split} images, not the 50,000 val images.")
    if paper and paper.protocol != str(score.protocol):
        reasons.append(f"It was scored {score.protocol}, and the paper's row {paper.protocol}.")
    return reasons


def _departures(run: Trained) -> list[str]:
    """Where the training differs from the paper's. These explain a difference, and do not forbid one."""
    if run.spec.recipe is None:
        return ["It does not come from a shipped recipe."]
    recipe = shipped_recipe(run.spec.recipe)
    departures = [*recipe.about.departures]
    departures += [
        f"{key} is {new}, not {old}."
        for key, (old, new) in differences(recipe.spec, run.spec).items()
        if key.startswith(RECIPE_KEYS) and key != "optim.micro_batch"
    ]
    source = shipped_recipe(recipe.about.starts_from).spec if recipe.about.starts_from else None
    expected = _origin(source.model.name, source.augment.scale) if source else "random weights"
    actual = _origin(run.warm_start.model.name, run.warm_start.train_scale) if run.warm_start else "random weights"
    if actual != expected:
        departures.append(f"It starts from {actual}, not {expected}.")
    if run.data.short_side:
        departures.append(f"Its images were shrunk to a short side of {run.data.short_side} when packed.")
    return departures


def _origin(model: str, train_scale: tuple[int, int]) -> str:
    return f"{model} at S={scale_label(train_scale)}"
