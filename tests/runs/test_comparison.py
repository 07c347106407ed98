import csv
import hashlib
import io
from dataclasses import replace

import pytest

from convoy_platform.papers.comparison import comparison_row, rows_of_training
from convoy_platform.papers.matching import choose_protocols
from convoy_platform.papers.published import ILSVRC_CLASSES_SHA256, ILSVRC_IMAGES, published_rows
from convoy_platform.papers.results import Score, Trained
from convoy_platform.papers.tables import comparison_table
from convoy_platform.recipes.library import build_spec, recipe_names, shipped_recipe
from convoy_platform.runs.records import DataFacts, InputModel
from convoy_platform.runs.states import Status
from convoy_platform.tables import Figure, Table
from convoy_workers.evaluation.protocols import describe_protocols
from convoy_workers.evaluation.results import Tally
from tests.command import convoy

IMAGENET = DataFacts(
    fingerprint="", classes=1000, classes_sha256=ILSVRC_CLASSES_SHA256, splits=ILSVRC_IMAGES, short_side=None
)
TALLY = Tally(images=50_000, top1_wrong=13_750, top5_wrong=4_300)


def origin(model):
    return InputModel(run=None, step=None, model={"name": model}, train_scale=(256, 256))


def trained(recipe="vgg-d", settings=None, number=0, **changes):
    spec = build_spec(recipe, [{"data": "imagenet"} | (settings or {})])
    return replace(Trained(f"run-{number:08}", Status.FINISHED, spec, IMAGENET, 370_370, origin("vgg-a")), **changes)


def score_of(runs, methods="paper", scales=None, **changes):
    nets = tuple(run.net for run in runs)
    return replace(
        Score(nets, choose_protocols(nets, methods, scales), TALLY, "val", IMAGENET, "imagenet", "eval-0"), **changes
    )


def compared(runs, *protocol, **changes):
    score = score_of(runs, *protocol, **changes)
    return comparison_row(score.nets, score, {run.id: run for run in runs})


def several(*recipes, **settings):
    return [trained(recipe, settings, number) for number, recipe in enumerate(recipes)]


def test_a_like_result_gets_its_difference_and_whether_chance_explains_it():
    row = compared([trained()])
    assert (row["comparable"], row["top1_difference"], row["top5_difference"]) == (True, 0.5, -0.2)
    assert (row["top1_within_interval"], row["top5_within_interval"]) == (False, True)
    assert (row["paper"]["table"], row["paper"]["top1_error"], row["reasons"]) == ("3", 27.0, [])
    for form in ("text", "markdown", "latex"):
        text = comparison_table([row], form).render(form)
        assert "27.50 (27.11 to 27.89)" in text and "+0.50, outside interval" in text and "Xavier" in text
    (line,) = csv.DictReader(io.StringIO(comparison_table([row], "csv").render("csv")))
    assert (line["top5_difference"], line["top5_within_interval"], line["top1_paper"]) == ("-0.200", "True", "27.000")


@pytest.mark.parametrize(
    ("recipes", "protocol", "source", "top5_error"),
    [
        (["vgg-a-lrn"], ["dense"], "vgg 3", 10.5),
        (["vgg-d"], ["dense", "288,256,224"], "vgg 4", 8.6),
        (["vgg-d-384"], ["dense"], "vgg 3", 8.7),
        (["vgg-e-multiscale"], ["dense"], "vgg 3", 8.0),
        (["vgg-e-multiscale"], ["dense", "256,384,512"], "vgg 4", 7.5),
        (["vgg-e-multiscale"], ["multi-crop"], "vgg 5", 7.4),
        (["vgg-e-multiscale"], ["multi-crop+dense"], "vgg 5", 7.1),
        (["vgg-e-multiscale", "vgg-d-multiscale"], ["multi-crop"], "vgg 6", 7.2),
        (["vgg-e-multiscale", "vgg-d-multiscale"], ["paper"], "vgg 6", 6.8),
        (
            ["vgg-c", "vgg-d", "vgg-e", "vgg-c-384", "vgg-d-384", "vgg-e-384", "vgg-d-multiscale"],
            ["paper"],
            "vgg 6",
            7.5,
        ),
        (["alexnet"], ["ten-crop"], "alexnet 2", 18.2),
        (["alexnet"] * 5, ["paper"], "alexnet 2", 16.4),
        (["alexnet-replica"], ["paper"], "zfnet 3", 18.1),
        (["alexnet-no3467"], ["paper"], "zfnet 3", 50.1),
        (["zfnet-wide", *["zfnet"] * 5], ["paper"], "zfnet 2", 14.7),
        (["googlenet"], ["center"], "googlenet 3", 10.07),
        (["googlenet"], ["ten-crop"], "googlenet 3", 9.15),
        (["googlenet"], ["paper"], "googlenet 3", 7.89),
        (["googlenet"] * 7, ["144-crop"], "googlenet 3", 6.67),
        (["overfeat-fast"], ["coarse-stride", "245"], "overfeat 2", 17.12),
        (["overfeat-fast"], ["fine-stride"], "overfeat 2", 16.27),
        (["overfeat-fast"], ["paper"], "overfeat 2", 16.27),
        (["overfeat-accurate"], ["paper"], "overfeat 2", 14.18),
        (["overfeat-fast"] * 7, ["paper"], "overfeat 2", 13.86),
    ],
)
def test_the_row_follows_the_nets_and_the_protocol(recipes, protocol, source, top5_error):
    row = compared(several(*recipes), *protocol)
    assert (row["reasons"], "{paper} {table}".format(**row["paper"]), row["paper"]["top5_error"]) == (
        [],
        source,
        top5_error,
    )
    assert (row["top1_difference"] is None) == source.startswith("googlenet")


@pytest.mark.parametrize(
    ("run", "score", "reason"),
    [
        (trained(), {"methods": "center"}, "scored center at Q=256"),
        (trained(), {"methods": "dense", "scales": [384]}, "scored dense at Q=384"),
        (trained(), {"tally": TALLY.model_copy(update={"images": 48_238})}, "48,238 val images"),
        (trained(), {"split": "train"}, "train images"),
        (trained(), {"data": IMAGENET.model_copy(update={"classes_sha256": ""})}, "not ILSVRC-2012's"),
        (trained(), {"nets": (trained(last_step=5005).net,)}, "not of the run's last checkpoint"),
        (trained(), {"nets": (origin("vgg-d"),)}, "not from a run"),
        (trained(settings={"schedule.max_steps": 9}, last_step=9), {}, "max_steps"),
        (trained(status=Status.STOPPED), {}, "stopped"),
        (trained(settings={"preset": "small"}), {}, "small preset"),
        (trained(settings={"model.width": 0.5}), {}, "width is 0.5"),
        (trained(settings={"augment.scale": 260}), {}, "S=260, not S=256"),
        (trained(data=IMAGENET.model_copy(update={"classes_sha256": ""})), {}, "classes are not"),
        (trained(data=IMAGENET.model_copy(update={"splits": {"train": 167}})), {}, "167 images"),
    ],
)
def test_an_unlike_result_gets_the_reason_and_no_difference(run, score, reason):
    row = compared([run], **score)
    assert (row["comparable"], row["top1_difference"], row["paper"]["top1_error"]) == (False, None, 27.0)
    (given,) = row["reasons"]
    assert reason in given


@pytest.mark.parametrize(
    ("runs", "reason"),
    [
        (several("alexnet", "alexnet"), "No paper gives an error for an ensemble of 2"),
        ([trained("alexnet")] * 5, "come from one run"),
        (several("vgg-b-5x5"), "No paper gives an error"),
    ],
)
def test_an_ensemble_or_net_that_no_paper_has_is_not_compared(runs, reason):
    (given,) = compared(runs)["reasons"]
    assert reason in given


def test_a_run_shows_each_published_protocol_of_its_last_checkpoint():
    run = trained(validation=TALLY)
    assert "no score" in rows_of_training(trained(), [])[0]["reasons"][0]
    assert [row["protocol"] for row in rows_of_training(run, [])] == ["center at Q=256"]
    scores = [score_of([run], "dense", scales) for scales in ("256", "224,256,288", "300", "256")]
    scores += [score_of([trained(last_step=5)]), score_of([run], split="train"), score_of([run, run])]
    assert [row["protocol"] for row in rows_of_training(run, scores)] == ["dense at Q=256", "dense at Q=224,256,288"]


def test_a_score_on_other_images_does_not_stand_in_for_a_runs_own():
    run = trained("googlenet", {"preset": "small"}, validation=TALLY)
    elsewhere = score_of([run], "center", data_location="other", tally=Tally(images=20))
    assert [(row["data"], row["images"]) for row in rows_of_training(run, [elsewhere])] == [("imagenet", 50_000)]


def test_departures_from_the_recipe_are_listed():
    run = trained(settings={"augment.scale": "256-512", "optim.lr": 0.02, "workers": 8}, warm_start=None)
    assert compared([run])["departures"][2:] == [
        "augment.scale is [256, 512], not [256, 256].",
        "optim.lr is 0.02, not 0.01.",
        "It starts from random weights, not vgg-a at S=256.",
    ]
    skipped_a_stage = trained("vgg-d-multiscale", warm_start=origin("vgg-d"))
    assert compared([skipped_a_stage])["departures"][-1].endswith("at S=256, not vgg-d at S=384.")


@pytest.mark.parametrize("recipe", sorted({*recipe_names()} - {"vgg-b-5x5", "vgg-b-5x5-fast"}))
def test_every_recipe_has_a_row_to_reach_at_both_sizes(recipe):
    full, small = compared(several(recipe)), compared(several(recipe, preset="small"))
    assert full["comparable"] != shipped_recipe(recipe).about.is_fast
    assert (small["paper"], small["same_protocol"]) == (full["paper"], True)


@pytest.mark.parametrize(
    ("recipes", "label"),
    [
        (["googlenet"], "144-crop at Q=73,82,91,100"),
        (["vgg-b-5x5"], "center at Q=73"),
        (["zfnet", "vgg-d-multiscale"], "2 nets, ten-crop at Q=73; dense at Q=110"),
    ],
)
def test_the_papers_protocol_shrinks_with_the_net(recipes, label):
    assert describe_protocols(score_of(several(*recipes, preset="small")).protocols) == label


@pytest.mark.parametrize(
    ("recipe", "methods"),
    [
        ("googlenet", "144-crop"),
        ("overfeat-fast", "fine-stride"),
        ("vgg-d-384", "dense"),
        ("vgg-d-multiscale", "dense"),
        ("vgg-d-multiscale", "multi-crop"),
    ],
)
def test_a_small_nets_default_scales_are_recognised_as_the_papers(recipe, methods):
    assert compared(several(recipe, preset="small"), methods)["same_protocol"]


def test_other_teams_results_are_listed_and_marked():
    rows = convoy("papers", "googlenet")["rows"]
    assert [(row["top5_error"], row["quoted"]) for row in rows if row["model"] == "msra"] == [(7.35, True)]
    assert len(convoy("papers")["rows"]) == len(published_rows()) > 100


def test_text_stays_text_in_every_table():
    table = Table(["name", "gap"], [["=1+1", Figure("-0.2")], ["[a|b]\n<i>_$5 & 9%\\", None]])
    assert table.render("csv").splitlines()[1:] == ["'=1+1,-0.2", "[a|b] <i>_$5 & 9%\\,"]
    assert table.render("markdown").splitlines()[-1] == r"| \[a\|b\] \<i\>\_\$5 \& 9%\\ |  |"
    escaped = r"{[}a\textbar{}b] \textless{}i\textgreater{}\_\$5 \& 9\%\textbackslash{} & -- \\"
    assert escaped in table.render("latex").splitlines()


def test_the_class_digest_is_ilsvrcs(shared_data):
    lines = (shared_data / "imagenet_meta" / "LOC_synset_mapping.txt").read_text().splitlines()
    assert hashlib.sha256("\n".join(line.split()[0] for line in lines).encode()).hexdigest() == ILSVRC_CLASSES_SHA256


def test_a_change_that_a_resume_undid_is_still_a_departure():
    first = trained(settings={"optim.lr": 0.1, "schedule.max_steps": 5}).spec
    extra = {*compared([trained(earlier_specs=(first,))])["departures"]} - {*compared([trained()])["departures"]}
    assert extra == {"optim.lr was 0.1, not 0.01, before a resume."}


@pytest.mark.parametrize(("epochs", "reasons"), [(5, ["It was trained for 5 of its recipe's 74 epochs."]), (90, [])])
def test_a_shortened_schedule_is_not_set_against_the_paper(epochs, reasons):
    assert compared([trained(settings={"schedule.epochs": epochs})])["reasons"] == reasons
