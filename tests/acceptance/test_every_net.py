"""Every net learns real images. The lines that these print are the figures in docs/nets.md."""

import os

import pytest
import torch

from convoy_platform.recipes.library import build_spec
from convoy_workers.models.catalog import BUILDERS
from convoy_workers.training.loop import Trainer
from convoy_workers.world import enter_world
from tests.command import convoy
from tests.helpers import OWN_NET, run_in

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


@pytest.mark.parametrize(
    "name", ["vgg-a", "vgg-d", "vgg-e", "googlenet", "zfnet", "alexnet", "overfeat-fast", "overfeat-accurate"]
)
def test_so_does_its_fast_recipe(imagenette, name):
    learn(f"{name}-fast", imagenette, "paper")


def test_so_does_a_resnet_from_another_package(imagenette, own_package, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(own_package), prepend=os.pathsep)
    learn(OWN_NET / "resnet18.yaml", imagenette, "ten-crop")


@pytest.mark.parametrize(
    ("name", "share_of_rate"), [("googlenet", 1), ("alexnet", 1), ("zfnet", 0.25), ("overfeat-fast", 1)]
)
def test_the_full_size_recipe_fits_one_batch_from_its_own_first_weights(imagenette, tmp_path, name, share_of_rate):
    """On a sixteenth of its batch, ZFNet overshoots at its full rate."""
    spec = build_spec(name, [{"data": imagenette, "optim.batch_size": 8}])
    trainer = Trainer(spec, run_in(tmp_path).attempt(1), enter_world(torch.device("cpu"), torch.get_num_threads()))
    (batch,), losses = trainer.loader.batches(0, 1), []
    while len(losses) < 400 and (not losses or losses[-1] > 0.5):
        trainer.stepper.totals.zero_()
        trainer.stepper.step(batch, len(losses), share_of_rate * spec.optim.lr)
        losses.append(trainer.stepper.totals[1].item() / 8)
    print(f"\n{name}: loss from {losses[0]:.2f} to {losses[-1]:.2f} in {len(losses)} steps")
    assert losses[-1] <= 0.5
