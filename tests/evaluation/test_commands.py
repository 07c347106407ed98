import csv

import pytest

from convoy_platform import api
from convoy_platform.runs.preflight.common import data_notices
from convoy_platform.runs.preflight.evaluation import check_evaluation
from convoy_platform.specs import EvalSpec
from convoy_workers.data.manifest import open_dataset
from tests.command import convoy, refusal
from tests.helpers import card_of, make_dataset, weights_file

CLASSES = [f"class{number}" for number in range(7)]


def test_an_ensemble_of_unlike_nets_by_their_papers_protocols(tiny_data, tmp_path):
    cards = [card_of("googlenet", CLASSES), card_of("overfeat-fast", CLASSES, crop=103)]
    files = [weights_file(tmp_path / card.model.name, card) for card in cards]
    alone = api.evaluate(files[0], data=tiny_data, protocol="144-crop").show()
    (tmp_path / "list.txt").write_text(
        "\n".join(image["image"] for image in api.Run(alone["run"]).report()["worst_images"][:3])
    )
    both = convoy("eval", *files, "--data", tiny_data, "--protocol", "paper", "--blacklist", tmp_path / "list.txt")
    assert both["protocol"]["label"] == "2 nets, 144-crop at Q=73,82,91,100; fine-stride at Q=113,130,146,179,196,212"
    assert (both["images"], both["blacklisted"], round(both["cached_percent"])) == (20, 3, 40)
    assert both["top1_interval"][0] < both["top1_error"] <= both["top1_interval"][1]

    convoy("report", both["run"], "--only", "classes", "--out", tmp_path / "classes.csv")
    with (tmp_path / "classes.csv").open() as file:
        lines = list(csv.DictReader(file))
    wrong = sum(int(line["images"]) * float(line["top1_error"]) / 100 for line in lines)
    assert wrong == pytest.approx(both["top1_wrong"], abs=0.01)
    assert sum(pair["images"] for pair in convoy("report", both["run"])["confusions"]) == both["top1_wrong"]

    first, second = convoy("compare", alone["run"], both["run"], "--out", tmp_path / "table.tex")["rows"]
    assert (first["paper"]["top5_error"], first["comparable"], second["paper"]) == (7.89, False, None)
    assert (tmp_path / "table.tex").read_text().startswith(r"\begin{tabular}")
    assert "--overwrite" in refusal("papers", "--out", tmp_path / "table.tex")
    assert ".csv" in refusal("papers", "--out", tmp_path / "table.xlsx")
    assert "markdown" in refusal("compare", alone["run"], "--format", "word")
    assert [convoy("cache")["views"], convoy("cache", "--clear")["views"]] == [10, 0]


def test_labels_are_matched_by_class_and_not_by_position(tmp_path):
    data = make_dataset(tmp_path / "three", {"val": 9}, classes=3)
    run = api.evaluate(weights_file(tmp_path / "weights", card_of("vgg-a", CLASSES[::-1])), data=data)
    assert "3 of the net's 7 classes" in run.logs()[0]
    images = run.report()["worst_images"]
    assert images and all(image["true_class"] in image["image"] for image in images)


def test_posteriors_that_would_overflow_the_cache_are_not_kept(tiny_data, tmp_path, monkeypatch):
    spec = EvalSpec(models=[weights_file(tmp_path / "weights", card_of("vgg-a", CLASSES))], data=tiny_data)
    for gigabytes, is_kept in (("0.000000645", True), ("0.000000643", False)):  # 23 images x 7 classes x 4 bytes
        monkeypatch.setenv("CONVOY_CACHE_GB", gigabytes)
        checked = check_evaluation(spec)
        assert checked.spec.cache == is_kept != any("not kept" in notice for notice in checked.notices)


def test_large_photographs_get_a_hint_to_pack_them_smaller(tiny_data, monkeypatch):
    assert data_notices(open_dataset(tiny_data), 256) == []
    monkeypatch.setattr("convoy_platform.runs.preflight.common.LARGE_IMAGE_BYTES", 100)
    assert "--short-side 512" in data_notices(open_dataset(tiny_data), 256)[0]
