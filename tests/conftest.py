import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.helpers import OWN_NET, make_dataset
from tests.services import S3_KEYS, postgres_url, s3_address, skip_outside_ci  # noqa: F401

settings.register_profile("convoy", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("convoy")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

# No test may reach the cluster, storage or database that a user has configured.
for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "CONVOY_STORAGE", "DATABASE_URL", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
os.environ.update(S3_KEYS, MLFLOW_DISABLE_TELEMETRY="true")

HAS_GPU = torch.cuda.device_count() > 0


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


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
