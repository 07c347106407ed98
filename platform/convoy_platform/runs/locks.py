"""Named locks among all the processes that share the database."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager

from convoy_platform import processes
from convoy_platform.runs.database import LOCKS, database

LONGEST_HOLD_SECONDS = 300
"""After this, a holder on another machine is taken to have died."""


@contextmanager
def locked(subject: str) -> Iterator[None]:
    name, holder = hashlib.sha256(subject.encode()).hexdigest(), processes.identity()
    while not database().change(LOCKS.insert().values(name=name, process=holder, taken=time.time())):
        for lock in database().select(LOCKS.select().where(LOCKS.c.name == name)):
            is_alive = processes.is_alive(lock["process"])
            if is_alive is False or (is_alive is None and time.time() - lock["taken"] > LONGEST_HOLD_SECONDS):
                _release(name, lock["process"])
        time.sleep(0.2)
    try:
        yield
    finally:
        _release(name, holder)


def _release(name: str, holder: str | None) -> None:
    database().change(LOCKS.delete().where(LOCKS.c.name == name, LOCKS.c.process == holder))
