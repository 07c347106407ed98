import hashlib
from dataclasses import replace

import pytest

from convoy_platform.cli.describe import describe_comparison
from convoy_platform.papers.comparison import Score, Trained, comparison_row
from convoy_platform.papers.published import ILSVRC_CLASSES_SHA256, ILSVRC_IMAGES
from convoy_platform.recipes.library import build_spec, recipe_names
from convoy_platform.runs.records import DataFacts, InputModel
from convoy_platform.runs.states import Status
from convoy_workers.evaluation.protocols import Protocol

IMAGENET = DataFacts(
    fingerprint="", classes=1000, classes_sha256=ILSVRC_CLASSES_SHA256, splits=ILSVRC_IMAGES, short_side=None
)
DENSE = Score(27.5, 8.6, 50_000, Protocol(method="dense", scales=256), "val", IMAGENET, 370_370)


def origin(model):
    return InputModel(run=None, step=None, model={"name": model}, train_scale=(256, 256))


def trained(recipe="vgg-d", settings=None, **changes):
    spec = build_spec(recipe, [{"data": "imagenet"} | (settings or {})])
    return replace(Trained("vgg-d-00000000", Status.FINISHED, spec, IMAGENET, 370_370, origin("vgg-a")), **changes)


def test_a_like_result_gets_its_difference():
    row = comparison_row(trained(), DENSE)
    assert (row["comparable"], row["top1_difference"], row["top5_difference"]) == (True, 0.5, -0.2)
    assert (row["paper"]["table"], row["paper"]["top1_error"], row["reasons"]) == ("3", 27.0, [])
    assert "+0.50 / -0.20" in describe_comparison([row])


@pytest.mark.parametrize(
    ("recipe", "scales", "table", "top1_error"),
    [
        ("vgg-a-lrn", "256", "3", 29.7),
        ("vgg-d", "224,256,288", "4", 26.6),
        ("vgg-d-384", "384", "3", 26.8),
        ("vgg-e-multiscale", "384", "3", 25.5),
        ("vgg-e-multiscale", "256,384,512", "4", 24.8),
    ],
)
def test_the_row_follows_the_net_and_both_scales(recipe, scales, table, top1_error):
    row = comparison_row(trained(recipe), replace(DENSE, protocol=Protocol(method="dense", scales=scales)))
    assert (row["comparable"], row["paper"]["table"], row["paper"]["top1_error"]) == (True, table, top1_error)


@pytest.mark.parametrize(
    ("run", "score", "reason"),
    [
        (trained(), replace(DENSE, protocol=Protocol(method="center", scales=256)), "scored center at Q=256"),
        (trained(), replace(DENSE, protocol=Protocol(method="dense", scales=384)), "scored dense at Q=384"),
        (trained(), replace(DENSE, images=49_999), "49,999 val images"),
        (trained(), replace(DENSE, split="train"), "train images"),
        (trained(), replace(DENSE, step=5005), "not of the run's last checkpoint"),
        (trained(), None, "no score"),
        (trained(settings={"schedule.max_steps": 9}, last_step=9), replace(DENSE, step=9), "max_steps"),
        (trained(status=Status.STOPPED), DENSE, "stopped"),
        (trained(settings={"preset": "small"}), DENSE, "small preset"),
        (trained(settings={"model.width": 0.5}), DENSE, "width is 0.5"),
        (trained(settings={"augment.scale": 300}), DENSE, "S=300, not S=256"),
        (trained(data=IMAGENET.model_copy(update={"classes_sha256": ""})), DENSE, "classes are not"),
        (trained(data=IMAGENET.model_copy(update={"splits": {"train": 167}})), DENSE, "167 images"),
    ],
)
def test_an_unlike_result_gets_the_reason_and_no_difference(run, score, reason):
    row = comparison_row(run, score)
    assert (row["comparable"], row["top1_difference"], row["paper"]["top1_error"]) == (False, None, 27.0)
    (given,) = row["reasons"]
    assert reason in given


def test_departures_from_the_recipe_are_listed():
    run = trained(settings={"augment.scale": "256-512", "optim.lr": 0.02, "workers": 8}, warm_start=None)
    assert comparison_row(run, DENSE)["departures"][2:] == [
        "augment.scale is [256, 512], not [256, 256].",
        "optim.lr is 0.02, not 0.01.",
        "It starts from random weights, not vgg-a at S=256.",
    ]
    skipped_a_stage = trained("vgg-d-multiscale", warm_start=origin("vgg-d"))
    assert comparison_row(skipped_a_stage, DENSE)["departures"][-1].endswith("at S=256, not vgg-d at S=384.")


@pytest.mark.parametrize("recipe", recipe_names())
def test_every_recipe_has_a_row_to_reach(recipe):
    assert comparison_row(trained(recipe, {"preset": "small"}), None)["paper"]["table"] == "3"


def test_the_class_digest_is_ilsvrcs(shared_data):
    lines = (shared_data / "imagenet_meta" / "LOC_synset_mapping.txt").read_text().splitlines()
    assert hashlib.sha256("\n".join(line.split()[0] for line in lines).encode()).hexdigest() == ILSVRC_CLASSES_SHA256
