"""The doctor's job in the dashboard and the webhook, and its gradient check on every family of nets."""

import pytest

from convoy_platform.recipes.library import build_spec
from convoy_workers.training.loop import Trainer
from convoy_workers.world import World
from tests.command import wait_until
from tests.dashboard.site import Visitor, field, running_site
from tests.doctor.test_checks import examined
from tests.doctor.test_gradients import checked
from tests.helpers import TINY, make_dataset, on_ranks, run_in
from tests.supervision.receiver import receiving

pytestmark = pytest.mark.acceptance


@pytest.mark.parametrize("recipe", ["vgg-a-lrn", "vgg-e", "googlenet", "alexnet", "zfnet", "overfeat-fast"])
def test_sound_gradients_pass(tiny_data, tmp_path, recipe):
    spec = build_spec(recipe, [{"data": tiny_data, "preset": "small"}, {"optim.batch_size": 16}])
    assert checked(Trainer(spec, run_in(tmp_path).attempt(1), World())).status == "passed"


def test_a_compiled_job_passes(tiny_data, tmp_path):
    (outcome, findings), _ = on_ranks(2, examined, tiny_data, tmp_path, {"compute.compile": True}, seconds=900)
    assert outcome.status == "finished" and "compiled" in findings["gradients"].text


def test_the_dashboard_and_the_webhook_show_the_checks(tmp_path):
    with (
        receiving() as webhook,
        running_site(tmp_path, CONVOY_WEBHOOK_URL=f"http://127.0.0.1:{webhook.server_port}/") as site,
    ):
        owner, data = Visitor(site.address, site.link), make_dataset(site.root / "data", {"train": 101, "val": 23})
        sound = owner.submit("doctor", recipe="vgg-a", data=data, settings=TINY)
        faulty = owner.submit("doctor", recipe="vgg-a", data=data, settings=TINY | {"checkpoint.keep": 10**10})
        assert "Check of vgg-a" in owner.page(f"/runs/{faulty}/")
        posts = wait_until(lambda: webhook.payloads[1:] and webhook.payloads, 900)
        assert [owner.ended(run)["ok"] for run in (sound, faulty)] == [True, False]
        assert [(post["run"], post["event"]) for post in posts] == [(sound, "finished"), (faulty, "failed")]
        assert "These checks failed: checkpoints." in posts[1]["text"]

        assert "No check failed" in owner.page(f"/runs/{sound}/")
        assert "lower checkpoint.keep" in owner.page(f"/runs/{faulty}/")
        assert sound in owner.page("/", kind="doctor")
        assert field(owner.page("/new/train/", clone=sound), "model.crop") == "32"
        assert len(site.convoy("runs", "--all")["runs"]) == 2
