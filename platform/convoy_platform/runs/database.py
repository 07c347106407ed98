"""The platform's own tables, for all that needs a lock. A release may add columns to them, but changes none."""

from collections.abc import Sequence
from functools import cache

import sqlalchemy as sql
from filelock import FileLock
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError
from sqlalchemy.schema import CreateColumn

from convoy_platform import environment
from convoy_workers.errors import ConvoyError, Outage

_SCHEMA = sql.MetaData()
RUNS = sql.Table(
    "convoy_runs",
    _SCHEMA,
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
    sql.Column("process", sql.Text),
    sql.Column("ray_job", sql.Text),
    sql.Column("follower", sql.Text),
    sql.Column("setbacks", sql.Integer, nullable=False, server_default="0"),
    sql.Column("resumed_step", sql.BigInteger, nullable=False, server_default="0"),
    sql.Column("has_left_queue", sql.Boolean, nullable=False, server_default=sql.false()),
    sql.Column("head", sql.Text),
    sql.Column("needs_gpus", sql.Boolean, nullable=False, server_default=sql.false()),
    sql.Column("runtime_env", sql.Text),
    sql.Column("ended_at", sql.Double),
    sql.Column("is_untracked", sql.Boolean, nullable=False, server_default=sql.false()),
)
SUPERVISORS = sql.Table(
    "convoy_supervisors",
    _SCHEMA,
    sql.Column("process", sql.Text, primary_key=True),
    sql.Column("cluster", sql.Text, nullable=False),
    sql.Column("heartbeat", sql.Double, nullable=False),
    sql.Column("is_stand_in", sql.Boolean, nullable=False),
)
NOTICES = sql.Table(
    "convoy_notices",
    _SCHEMA,
    sql.Column("id", sql.Text, primary_key=True),
    sql.Column("run", sql.String(80), nullable=False),
    sql.Column("cluster", sql.Text),
    sql.Column("event", sql.String(20), nullable=False),
    sql.Column("message", sql.Text, nullable=False),
    sql.Column("created", sql.Double, nullable=False),
    sql.Column("tries", sql.Integer, nullable=False),
    sql.Column("due", sql.Double, index=True),
)
LOCKS = sql.Table(
    "convoy_locks",
    _SCHEMA,
    sql.Column("name", sql.String(64), primary_key=True),
    sql.Column("process", sql.Text, nullable=False),
    sql.Column("taken", sql.Double, nullable=False),
)
_CREATION_LOCK = 0xC0_4E_07


class Database:
    def __init__(self, engine: sql.Engine) -> None:
        self._engine = engine

    def change(self, statement: sql.Executable) -> bool:
        """Whether any row was changed. A row whose key is taken is not added."""
        try:
            with self._engine.begin() as connection:
                return connection.execute(statement).rowcount != 0
        except IntegrityError:
            return False

    def select(self, statement: sql.Executable) -> Sequence[sql.RowMapping]:
        with self._engine.connect() as connection:
            return connection.execute(statement).mappings().all()


def database() -> Database:
    default = sql.URL.create("sqlite", database=str(environment.home() / "convoy.db"))
    return _open(environment.database_url() or default)


@cache
def _open(address: str | sql.URL) -> Database:
    try:
        url = sql.make_url(address)
        is_postgres = url.drivername in ("postgres", "postgresql")
        if is_postgres:
            engine = sql.create_engine(
                url.set(drivername="postgresql+psycopg"),
                pool_pre_ping=True,
                connect_args={"connect_timeout": 10, "tcp_user_timeout": 20_000, "keepalives_idle": 10},
            )
        elif url.drivername == "sqlite":
            engine = sql.create_engine(url, connect_args={"timeout": 30})
        else:
            raise ConvoyError("DATABASE_URL should begin with postgresql:// or sqlite://.")
        # Two processes that both find a table missing must not both create it.
        with FileLock(environment.home() / "convoy.db.lock"), engine.begin() as connection:
            if is_postgres:
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_CREATION_LOCK)))
            _SCHEMA.create_all(connection)
            _add_new_columns(connection)
    except ImportError as error:
        raise ConvoyError("PostgreSQL needs its driver: install Convoy with the [postgres] extra.") from error
    except ArgumentError as error:
        raise ConvoyError("DATABASE_URL is not a URL, as in postgresql://user@host/name.") from error
    except DBAPIError as error:
        raise Outage(f"Cannot open the database {url}: {error.orig}") from error
    return Database(engine)


def _add_new_columns(connection: sql.Connection) -> None:
    for table in _SCHEMA.tables.values():
        present = {column["name"] for column in sql.inspect(connection).get_columns(table.name)}
        for column in table.columns:
            if column.name not in present:
                connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD {CreateColumn(column).compile(connection)}")
