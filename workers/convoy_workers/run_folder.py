"""The layout of a run's folder on storage. Each attempt writes under its own prefix only."""

import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from convoy_workers.storage import Location

Record = TypeVar("Record", bound=BaseModel)


class Outcome(BaseModel):
    """How an attempt ended."""

    status: Literal["finished", "stopped", "failed", "diverged", "lost"]
    reason: str | None = None
    result: dict[str, Any] = {}


def read_record(file: Location, kind: type[Record]) -> Record | None:
    try:
        return kind.model_validate_json(file.read())
    except FileNotFoundError:
        return None


@dataclass(frozen=True)
class RunFolder:
    location: Location

    @property
    def record(self) -> Location:
        return self.location / "run.json"

    @property
    def inputs(self) -> Location:
        return self.location / "inputs"

    def input_weights(self, position: int = 0) -> Location:
        """The run's own copy of weights that it starts from or scores, so that it needs no other run's files."""
        return self.inputs / f"weights-{position}.safetensors"

    @property
    def blacklisted_rows(self) -> Location:
        return self.inputs / "blacklisted-rows.json"

    def attempt(self, number: int) -> "AttemptFolder":
        return AttemptFolder(self, number)

    def attempts(self) -> list["AttemptFolder"]:
        numbers = sorted(int(name) for name in (self.location / "attempts").names() if name.isdecimal())
        return [self.attempt(number) for number in numbers]


@dataclass(frozen=True)
class AttemptFolder:
    run: RunFolder
    number: int

    @property
    def location(self) -> Location:
        return self.run.location / "attempts" / f"{self.number:04}"

    @property
    def record(self) -> Location:
        return self.location / "attempt.json"

    @property
    def versions(self) -> Location:
        return self.location / "versions.json"

    @property
    def work_outcome(self) -> Location:
        """What the workers tell the driver."""
        return self.location / "work-outcome.json"

    @property
    def outcome(self) -> Location:
        return self.location / "outcome.json"

    @property
    def report(self) -> Location:
        return self.location / "report.json"

    @property
    def progress(self) -> Location:
        """Rewritten all the time. It is for display, and nothing is lost with it."""
        return self.location / "progress.json"

    @property
    def heartbeat(self) -> Location:
        """Rewritten with the time, for machines that share the storage but not the database."""
        return self.location / "heartbeat"

    @property
    def stop_request(self) -> Location:
        return self.location / "stop"

    @property
    def checkpoints(self) -> Location:
        return self.location / "checkpoints"

    @property
    def journal(self) -> Location:
        return self.location / "journal"

    @property
    def messages(self) -> Location:
        return self.location / "log"

    def has_begun(self) -> bool:
        """Recording its versions is the first thing that the work does."""
        return self.versions.exists()

    def log(self, message: str) -> None:
        """A file for each message: object stores cannot append, and any process may have something to say."""
        line = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}Z {message}\n"
        name = f"{time.time_ns()}-{uuid.uuid4().hex[:6]}.txt"
        (self.messages / name).write(line.encode(errors="backslashreplace"))
