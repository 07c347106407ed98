import json
import os

import pytest

from tests.command import convoy, start, tiny_options
from tests.helpers import LEARNS


@pytest.fixture(scope="package")
def shared_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONVOY_HOME", str(folder := tmp_path_factory.mktemp("shared home")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")  # results are exact on CPUs only
        yield folder


@pytest.fixture(scope="package")
def ray_environment(shared_home):
    """One embedded cluster for all of these tests. Gives the environment of its Ray clients."""
    with start("cluster", "serve") as serving:
        yield os.environ | json.loads(serving.stdout.readline())["environment"]
        serving.terminate()


@pytest.fixture(autouse=True)
def home(shared_home, ray_environment):
    return shared_home


@pytest.fixture(scope="package")
def trained_a(ray_environment, tiny_data):
    return convoy("train", "vgg-a", "--data", tiny_data, *tiny_options(LEARNS | {"schedule.epochs": 12}))
