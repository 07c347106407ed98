from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from convoy_workers.storage import Location, faults, locate
from tests.data.loading import upload
from tests.relay import Relay
from tests.services import web_server


@dataclass
class Served:
    address: str
    """By way of the relay."""
    relay: Relay
    files: Location
    """The same folder without it, and writable."""


@pytest.fixture(autouse=True)
def no_shard_cache(monkeypatch):
    monkeypatch.delenv("CONVOY_SHARD_CACHE", raising=False)
    monkeypatch.setenv("CONVOY_SHARD_CACHE_GB", "0")


@pytest.fixture
def no_patience(monkeypatch):
    monkeypatch.setattr(faults, "PATIENCE_SECONDS", 0)


@pytest.fixture(scope="session")
def web_root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    with web_server(folder) as port:
        yield locate(folder), port


@pytest.fixture
def serve(request, tmp_path):
    @contextmanager
    def through_a_relay(kind, folder):
        if kind in ("s3", "gcs"):
            server = request.getfixturevalue(f"{kind}_address")
            prefix = f"served/{tmp_path.name}"
            files, relay = locate(server(prefix)), Relay(server.port)
            address = server(prefix, relay.port)
        else:
            root, port = request.getfixturevalue("web_root")
            files, relay = root / tmp_path.name, Relay(port)
            address = f"http://127.0.0.1:{relay.port}/{tmp_path.name}"
        upload(folder, str(files))
        with relay:
            yield Served(address, relay, files)

    return through_a_relay


@pytest.fixture(params=["s3", "gcs", "http"])
def served(request, serve, tiny_data):
    with serve(request.param, tiny_data) as served:
        yield served


@pytest.fixture
def on_the_web(serve, tiny_data):
    with serve("http", tiny_data) as served:
        yield served
