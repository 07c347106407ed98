"""Which supervisors there are. Where a run has none, a stand-in is started, and stays for as long as it is needed."""

import os
import time

from filelock import FileLock

from convoy_platform import environment, processes
from convoy_platform.runs.database import SUPERVISORS, database

ABSENT_SECONDS = 30
STAND_IN = "convoy_platform.supervision.supervisor"

_started_here: dict[str, float] = {}
RESTART_SECONDS = 5


def sign_in(process: str | None, cluster: str, is_stand_in: bool) -> None:
    values = {"process": process, "cluster": cluster, "heartbeat": time.time(), "is_stand_in": is_stand_in}
    if not database().change(SUPERVISORS.update().where(SUPERVISORS.c.process == process).values(values)):
        database().change(SUPERVISORS.delete().where(SUPERVISORS.c.heartbeat < time.time() - 24 * 3600))
        database().change(SUPERVISORS.insert().values(values))


def sign_out() -> None:
    database().change(SUPERVISORS.delete().where(SUPERVISORS.c.process == processes.identity()))


def is_supervised(cluster: str | None, stand_ins_count: bool = True) -> bool:
    recent = SUPERVISORS.c.heartbeat > time.time() - ABSENT_SECONDS
    found = database().select(SUPERVISORS.select().where(SUPERVISORS.c.cluster == cluster, recent))
    counted = (row for row in found if stand_ins_count or not row["is_stand_in"])
    return any(processes.is_alive(row["process"]) is not False for row in counted)


def ensure_supervisor(cluster: str | None) -> bool:
    """False if there is none, and this process is not set up to reach that cluster."""
    if is_supervised(cluster):
        return True
    if cluster != environment.cluster_name():
        return False
    home = environment.home()
    with FileLock(home / "supervisor.lock"):
        is_due = time.monotonic() - _started_here.get(str(home), -RESTART_SECONDS) >= RESTART_SECONDS
        if is_due and not is_supervised(cluster):
            _started_here[str(home)] = time.monotonic()
            # It outlives this process's Ray job, and so the folder that was uploaded with that.
            variables = {name: value for name, value in os.environ.items() if name != environment.RAY_JOB_VARIABLE}
            variables |= {"CONVOY_HOME": str(home), "CONVOY_STORAGE": str(environment.storage())}
            log = environment.service_log("supervisor")
            if process := processes.start_apart(STAND_IN, [], log, variables, cwd=home):
                sign_in(process, cluster, is_stand_in=True)
    return True
