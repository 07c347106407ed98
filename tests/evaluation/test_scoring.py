import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import binomtest

from convoy_workers.data.decoding import decode
from convoy_workers.data.loader import NO_LABEL
from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.packing.scanning import SourceFile
from convoy_workers.errors import ConvoyError
from convoy_workers.evaluation.blacklist import blacklisted_rows
from convoy_workers.evaluation.posteriors import Member
from convoy_workers.evaluation.protocols import Protocol
from convoy_workers.evaluation.report import make_report
from convoy_workers.evaluation.results import Tally
from convoy_workers.evaluation.scoring import score_split
from convoy_workers.evaluation.verdicts import Verdicts, count_errors, judge
from convoy_workers.world import World
from tests.evaluation import plain
from tests.helpers import card_of, on_ranks, random_net


def members_for(methods, scales, seeds=(0,)):
    card = card_of("vgg-a", [f"class{number}" for number in range(7)], crop=32)
    return [Member(random_net(card, seed=seed), card, Protocol.of(methods, scales)) for seed in seeds]


def score(data, split, methods, world):
    return score_split(members_for(methods, (36, 70), [0, 1]), open_dataset(data).open_split(split), world, "fp32")


def test_the_tally_is_a_plain_scripts(tiny_data):
    split, members = open_dataset(tiny_data).open_split("val"), members_for("dense", (36, 70), [0, 1])
    loss, top1_wrong, top5_wrong = 0, 0, 0
    for row in split.index:
        image = Image.fromarray(decode(split.shards[row["shard"]].read(int(row["offset"]), int(row["size"]))))
        mean = plain.posterior(image, members)
        ranked = mean.argsort(descending=True).tolist()
        loss -= mean[row["label"]].log().item()
        top1_wrong += row["label"] != ranked[0]
        top5_wrong += row["label"] not in ranked[:5]
    tally = score(tiny_data, "val", "dense", World()).tally()
    assert (tally.images, tally.top1_wrong, tally.top5_wrong) == (23, top1_wrong, top5_wrong)
    assert tally.loss_sum == pytest.approx(loss, rel=1e-3)


@pytest.mark.parametrize(
    ("ranks", "split", "methods"), [(2, "train", "dense"), (3, "train", "ten-crop+fine-stride"), (3, "val", "144-crop")]
)
def test_each_image_gets_the_same_verdict_on_any_number_of_ranks(tiny_data, ranks, split, methods):
    (alone,) = on_ranks(1, score, tiny_data, split, methods)
    assert len(alone.rows) == {"train": 101, "val": 23}[split]
    for verdicts in on_ranks(ranks, score, tiny_data, split, methods):
        np.testing.assert_equal(vars(verdicts), vars(alone))


def test_ties_and_nan_are_wrong_and_empty_places_are_not_counted():
    scores = torch.tensor([[0.0] * 8, [math.nan] * 8, list(range(8)), list(range(8)), list(range(8)), [math.nan] * 8])
    images, _, top1_wrong, top5_wrong = count_errors(scores, torch.tensor([0, 0, 7, 3, 2, NO_LABEL])).tolist()
    assert (images, top1_wrong, top5_wrong) == (5, 4, 3)


@given(st.integers(1, 50_000), st.floats(0, 1))
def test_the_interval_is_wilsons(images, share):
    wrong = round(images * share)
    expected = binomtest(wrong, images).proportion_ci(method="wilson")
    low, high = Tally(images=images, top1_wrong=wrong).intervals()["top1_interval"]
    assert (low, high) == pytest.approx((100 * expected.low, 100 * expected.high), abs=1e-4)
    assert 0 <= low <= 100 * wrong / images <= high <= 100


def test_the_report_names_the_worst_classes_pairs_and_images():
    posteriors = torch.tensor([[0.7, 0.2, 0.1], [0.3, 0.6, 0.1], [0.1, 0.8, 0.1], [0.5, 0.3, 0.2], [0.01, 0.09, 0.9]])
    labels = torch.tensor([0, 0, 0, 2, 1])
    verdicts = Verdicts.of(labels.numpy(), judge(posteriors.log(), labels).numpy()).without([4])
    report = make_report(verdicts, card_of("vgg-a"), ["right", "near", "far", "other", "left out"])
    assert [(each.id, each.images, round(each.top1_error)) for each in report.classes] == [("c", 1, 100), ("a", 3, 67)]
    assert [(pair.true_class, pair.predicted_class, pair.images) for pair in report.confusions] == [
        ("a", "b", 2),
        ("c", "a", 1),
    ]
    assert [(image.image, image.true_place) for image in report.worst_images] == [("far", 3), ("other", 3), ("near", 2)]
    assert json.loads(report.model_dump_json())["worst_images"][0]["predicted_probability"] == pytest.approx(0.8)


NAMES = ["val/ILSVRC2012_val_00000050.JPEG", "ILSVRC2012_val_00000036.JPEG", "cats/a.jpg", "dogs/a.jpg", "dogs/b.png"]


def rows_listed(folder, content):
    (folder / "list.txt").write_bytes(content)
    return blacklisted_rows(SourceFile((), "list.txt", len(content), folder), NAMES)


@pytest.mark.parametrize(
    "content",
    [
        b"36\n50\n56\n",
        b"\xef\xbb\xbf36\r\n\r\n 50 \r\n",
        b"image\n00000036,\n00000050,\n",
        b"# from the devkit\nILSVRC2012_val_00000036\nval\\ilsvrc2012_val_00000050.jpeg",
        b"36.0\n\xef\xbb\xbf/data/val/ILSVRC2012_val_00000050.JPEG\nbirds/b.png",
    ],
)
def test_a_blacklist_as_people_save_it(tmp_path, content):
    assert rows_listed(tmp_path, content)[0] == [0, 1]


def test_lines_of_a_blacklist_that_match_no_image_are_named(tmp_path):
    assert rows_listed(tmp_path, b"36\n56\ncats/aa.jpg") == ([1], ["56", "cats/aa.jpg"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a.jpg", "could be cats/a.jpg or dogs/a.jpg"),
        (b"7\n", "lists no image"),
        (b"", "lists no image"),
        (b"36,50\n", "line 1"),
        (b"36\n50 56\n", "line 2"),
        (b"36\n50\ncats/a\ndogs/a\nb", "every image"),
    ],
)
def test_a_doubtful_blacklist_is_refused(tmp_path, content, cause):
    with pytest.raises(ConvoyError, match=cause):
        rows_listed(tmp_path, content)
