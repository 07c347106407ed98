import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import functional as vision

from convoy_workers.data.decoding import decode
from convoy_workers.data.loader import NO_LABEL
from convoy_workers.data.manifest import open_dataset
from convoy_workers.evaluation.protocols import Protocol
from convoy_workers.evaluation.scoring import count_errors, score_split
from convoy_workers.evaluation.views import make_views
from convoy_workers.models.catalog import outline
from convoy_workers.models.initialization import initialize
from convoy_workers.training.start import model_card
from convoy_workers.world import World
from tests.helpers import on_ranks, smooth_image, tiny_config


def member(data, seed=0):
    card = model_card(tiny_config(data), open_dataset(data).manifest)
    net = outline(card.model, len(card.classes)).to_empty(device="cpu")
    initialize(net, "he", seed)
    return net.eval(), card


def score(data, split, protocol, seeds, world):
    members = [member(data, seed) for seed in seeds]
    return score_split(members, open_dataset(data).open_split(split), protocol, world, "fp32")


@torch.no_grad()
def score_image_by_image(data, protocol, seeds):
    split, members = open_dataset(data).open_split("val"), [member(data, seed) for seed in seeds]
    loss, top1_wrong, top5_wrong = 0, 0, 0
    for row in split.index:
        image = Image.fromarray(decode(split.shards[row["shard"]].read(int(row["offset"]), int(row["size"]))))
        posteriors = []
        for net, card in members:
            for scale in protocol.scales:
                pixels = vision.pil_to_tensor(vision.resize(image, scale))[None]
                pixels = pixels - torch.tensor(card.pixel_mean)[:, None, None]
                if protocol.method == "center":
                    posteriors.append(net(vision.center_crop(pixels, 32)).softmax(1))
                else:
                    posteriors += [net.score_map(view).mean((1, 2)).softmax(1) for view in (pixels, pixels.flip(3))]
        mean = torch.cat(posteriors).mean(0)
        ranked = mean.argsort(descending=True).tolist()
        loss -= mean[row["label"]].log().item()
        top1_wrong += row["label"] != ranked[0]
        top5_wrong += row["label"] not in ranked[:5]
    return loss, top1_wrong, top5_wrong


@pytest.mark.parametrize(
    ("method", "scales", "seeds"), [("center", 36, [0]), ("dense", 70, [0]), ("dense", (32, 70), [0, 1])]
)
def test_scores_equal_a_plain_image_by_image_script(tiny_data, method, scales, seeds):
    protocol = Protocol(method=method, scales=scales)
    tally = score(tiny_data, "val", protocol, seeds, World())
    loss, top1_wrong, top5_wrong = score_image_by_image(tiny_data, protocol, seeds)
    assert (tally.images, tally.top1_wrong, tally.top5_wrong) == (23, top1_wrong, top5_wrong)
    assert tally.loss_sum == pytest.approx(loss, rel=1e-3)


@pytest.mark.parametrize(("split", "images"), [("val", 23), ("train", 101)])
@pytest.mark.parametrize("ranks", [2, 3])
def test_each_image_is_scored_once_on_any_number_of_ranks(tiny_data, ranks, split, images):
    protocol = Protocol(method="dense", scales=48)
    alone = score(tiny_data, split, protocol, [0], World())
    for tally in on_ranks(ranks, score, tiny_data, split, protocol, [0]):
        assert (tally.images, tally.top1_wrong, tally.top5_wrong) == (images, alone.top1_wrong, alone.top5_wrong)


def test_ties_and_nan_are_wrong_and_empty_places_are_not_counted():
    scores = torch.tensor([[0.0] * 8, [math.nan] * 8, list(range(8)), list(range(8)), list(range(8)), [math.nan] * 8])
    images, _, top1_wrong, top5_wrong = count_errors(scores, torch.tensor([0, 0, 7, 3, 2, NO_LABEL])).tolist()
    assert (images, top1_wrong, top5_wrong) == (5, 4, 3)


@given(st.integers(8, 400), st.integers(8, 400), st.integers(64, 130))
def test_the_centre_crop_is_torchvisions(height, width, scale):
    pixels = smooth_image(height, width)
    expected = np.asarray(vision.center_crop(vision.resize(Image.fromarray(pixels), scale), 64), float)
    (view,) = make_views(pixels, Protocol(method="center", scales=scale), 64)
    assert np.abs(view - expected).max() <= 2
