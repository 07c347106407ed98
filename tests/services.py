"""Real servers on loopback, as fixtures."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from pyarrow.fs import S3FileSystem

from convoy_platform.drill.seaweed import free_port, remove_seaweed_sockets, seaweed_command
from tests.command import wait_until


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name, more_folders=()):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, more_folders)]))
    return found or skip_outside_ci(f"needs the program `{name}`")


@contextmanager
def serving(command, port, **options):
    server = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)

    def is_listening():
        assert server.poll() is None, f"{command[0]} did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(is_listening)
        yield server
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()


def postgres_program(name):
    return program(name, sorted(Path("/usr/lib/postgresql").glob("*/bin")))


@pytest.fixture(scope="session")
def postgres_url():
    initdb, postgres, is_ready = map(postgres_program, ("initdb", "postgres", "pg_isready"))
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        subprocess.run([initdb, "-A", "trust", "-U", "convoy", folder], user=user, cwd=folder, check=True)
        with serving([postgres, "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", ""], port, user=user, cwd=folder):
            wait_until(lambda: subprocess.call([is_ready, "-q", "-h", "127.0.0.1", "-p", str(port)]) == 0)
            yield f"postgres://convoy@127.0.0.1:{port}/postgres"


S3_KEYS = {"AWS_ACCESS_KEY_ID": "convoy", "AWS_SECRET_ACCESS_KEY": "for-tests", "AWS_EC2_METADATA_DISABLED": "true"}


@dataclass(frozen=True)
class S3Server:
    port: int
    process: subprocess.Popen

    def __call__(self, prefix, port=None):
        """The address of a prefix in its bucket, by way of another port if one is given."""
        return f"s3://bucket/{prefix}?endpoint_override=127.0.0.1:{port or self.port}&scheme=http&region=us-east-1"


@pytest.fixture(scope="session")
def s3_address(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@contextmanager
def s3_server(folder):
    program("weed")
    port = free_port()
    with serving(seaweed_command(folder, port), port, cwd=folder) as process:
        endpoint = f"127.0.0.1:{port}"
        store = S3FileSystem(endpoint_override=endpoint, scheme="http", region="us-east-1", allow_bucket_creation=True)
        store.create_dir("bucket")
        yield S3Server(port, process)
    remove_seaweed_sockets(folder)


@pytest.fixture(scope="session")
def gcs_address(tmp_path_factory):
    """As `s3_address`, on an emulator of Google Cloud Storage."""
    own_port = free_port()

    def address(prefix, port=own_port):
        return f"gs://bucket/{prefix}?endpoint_override=127.0.0.1:{port}&scheme=http&anonymous=true"

    address.port = own_port
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory", "--default-bucket", "bucket"]
    with serving([*command, "--host", "127.0.0.1", "--port", own_port], own_port, cwd=tmp_path_factory.mktemp("gcs")):
        yield address


@contextmanager
def web_server(folder):
    """Serves the folder's files, and parts of them. Gives its port."""
    port = free_port()
    script = (
        "import waitress, whitenoise\n"
        "def missing(request, respond): respond('404 Not Found', [('Content-Length', '0')]); return []\n"
        f"waitress.serve(whitenoise.WhiteNoise(missing, '.', autorefresh=True), listen='127.0.0.1:{port}')"
    )
    with serving([sys.executable, "-c", script], port, cwd=folder):
        yield port


@contextmanager
def mlflow_server(folder, port):
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with serving([*command, "--backend-store-uri", f"sqlite:///{folder}/server.db"], port, cwd=folder, env=environment):
        yield
