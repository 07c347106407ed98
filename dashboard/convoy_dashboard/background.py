"""The threads that keep the index and the services' state current."""

import logging
import threading
import time
from collections.abc import Callable

from django.db import close_old_connections

from convoy_dashboard import health
from convoy_dashboard.index import datasets, runs

_log = logging.getLogger(__name__)


def start() -> None:
    chores: list[tuple[Callable[[], None], float]] = [
        *((service.check, 2) for service in health.SERVICES),
        (runs.SWEEPER.sweep, 1),
        (datasets.refresh_all, 15),
    ]
    for chore, seconds in chores:
        threading.Thread(target=_repeat, args=(chore, seconds), daemon=True).start()
    threading.Thread(target=_import_early, daemon=True).start()


def _repeat(chore: Callable[[], None], seconds: float) -> None:
    while True:
        try:
            close_old_connections()
            chore()
        except Exception:  # storage or the database may be back by the next turn
            _log.exception("A background chore failed")
            time.sleep(5)
        time.sleep(seconds)


def _import_early() -> None:
    """torch takes seconds, which the first request to need it should not wait for."""
    import convoy_platform.weights.prediction  # noqa: F401
