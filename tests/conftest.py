import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from hypothesis import settings

from tests.command import wait_until
from tests.helpers import OWN_NET, make_dataset
from tests.services import S3_KEYS, gcs_address, postgres_url, s3_address, skip_outside_ci  # noqa: F401

settings.register_profile("convoy", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("convoy")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

# No test may reach the cluster, storage, database or webhook that a user has configured.
for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "CONVOY_STORAGE", "DATABASE_URL", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
for name in (
    "CONVOY_CLUSTER",
    "CONVOY_NODE_GROUPS",
    "CONVOY_METRICS_ADDRESS",
    "CONVOY_WEBHOOK_URL",
    "CONVOY_WEBHOOK_SECRET",
):
    os.environ.pop(name, None)
os.environ.update(S3_KEYS, MLFLOW_DISABLE_TELEMETRY="true")

HAS_GPU = torch.cuda.device_count() > 0


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # A folder's tests share clusters and servers, and so a process.
        item.add_marker(pytest.mark.xdist_group(item.path.relative_to(Path(__file__).parent).parts[0]))
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def no_process_is_left_behind(tmp_path_factory):
    yield
    folder, commands = tmp_path_factory.getbasetemp(), []
    with suppress(AssertionError):
        wait_until(lambda: not processes_with_a_home_in(folder), seconds=60)
    for process in processes_with_a_home_in(folder):
        with suppress(psutil.Error):
            commands += [(process.cmdline(), process.environ()["CONVOY_HOME"])]
            process.kill()
    assert not commands


def processes_with_a_home_in(folder):
    """Drivers and stand-in supervisors are nobody's children. The fork server ends with pytest."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_ours = Path(process.environ().get("CONVOY_HOME", "")).is_relative_to(folder)
            found += [process] if is_ours and "multiprocessing" not in " ".join(process.cmdline()) else []
    return found


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("CONVOY_HOME", str(folder))
    return folder


@pytest.fixture
def short_patience(monkeypatch):
    monkeypatch.setattr("convoy_workers.storage.faults.PATIENCE_SECONDS", 1.7)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        skip_outside_ci(f"needs the real images in {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """Seven classes. At batch 8, an epoch is 12 whole steps and one of 5 images."""
    return make_dataset(tmp_path_factory.mktemp("tiny") / "data", {"train": 101, "val": 23})


@pytest.fixture(scope="session")
def own_package(tmp_path_factory):
    """The example of a user's own net, installed by pip into a folder of its own."""
    folder = tmp_path_factory.mktemp("own package")
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, OWN_NET], check=True)
    return folder
