"""A service that ends, with all of its own children, when the process that started it does, even by SIGKILL."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

from convoy_platform import environment

GRACE_SECONDS = 5
RESTART_SECONDS = 5


class Service:
    def __init__(self, name: str, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self.name, self.command, self._variables = name, command, variables
        self._log = environment.service_log(name.lower())

    def __enter__(self) -> Self:
        self._log.write_bytes(b"")
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._keeper.communicate()  # closes its input, and waits

    @property
    def has_ended(self) -> bool:
        return self._keeper.poll() is not None

    @property
    def may_restart(self) -> bool:
        return time.monotonic() - self._started_at > RESTART_SECONDS

    def restart(self) -> None:
        self._keeper.communicate()
        self._start()

    def last_words(self) -> str:
        last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"{last_line} Its log is {self._log}."

    def _start(self) -> None:
        self._started_at = time.monotonic()
        with self._log.open("ab") as output:
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", "-m", __spec__.name, *self.command],
                env=self._variables,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )


def _keep(command: Sequence[str]) -> int:
    service = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)

    def signal_group(number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(service.pid, number)

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        signal_group(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            service.wait(GRACE_SECONDS)
        signal_group(signal.SIGKILL)

    threading.Thread(target=end_with_parent, daemon=True).start()
    exit_code = service.wait()
    signal_group(signal.SIGKILL)
    return exit_code


if __name__ == "__main__":
    sys.exit(_keep(sys.argv[1:]))
