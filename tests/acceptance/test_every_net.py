"""Every net learns real images. The lines that these print are the figures in docs/nets.md."""

import os

import pytest

from convoy_workers.models.catalog import BUILDERS
from tests.command import convoy
from tests.helpers import OWN_NET

pytestmark = pytest.mark.acceptance

# The new families first: a fault in them should not wait for VGG's half hour.
NAMES = sorted(BUILDERS, key=lambda name: name.startswith("vgg"))


@pytest.fixture(scope="module")
def imagenette(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imagenette")
    home = os.environ | {"CONVOY_HOME": str(folder / "home")}
    return convoy("data", "pack", shared_data / "imagenette.tar", folder / "data", env=home)["data"]


def learn(recipe, data, protocol):
    run = convoy("train", recipe, "--data", data, "--preset", "small")
    scored = convoy("eval", run["run"], "--data", data, "--protocol", protocol)
    print(f"\n{run['model']}: centre {run['top1_error']:.1f}, {scored['protocol']['label']} {scored['top1_error']:.1f}")
    assert run["images"] == 600 and max(run["top1_error"], scored["top1_error"]) <= 55


@pytest.mark.parametrize("name", NAMES)
def test_the_small_preset_learns_imagenette(imagenette, name):
    learn(name, imagenette, "paper")


def test_so_does_a_resnet_from_another_package(imagenette, own_package, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(own_package), prepend=os.pathsep)
    learn(OWN_NET / "resnet18.yaml", imagenette, "ten-crop")
