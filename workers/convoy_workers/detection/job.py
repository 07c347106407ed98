"""Scoring detectors, or a file of detections, as a job."""

import numpy as np

from convoy_workers.data.manifest import PackedSplit, open_dataset
from convoy_workers.data.relabelling import with_labels_of
from convoy_workers.data.subsets import split_for
from convoy_workers.detection.config import DETECTIONS_FILE, DetectConfig
from convoy_workers.detection.detector import Detector
from convoy_workers.detection.files import detections_csv
from convoy_workers.detection.found import read_table
from convoy_workers.detection.mean_ap import IGNORED, RIGHT, Judged, judge
from convoy_workers.detection.scoring import detect_split, shrinkage_of
from convoy_workers.evaluation.posteriors import prepare_for_scoring
from convoy_workers.examples import EXAMPLES_KEPT, example_of, rounded
from convoy_workers.models.weights import load_net
from convoy_workers.progress import counting_images
from convoy_workers.run_folder import AttemptFolder, Outcome
from convoy_workers.storage import patiently
from convoy_workers.task_scores import ClassScore, DrawnBox, TaskReport, finish
from convoy_workers.world import World


def detect(config: DetectConfig, attempt: AttemptFolder, world: World) -> Outcome:
    dataset, run = open_dataset(config.data), attempt.run
    split = split_for("detect", dataset, config.split)
    classes, names = dataset.manifest.classes, dataset.manifest.class_names
    if config.detections:
        found, protocol, method = read_table(run.inputs / DETECTIONS_FILE), config.detections.rpartition("/")[2], "file"
        found = found[np.isin(found["row"], split.source_rows)]
        found["row"] = np.searchsorted(split.source_rows, found["row"])
    else:
        nets = [load_net(run.input_weights(position)) for position in range(len(config.models))]
        detector = Detector([(prepare_for_scoring(net, world), card) for net, card in nets], config, world)
        classes, names = nets[0][1].classes, nets[0][1].class_names
        split, protocol, method = with_labels_of(classes, dataset, split), detector.protocol, nets[0][1].model.head
        with counting_images(attempt, world.rank, world.size, "detecting", len(split)) as on_progress:
            found = detect_split(detector, split, run, on_progress)
    if not world.is_leader:
        return Outcome(status="finished")

    assert split.boxes is not None and config.rule, "submit fills it in"
    judged = judge(found, split.boxes, config.rule, shrinkage_of(dataset, split))
    written = judged.found.copy()
    written["row"] = split.source_rows[written["row"]]
    table = detections_csv(written, classes, dataset, config.split)
    patiently(lambda: attempt.detections.write(table))
    report = _report(judged, split, classes, names, dataset.sample_names(config.split))
    about = {"data": config.data, "split": config.split, "models": [*config.models]}
    outcome = finish(attempt, [judged.score(protocol, method=method)], report, **about)
    return outcome.model_copy(update={"result": outcome.result | {"detections": str(attempt.detections)}})


def _report(
    judged: Judged, split: PackedSplit, classes: list[str], names: list[str], image_names: list[str]
) -> TaskReport:
    found, objects = judged.found, judged.truth.boxes
    counts = np.bincount(objects["label"][~objects["difficult"]], minlength=len(classes))
    scores = [
        ClassScore(id=classes[label], name=names[label], count=counts[label], value=value)
        for label, value in judged.by_class().items()
    ]
    # Scores are on no fixed scale. So each class shows as many of its surest detections as it has objects.
    is_drawn = np.zeros(len(found), bool)
    for label in np.flatnonzero(counts):
        own = np.flatnonzero((found["label"] == label) & (judged.verdicts != IGNORED))
        is_drawn[own[np.argsort(-found["score"][own], kind="stable")[: counts[label]]]] = True
    examples = []
    for row in range(min(EXAMPLES_KEPT, len(split))):
        shown = is_drawn & (found["row"] == row)
        boxes = (
            DrawnBox(
                name=names[box["label"]],
                corners=rounded(box["corners"]),
                score=box["score"],
                verdict="right" if verdict == RIGHT else "wrong",
            )
            for box, verdict in zip(found[shown], judged.verdicts[shown], strict=True)
        )
        examples.append(example_of(split, row, image_names[split.source_rows[row]], names, boxes))
    return TaskReport(classes=sorted(scores, key=lambda each: each.value), examples=examples)
