"""The process that notices lost runs, resubmits them, catches MLflow up and calls the webhook.

It keeps nothing that matters in memory, and each of its changes is conditional, so it may be killed at any time and
any number may run at once.
"""

import logging
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from sqlalchemy.exc import DBAPIError

from convoy_platform import environment, processes
from convoy_platform.cluster.embedded import forget_embedded_cluster
from convoy_platform.cluster.launch import check_launch, jobs_address
from convoy_platform.cluster.ray_http import head_ip
from convoy_platform.runs import notices, registry, supervisors
from convoy_platform.runs.records import run_folder
from convoy_platform.runs.states import Status
from convoy_platform.runs.table import Row, run_table
from convoy_platform.supervision import webhook
from convoy_platform.supervision.leases import Leases
from convoy_platform.supervision.resubmission import NotYet, cause_of_loss, resubmit
from convoy_platform.tracking.mlflow_record import try_sync
from convoy_workers.errors import ConvoyError, Outage
from convoy_workers.run_folder import Outcome

TURN_SECONDS = 0.5
SIGN_IN_SECONDS = 5
RETRY_SECONDS = 2
TRACKING_SECONDS = 10
STALLED_SECONDS = 900
"""A run that is not going again so long after a loss is reported."""
STAND_IN_PATIENCE_SECONDS = 3600
"""For MLflow or the webhook, once no run is left. The next supervisor carries on."""

_log = logging.getLogger(__spec__.name)  # a stand-in's name is __main__


class Supervisor:
    def __init__(self, is_stand_in: bool) -> None:
        self._is_stand_in = is_stand_in
        self._cluster = environment.cluster_name()
        self._leases = Leases()
        self._chores: dict[str, threading.Thread] = {}
        self._signed_in_at = -float("inf")
        self._last_run_at = time.monotonic()

    def run(self, ending: threading.Event) -> None:
        home = environment.home()
        while not ending.is_set() and (home / "convoy.db.lock").exists():
            try:
                if not self._take_turn():
                    break
            except (DBAPIError, Outage) as error:
                _log.warning("The database is away: %s", str(error).partition("\n")[0])
                self._leases.forget()
                ending.wait(RETRY_SECONDS)
            ending.wait(TURN_SECONDS)
        with suppress(DBAPIError):
            supervisors.sign_out()

    def _take_turn(self) -> bool:
        """False once a stand-in is no longer needed."""
        if time.monotonic() - self._signed_in_at > SIGN_IN_SECONDS:
            supervisors.sign_in(processes.identity(), self._cluster, self._is_stand_in)
            self._signed_in_at = time.monotonic()
        self._chores = {name: thread for name, thread in self._chores.items() if thread.is_alive()}
        everyones = run_table().unsettled()
        rows = [row for row in everyones if row.cluster == self._cluster]
        self._leases.note(rows)
        for row in rows:
            if row.status == Status.LOST:
                self._start(f"{row.id} {row.attempt}", partial(self._recover, row))
            elif self._leases.is_suspect(row):
                self._start(f"{row.id} lease", partial(self._leases.check, row), RETRY_SECONDS)
            is_down = row.status == Status.LOST or (row.status == Status.QUEUED and row.setbacks)
            if is_down and time.time() - (row.ended_at or 0) > STALLED_SECONDS:
                message = f"It was lost {STALLED_SECONDS // 60} minutes ago, and is not going again yet. {row.reason}"
                self._start(f"{row.id} stalled", partial(notices.post, row, "stalled", message, "waiting"), 60)
        if len(rows) < len(everyones) and not self._is_stand_in and (address := jobs_address()):
            self._start("adoption", partial(self._adopt, address, everyones), RETRY_SECONDS)
        if untracked := run_table().untracked(self._cluster):
            self._start("tracking", partial(_catch_up, untracked), TRACKING_SECONDS)
        # A stand-in has its driver's environment. Without the address, it leaves notices to one that may have it.
        undelivered = notices.pending(self._cluster) if environment.webhook_url() or not self._is_stand_in else []
        if undelivered:
            self._start("webhook", partial(webhook.deliver, self._cluster))

        if rows:
            self._last_run_at = time.monotonic()
        is_patient = time.monotonic() - self._last_run_at < STAND_IN_PATIENCE_SECONDS
        has_work = bool(rows) or (bool(untracked or undelivered) and is_patient)
        return not self._is_stand_in or (has_work and not self._is_relieved())

    def _is_relieved(self) -> bool:
        is_idle = not any(thread.is_alive() for name, thread in self._chores.items() if name != "tracking")
        return is_idle and supervisors.is_supervised(self._cluster, stand_ins_count=False)

    def _start(self, name: str, chore: Callable[[], None], rest: float = 0) -> None:
        """In a thread of its own, so that one service that hangs holds up nothing else."""

        def carry_out() -> None:
            try:
                chore()
            except (OSError, ConvoyError, DBAPIError) as error:
                _log.warning("%s: %s", name, str(error).partition("\n")[0])
                time.sleep(RETRY_SECONDS)
            except Exception:
                _log.exception(name)
                time.sleep(60)
            time.sleep(rest)

        if name not in self._chores:
            self._chores[name] = threading.Thread(target=carry_out, daemon=True)
            self._chores[name].start()

    def _recover(self, row: Row) -> None:
        try:
            resubmit(row)
            _log.info("%s was lost in attempt %d: %s", row.id, row.attempt, cause_of_loss(row))
        except (NotYet, Outage, OSError) as obstacle:
            what = f"Waiting for the run's storage: {obstacle}" if isinstance(obstacle, OSError) else obstacle
            run_table().note(row, reason=f"{cause_of_loss(row)}\n{what}")
            time.sleep(RETRY_SECONDS)
        except (ConvoyError, ValueError) as error:
            reason = f"{cause_of_loss(row)} It cannot be resubmitted: {error}"
            registry.end_attempt(row, Outcome(status="failed", reason=reason), overrules_a_loss=True)

    def _adopt(self, address: str, rows: list[Row]) -> None:
        """Runs on this cluster that know it by another name, as those from `ray job submit` do."""
        names = {row.cluster for row in rows} - {self._cluster, environment.EMBEDDED}
        if unwatched := {name for name in names if not supervisors.is_supervised(name, stand_ins_count=False)}:
            head = head_ip(address)
            for row in rows:
                if row.cluster in unwatched and head and head == (row.head or urlsplit(f"//{row.cluster}").hostname):
                    run_table().note(row, cluster=self._cluster)


def _catch_up(rows: list[Row]) -> None:
    for row in rows:
        run = run_folder(row.id)
        if run.record.exists() and (fault := try_sync(run)):
            _log.warning("MLflow is behind with %s: %s", row.id, fault)
        else:
            run_table().note(row, is_untracked=False)


def supervise(is_stand_in: bool, on_ready: Callable[[], None] = lambda: None) -> None:
    """Until SIGTERM or Ctrl-C."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    if environment.cluster_name() == environment.EMBEDDED:
        forget_embedded_cluster()
    check_launch()
    environment.webhook_url()
    if not is_stand_in:
        from convoy_platform.supervision.metrics import serve_metrics

        serve_metrics(environment.cluster_name())
    ending = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: ending.set())
    supervisors.sign_in(processes.identity(), environment.cluster_name(), is_stand_in)
    on_ready()
    Supervisor(is_stand_in).run(ending)


if __name__ == "__main__":
    supervise(is_stand_in=True)
