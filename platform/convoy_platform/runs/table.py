"""The queue and the leases. Every change names the attempt that makes it, so a superseded one changes nothing."""

import time
from dataclasses import dataclass
from functools import cache
from typing import Any

import sqlalchemy as sql
from filelock import FileLock
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError

from convoy_platform import environment
from convoy_platform.runs.states import ACTIVE, ENTERED_FROM, Status
from convoy_workers.errors import ConvoyError

_RUNS = sql.Table(
    "convoy_runs",
    sql.MetaData(),
    sql.Column("id", sql.String(80), primary_key=True),
    sql.Column("kind", sql.String(20), nullable=False),
    sql.Column("created", sql.Double, nullable=False),
    sql.Column("status", sql.String(20), nullable=False, index=True),
    sql.Column("reason", sql.Text),
    sql.Column("attempt", sql.Integer, nullable=False),
    sql.Column("cluster", sql.Text),
    sql.Column("share", sql.Double, nullable=False),
    sql.Column("queued_at", sql.Double, nullable=False),
    sql.Column("heartbeat", sql.Double, nullable=False),
    sql.Column("host", sql.Text),
    sql.Column("pid", sql.Integer),
)
_CREATION_LOCK = 0xC0_4E_07


@dataclass(frozen=True)
class Row:
    id: str
    kind: str
    created: float
    status: Status
    attempt: int
    reason: str | None = None
    """Why the run waits, or why it ended."""
    cluster: str | None = None
    """None for a job that needs no cluster, and so never waits."""
    share: float = 0.0
    """Of the cluster, while running."""
    queued_at: float = 0.0
    heartbeat: float = 0.0
    host: str | None = None
    pid: int | None = None


class RunTable:
    def __init__(self, engine: sql.Engine) -> None:
        self._engine = engine

    def add(self, row: Row) -> bool:
        try:
            self._change(_RUNS.insert().values(vars(row)))
        except IntegrityError:
            return False
        return True

    def remove(self, run_id: str) -> bool:
        """False if the run is active."""
        self._change(_RUNS.delete().where(_RUNS.c.id == run_id, _RUNS.c.status.not_in(ACTIVE)))
        return self.get(run_id) is None

    def get(self, run_id: str) -> Row | None:
        return next(iter(self._select(_RUNS.c.id == run_id)), None)

    def all(self) -> list[Row]:
        return self._select()

    def active(self, cluster: str) -> list[Row]:
        """In queue order."""
        rows = self._select(_RUNS.c.cluster == cluster, _RUNS.c.status.in_(ACTIVE))
        return sorted(rows, key=lambda row: (row.queued_at, row.id))

    def move(self, run_id: str, attempt: int, status: Status, reason: str | None = None, **columns: Any) -> bool:
        """False if the state machine does not allow it, or if `attempt` is no longer the run's."""
        allowed = _RUNS.c.status.in_(ENTERED_FROM[status])
        return self._update(run_id, attempt, allowed, {"status": status, "reason": reason, **columns})

    def requeue(self, row: Row, cluster: str | None) -> bool:
        now = time.time()
        fresh = {"attempt": row.attempt + 1, "cluster": cluster, "share": 0.0, "host": None, "pid": None}
        values = fresh | {"status": Status.QUEUED, "reason": None, "queued_at": now, "heartbeat": now}
        self.add(row)  # for a run that is known from its folder alone
        has_ended = _RUNS.c.status.in_(ENTERED_FROM[Status.QUEUED]) & (_RUNS.c.attempt <= row.attempt)
        return self._change(_RUNS.update().where(_RUNS.c.id == row.id, has_ended).values(values))

    def renew(self, run_id: str, attempt: int, **columns: Any) -> bool:
        """Keep the lease. False once it is gone."""
        return self._update(run_id, attempt, _RUNS.c.status.in_(ACTIVE), {"heartbeat": time.time(), **columns})

    def _update(self, run_id: str, attempt: int, allowed: sql.ColumnElement[bool], values: dict[str, Any]) -> bool:
        mine = (_RUNS.c.id == run_id) & (_RUNS.c.attempt == attempt)
        return self._change(_RUNS.update().where(mine, allowed).values(values))

    def _change(self, statement: sql.Executable) -> bool:
        with self._engine.begin() as connection:
            return connection.execute(statement).rowcount != 0

    def _select(self, *conditions: sql.ColumnElement[bool]) -> list[Row]:
        with self._engine.connect() as connection:
            found = connection.execute(_RUNS.select().where(*conditions).order_by(_RUNS.c.created)).mappings()
            return [Row(**{**values, "status": Status(values["status"])}) for values in found]


def run_table() -> RunTable:
    default = sql.URL.create("sqlite", database=str(environment.home() / "convoy.db"))
    return _open(environment.database_url() or default)


@cache
def _open(address: str | sql.URL) -> RunTable:
    try:
        url = sql.make_url(address)
        is_postgres = url.drivername in ("postgres", "postgresql")
        if is_postgres:
            engine = sql.create_engine(
                url.set(drivername="postgresql+psycopg"),
                pool_pre_ping=True,
                connect_args={"connect_timeout": 10},
            )
        elif url.drivername == "sqlite":
            engine = sql.create_engine(url, connect_args={"timeout": 30})
        else:
            raise ConvoyError("DATABASE_URL should begin with postgresql:// or sqlite://.")
        # Two processes that both find the table missing must not both create it.
        with FileLock(environment.home() / "convoy.db.lock"), engine.begin() as connection:
            if is_postgres:
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_CREATION_LOCK)))
            _RUNS.metadata.create_all(connection)
    except ImportError as error:
        raise ConvoyError("PostgreSQL needs its driver: install Convoy with the [postgres] extra.") from error
    except ArgumentError as error:
        raise ConvoyError("DATABASE_URL is not a URL, as in postgresql://user@host/name.") from error
    except DBAPIError as error:
        raise ConvoyError(f"Cannot open the database {url}: {error.orig}") from error
    return RunTable(engine)
