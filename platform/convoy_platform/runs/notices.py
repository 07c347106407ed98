"""What people should hear of, kept until a supervisor has delivered it."""

import time
from dataclasses import dataclass
from typing import Literal

from convoy_platform.runs.database import NOTICES, database
from convoy_platform.runs.table import Row, run_table

Event = Literal["finished", "failed", "diverged", "stalled"]

GIVE_UP_SECONDS = 24 * 3600
KEPT_SECONDS = 60 * 24 * 3600
SENDING_SECONDS = 30
"""For so long, no other supervisor sends a notice that one has claimed."""


@dataclass(frozen=True)
class Notice:
    id: str
    run: str
    cluster: str | None
    event: Event
    message: str
    created: float
    tries: int
    due: float | None
    """None once it has been dealt with."""


def post(row: Row, event: Event, message: str, occasion: str = "") -> None:
    """Once for each attempt, event and occasion, however many processes say so."""
    key = "/".join(filter(None, (row.id, str(row.attempt), event, occasion)))
    text = message.replace("\0", "").encode(errors="replace").decode()
    cluster = (run_table().get(row.id) or row).cluster  # a supervisor may have adopted the run since
    database().change(
        NOTICES.insert().values(vars(Notice(key, row.id, cluster, event, text, time.time(), 0, time.time())))
    )


def pending(cluster: str) -> list[Notice]:
    waiting = NOTICES.select().where(NOTICES.c.cluster == cluster, NOTICES.c.due > 0).order_by(NOTICES.c.created)
    return [Notice(**values) for values in database().select(waiting)]


def claim(notice: Notice) -> bool:
    as_seen = NOTICES.update().where(NOTICES.c.id == notice.id, NOTICES.c.tries == notice.tries, NOTICES.c.due > 0)
    return database().change(as_seen.values(tries=notice.tries + 1, due=time.time() + SENDING_SECONDS))


def postpone(notice: Notice) -> None:
    if time.time() - notice.created > GIVE_UP_SECONDS:
        close(notice)
    else:
        due = time.time() + min(2**notice.tries, 600)
        database().change(NOTICES.update().where(NOTICES.c.id == notice.id).values(due=due))


def close(notice: Notice) -> None:
    database().change(NOTICES.update().where(NOTICES.c.id == notice.id).values(due=None))
    database().change(NOTICES.delete().where(NOTICES.c.created < time.time() - KEPT_SECONDS))
