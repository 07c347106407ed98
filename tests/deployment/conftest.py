import pytest

from tests.deployment.kubernetes import api_server


@pytest.fixture(scope="package")
def default_namespace(tmp_path_factory, shared_data):
    definitions = shared_data.parent / "kuberay" / "ray.io_rayclusters.yaml"
    with api_server(tmp_path_factory.mktemp("kubernetes"), definitions) as namespace:
        yield namespace


@pytest.fixture
def namespace(default_namespace):
    return default_namespace.another()
