from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from convoy_platform.drill import faults
from convoy_platform.drill.plan import FIRST_STEP, KINDS, STEPS_NEEDED, DrillSettings, Report, plan_faults
from tests.command import refusal


@given(st.integers(1, 80), st.lists(st.sampled_from(KINDS), min_size=1, unique=True), st.integers(0, 2**32))
def test_a_plan_follows_from_its_seed_and_gives_every_kind_its_turn(count, kinds, seed):
    plan = plan_faults(settings := DrillSettings(faults=count, seed=seed, epochs=320), kinds)
    assert plan == plan_faults(settings, kinds)
    assert len(plan) == count and plan[0].step >= FIRST_STEP
    for fault, next_step in zip(plan, [*(fault.step for fault in plan[1:]), settings.steps], strict=True):
        assert fault.step + STEPS_NEEDED[fault.kind] <= next_step
    turns = Counter(fault.kind for fault in plan)
    assert {turns[kind] for kind in kinds} <= {count // len(kinds), -(-count // len(kinds))}


def test_every_kind_can_be_inflicted():
    assert sorted([*faults.ENDING_THE_ATTEMPT, *faults.OUTAGES, *faults.LASTING]) == sorted(KINDS)


def test_a_drill_passes_only_if_it_compared_and_found_no_difference():
    def is_ok(**findings):
        return Report(settings=DrillSettings(), **findings).ok

    assert is_ok(comparisons={"weights": True})
    assert not is_ok()
    assert not is_ok(comparisons={"weights": True, "curves": False})
    assert not is_ok(comparisons={"weights": True}, problem="The run has failed.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--only", "kill-heads"], "kill-head"),
        (["--epochs", 10], "36 fault(s) need --epochs 65 or more"),
        (["--keep", "."], "exists already"),
    ],
)
def test_a_drill_that_cannot_work_is_refused(options, message):
    assert message in refusal("drill", *options)
