import sys
import time
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from convoy_platform.cli import output
from convoy_platform.cli.describe import describe_progress
from convoy_workers.progress import Progress

SECONDS_BETWEEN_LINES_IN_A_LOG = 10


class StatusLine:
    """Redrawn in place on a terminal. Elsewhere, a line at each new phase and every few seconds."""

    def __init__(self) -> None:
        self._live = Live(console=Console(stderr=True), transient=True) if sys.stderr.isatty() else None
        self._phase, self._line, self._printed_at = "", "", 0.0

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def count(self, phase: str, done: int, total: int | None) -> None:
        self.show(Progress(phase=phase, done=done, total=total))

    def show(self, status: Progress | str) -> None:
        phase, line = (
            (status, status) if isinstance(status, str) else (status.phase, describe_progress(status.model_dump()))
        )
        is_due = time.monotonic() - self._printed_at > SECONDS_BETWEEN_LINES_IN_A_LOG
        if self._live:
            self._live.update(Text(output.printable(line)))
        elif phase != self._phase or (is_due and line != self._line):
            self._phase, self._line, self._printed_at = phase, line, time.monotonic()
            output.note(line)
