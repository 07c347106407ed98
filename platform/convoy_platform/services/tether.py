"""A service that ends, with all of its own children, when the process that started it does, even by SIGKILL."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

GRACE_SECONDS = 5


@contextmanager
def tethered(command: Sequence[str], variables: Mapping[str, str], log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    with log.open("wb") as output:
        keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", __spec__.name, *command],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    with keeper:  # closes its input, and waits
        yield keeper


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
