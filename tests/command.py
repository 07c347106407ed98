"""Calling `convoy` as a user does."""

import json
import subprocess
import sys
import time
from pathlib import Path

from tests.helpers import TINY

CONVOY = str(Path(sys.executable).with_name("convoy"))
RAY = str(Path(sys.executable).with_name("ray"))


def as_options(settings):
    values = {key: ",".join(map(str, value)) if isinstance(value, tuple) else value for key, value in settings.items()}
    return [part for key, value in values.items() for part in ("--set", f"{key}={value}")]


def tiny_options(settings=None):
    return as_options(TINY | (settings or {}))


def convoy(*arguments, exit_code=0, **options):
    done = subprocess.run([CONVOY, *map(str, arguments), "--json"], capture_output=True, text=True, **options)
    assert done.returncode == exit_code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def refusal(*arguments, **options):
    return convoy(*arguments, exit_code=1, **options)["error"]


class _Started(subprocess.Popen):
    def __exit__(self, kind, *rest):
        if kind:
            self.terminate()  # or a test that fails would wait for it for ever
        super().__exit__(kind, *rest)


def start(*arguments, **options):
    return _Started([CONVOY, *map(str, arguments), "--json"], stdout=subprocess.PIPE, text=True, **options)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result
