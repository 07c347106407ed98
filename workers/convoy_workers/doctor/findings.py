"""What a check has found, and where that is kept."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

from convoy_workers.run_folder import AttemptFolder, read_record
from convoy_workers.storage import Location, patiently

CHECKS = (
    *("mlflow", "supervisor", "workers", "versions", "clocks", "collectives", "storage"),
    *("memory", "checkpoints", "gradients", "devices", "network", "loader", "duration"),
)
"""In the order in which they run."""

NEEDED_BY_THE_REST = ("collectives", "storage")
NAMED_AT_MOST = 4


class Finding(BaseModel):
    format: Literal[1] = 1
    status: Literal["passed", "warning", "failed", "skipped"] = "passed"
    text: str
    mend: str | None = None
    figures: dict[str, float] = {}

    def warning(self, mend: str) -> "Finding":
        return self.model_copy(update={"status": "warning", "mend": mend})

    def failure(self, mend: str) -> "Finding":
        return self.model_copy(update={"status": "failed", "mend": mend})


def record_finding(attempt: AttemptFolder, check: str, finding: Finding) -> None:
    """At once and on its own, since the next check may be the one that kills the workers."""
    patiently(lambda: _file(attempt, check).write(finding.model_dump_json(indent=1)))
    patiently(lambda: attempt.log(f"Check of {check}: {finding.status}."))


def read_findings(attempt: AttemptFolder) -> dict[str, Finding]:
    return {check: finding for check in CHECKS if (finding := read_record(_file(attempt, check), Finding))}


def _file(attempt: AttemptFolder, check: str) -> Location:
    return attempt.location / "checks" / f"{check}.json"


def a_few(items: Iterable[str], separator: str = ", ") -> str:
    distinct = list(dict.fromkeys(items))
    more = [f"and {len(distinct) - NAMED_AT_MOST} more"] if len(distinct) > NAMED_AT_MOST else []
    return separator.join([*distinct[:NAMED_AT_MOST], *more])


def in_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
