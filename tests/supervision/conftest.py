import secrets

import psycopg
import pytest

from convoy_platform.runs import attempts
from tests.supervision.receiver import receiving


@pytest.fixture(scope="package")
def tracking_uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture(autouse=True)
def one_mlflow_store(tracking_uri, monkeypatch):
    """Making one takes seconds."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)


@pytest.fixture(params=["sqlite", "postgres"])
def each_database(request, monkeypatch):
    if request.param == "postgres":
        url, name = request.getfixturevalue("postgres_url"), f"test_{secrets.token_hex(4)}"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        monkeypatch.setenv("DATABASE_URL", f"{url.rpartition('/')[0]}/{name}")


@pytest.fixture
def launches(monkeypatch):
    """The attempts that were launched. They get no driver, so the test holds their lease and does their work."""
    launched = []
    monkeypatch.setattr(attempts, "launch_driver", lambda row: launched.append((row.id, row.attempt)) or {})
    monkeypatch.setattr("convoy_workers.world.keep_freed_memory", lambda: None)  # it would outlast the test
    return launched


@pytest.fixture
def receiver(monkeypatch):
    with receiving() as server:
        monkeypatch.setenv("CONVOY_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/hooks/t0ken")
        yield server
