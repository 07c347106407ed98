"""What a paper says of its rows, and whether the measured errors bear it out."""

import math
import statistics
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from convoy_workers.evaluation.results import Z_95, Tally
from convoy_workers.settings import Settings

HELD, NOT_HELD, TOO_CLOSE, UNTESTED = "held", "not held", "too close to call", "untested"


def _as_chains(value: Any) -> Any:
    return [value] if isinstance(value, list) and value and all(isinstance(each, str) for each in value) else value


Chains = Annotated[
    tuple[Annotated[tuple[str, ...], Field(min_length=2, max_length=20)], ...], BeforeValidator(_as_chains)
]


class Claim(Settings):
    beats: Chains = ()
    """Each row has a lower error than those after it."""
    no_better: Chains = ()
    """No row's error is lower than a later one's by `within` or more."""
    alike: Chains = ()
    """No two errors differ by `within` or more."""
    within: float = Field(1, gt=0, le=100)
    error: Literal["top1", "top5"] = "top1"

    @property
    def pairs(self) -> list[tuple[str, str]]:
        chains = self.beats or self.no_better or self.alike
        return [pair for chain in chains for pair in combinations(chain, 2)]

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(map(bool, (self.beats, self.no_better, self.alike))) != 1:
            raise ValueError("give one of beats, no_better and alike, with a list of rows")
        if any(first == second for first, second in self.pairs):
            raise ValueError("it sets a row against itself")
        return self


class Lead(NamedTuple):
    """By how many points the first row's error is the lower, and half the width of that figure's 95% interval."""

    first: str
    second: str
    points: float
    margin: float


def judge(claim: Claim, scores: Mapping[str, Sequence[Tally]]) -> tuple[str, list[Lead]]:
    """`scores` has one for each seed, of the rows that are complete."""
    known = [pair for pair in claim.pairs if all(label in scores for label in pair)]
    leads = [Lead(first, second, *_lead(scores[first], scores[second], claim.error)) for first, second in known]
    verdicts = {_verdict(claim, lead) for lead in leads} | ({UNTESTED} if known != claim.pairs else set())
    return min(verdicts, key=(NOT_HELD, UNTESTED, TOO_CLOSE, HELD).index), leads


def _verdict(claim: Claim, lead: Lead) -> str:
    slack = lead.points if claim.beats else claim.within - (abs(lead.points) if claim.alike else lead.points)
    return HELD if slack > lead.margin else NOT_HELD if slack < -lead.margin else TOO_CLOSE


def _lead(first: Sequence[Tally], second: Sequence[Tally], top: str) -> tuple[float, float]:
    errors = [[getattr(tally, f"{top}_error") for tally in row] for row in (first, second)]
    means, images, seeds = [statistics.fmean(row) for row in errors], first[0].images, len(first)
    # Agresti and Caffo's interval, which holds at an error of zero too. Seeds share the images, and do not shrink it.
    shares = [(mean / 100 * images + 1) / (images + 2) for mean in means]
    by_images = 100 * Z_95 * math.sqrt(sum(share * (1 - share) for share in shares) / (images + 2))
    by_seeds = 0.0
    if seeds > 1:
        from scipy.special import stdtrit  # takes a third of a second

        by_seeds = stdtrit(2 * seeds - 2, 0.975) * math.sqrt(sum(map(statistics.variance, errors)) / seeds)
    return means[1] - means[0], math.hypot(by_images, by_seeds)
