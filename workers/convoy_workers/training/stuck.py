"""Telling which rank holds up a run. Each that is kept waiting says where; one that says nothing is frozen."""

import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from convoy_workers.run_folder import AttemptFolder, read_record

REPORT_SECONDS = 5

Wait = Literal["data", "storage", "compute"]
WAIT_IN_FILE: dict[str, Wait] = {"loader.py": "data", "recorder.py": "storage"}


class StuckRank(BaseModel):
    rank: int
    host: str
    step: int
    waits_for: Wait
    stack: str


class StuckWatch:
    """Watches the thread that enters it. `position` gives the step, and a count that moves with any progress."""

    def __init__(self, attempt: AttemptFolder, rank: int, position: Callable[[], tuple[int, int]]) -> None:
        self._file, self._rank, self._position = attempt.stuck_ranks / f"{rank}.json", rank, position
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, args=[threading.get_ident()], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()

    def _watch(self, thread: int) -> None:
        seen, since, has_reported = self._position(), time.monotonic(), False
        usual = 0.0
        while not self._closing.wait(1):
            with suppress(OSError):
                if (position := self._position()) != seen:
                    seen, usual, since = position, time.monotonic() - since, time.monotonic()
                    if has_reported:
                        self._file.delete()
                        has_reported = False
                # Steps that are merely slow, as on a CPU, are not worth a file each.
                elif not has_reported and time.monotonic() - since > REPORT_SECONDS + min(2 * usual, 60):
                    self._file.write(self._describe(thread, position[0]).model_dump_json())
                    has_reported = True

    def _describe(self, thread: int, step: int) -> StuckRank:
        stack = traceback.extract_stack(sys._current_frames()[thread])
        files = [Path(frame.filename).name for frame in stack if "convoy_workers" in frame.filename]
        wait: Wait = next((WAIT_IN_FILE[file] for file in files if file in WAIT_IN_FILE), "compute")
        if files[-1:] == ["scoring.py"] and stack[-1].name == "wait":
            wait = "data"
        text = "".join(traceback.format_list(stack[-8:]))
        return StuckRank(rank=self._rank, host=socket.gethostname(), step=step, waits_for=wait, stack=text)


def diagnose(attempt: AttemptFolder, hosts: list[str]) -> tuple[str, str | None]:
    """What is likely wrong, and the stack that best shows it. `hosts` has one entry for each rank."""
    files = (attempt.stuck_ranks / f"{rank}.json" for rank in range(len(hosts)))
    stuck = {report.rank: report for file in files if (report := read_record(file, StuckRank))}
    if silent := [f"{rank} on {host}" for rank, host in enumerate(hosts) if rank not in stuck]:
        return f"Worker {', '.join(silent[:8])} is frozen, or its node is cut off or swapping.", None
    causes = {
        "data": "waits for data: the storage of the shards hangs",
        "storage": "waits for the run's storage, which hangs or is far too slow",
        "compute": "is stuck in a step or an exchange of gradients: a device or the network between nodes has hung. "
        "If steps really take this long, raise recovery.stall_minutes",
    }
    culprit = min(stuck.values(), key=lambda report: (report.waits_for == "compute", report.step, report.rank))
    return f"Worker {culprit.rank} on {culprit.host} {causes[culprit.waits_for]}.", culprit.stack
