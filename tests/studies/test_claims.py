import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convoy_platform.studies.claims import HELD, NOT_HELD, TOO_CLOSE, UNTESTED, Claim, judge
from convoy_platform.studies.observing import overfits_from
from convoy_workers.evaluation.results import Tally


def verdict(claim, images=50_000, **errors):
    scores = {
        label: [Tally(images=images, top1_wrong=round(images * error / 100)) for error in np.atleast_1d(seeds)]
        for label, seeds in errors.items()
    }
    return judge(Claim(**claim), scores)[0]


@pytest.mark.parametrize(
    ("claim", "errors", "expected"),
    [
        ({"beats": [*"DCB"]}, {"D": 27.0, "C": 28.1, "B": 28.7}, HELD),
        ({"beats": [*"DCB"]}, {"D": 27.0, "C": 28.1, "B": 28.7, "images": 600}, TOO_CLOSE),
        ({"beats": [*"DCB"]}, {"D": 28.0, "C": 27.6, "B": 27.2}, NOT_HELD),
        ({"beats": [*"DCB"]}, {"D": 27.0, "C": 28.1}, UNTESTED),
        ({"beats": [*"DCB"]}, {"D": 30.0, "C": 28.1}, NOT_HELD),
        ({"beats": [*"AB"]}, {"A": 0, "B": 0, "images": 20}, TOO_CLOSE),
        ({"beats": [*"AB"]}, {"A": [26.9, 27, 27.1], "B": [27.9, 28, 28.1]}, HELD),
        ({"beats": [*"AB"]}, {"A": [25, 27, 29], "B": [26, 28, 30]}, TOO_CLOSE),
        ({"no_better": [*"LA"]}, {"L": 29.7, "A": 29.6}, HELD),
        ({"no_better": [*"LA"]}, {"L": 29.7, "A": 29.6, "images": 600}, TOO_CLOSE),
        ({"no_better": [*"LA"]}, {"L": 27.0, "A": 29.6}, NOT_HELD),
        ({"no_better": [*"LA"]}, {"L": 40.0, "A": 29.6}, HELD),
        ({"alike": [*"LA"]}, {"L": 40.0, "A": 29.6}, NOT_HELD),
        ({"alike": [*"LA"], "within": 3}, {"L": 31.0, "A": 29.6}, HELD),
    ],
)
def test_verdicts(claim, errors, expected):
    assert verdict(claim, **errors) == expected


@given(st.floats(0, 100), st.floats(0, 100), st.integers(1, 50_000))
def test_a_claim_holds_just_where_its_opposite_does_not(first, second, images):
    one, other = (verdict({"beats": [*order]}, images, A=first, B=second) for order in ("AB", "BA"))
    assert {one, other} in ({HELD, NOT_HELD}, {TOO_CLOSE})


def test_equal_nets_are_seldom_told_apart():
    random = np.random.default_rng(0)
    draws = random.binomial(600, 0.3, (1000, 2, 1)) / 6 + random.normal(0, 2, (1000, 2, 3))
    decided = [verdict({"beats": [*"AB"]}, 600, A=first, B=second) != TOO_CLOSE for first, second in draws]
    assert 0.01 < np.mean(decided) < 0.06


@pytest.mark.parametrize(
    ("losses", "epoch"),
    [
        ([2, 1.5, 1.2, 1.0, 1.1, 1.3, 1.5, 1.6], 4),
        ([2, 1.5, 1.2, 1.0, 0.9, 0.9, 0.91], None),
        ([2, 1.5, 1.2, 1.0, 0.9, 0.9, 3], None),
        ([2, 0.5, 1.8, 1.6, 1.4, 1.2, 1.0], None),
        ([2.3] * 20, None),
        ([1, 2], None),
    ],
)
def test_overfitting_starts_where_the_loss_turns_up_for_good(losses, epoch):
    assert overfits_from(losses) == epoch
