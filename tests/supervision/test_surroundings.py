"""What a later attempt needs of the first one's surroundings."""

import json
import threading

import pytest

from convoy_platform import environment
from convoy_platform.cluster.capacity import Capacity, NodeGroup, placements
from convoy_platform.cluster.execution import with_lasting_device
from convoy_platform.runs import notices
from convoy_platform.runs.queue import start_running
from convoy_platform.runs.records import read_spec, run_folder
from convoy_platform.runs.table import run_table
from convoy_platform.supervision import supervisor
from convoy_platform.supervision.resubmission import NotYet
from convoy_workers.errors import ConvoyError
from convoy_workers.training.checkpoints import RECORD_FILE, list_checkpoints
from tests.stored_runs import edit
from tests.supervision.by_hand import attempt_of, lose, resubmit_when_due, row_of, submit, work

pytestmark = pytest.mark.usefixtures("launches")


def test_a_run_that_had_gpus_waits_for_them_unless_it_is_resumed_by_hand(tiny_data):
    def first_choice(*groups):
        return next(placements(with_lasting_device(read_spec(attempt_of(run)), row_of(run)), Capacity([*groups])))

    run, head = submit(tiny_data), NodeGroup(cpus=16, gpus=0)
    start_running(row_of(run), 1, on_gpus=True)
    lose(run)
    resubmit_when_due(run)
    with pytest.raises(ConvoyError, match="needs a GPU"):
        first_choice(head)
    assert first_choice(head, NodeGroup(cpus=8, gpus=1)).use_gpu
    lose(run)
    run.resume(detach=True)
    assert not first_choice(head).use_gpu


def test_a_ray_jobs_environment_is_kept_until_the_end_and_never_in_the_folder(tiny_data, monkeypatch):
    lasting = {"env_vars": {"AWS_SECRET_ACCESS_KEY": "s3cret"}, "pip": {"packages": ["timm"]}}
    given = {"runtime_env": lasting | {"working_dir": "gcs://_ray_pkg_1.zip", "_ray_commit": "abc"}}
    with monkeypatch.context() as in_job:
        in_job.setenv(environment.RAY_JOB_VARIABLE, json.dumps(given))
        run = submit(tiny_data)
    lose(run)
    resubmit_when_due(run)
    assert json.loads(row_of(run).runtime_env) == lasting
    assert "s3cret" not in repr(row_of(run)) + json.dumps(run.show())
    work(run)
    assert row_of(run).runtime_env is None
    assert not [file for file in run_folder(run.id).location.path.rglob("*.json") if "s3cret" in file.read_text()]


def test_a_disk_without_room_for_a_checkpoint_uses_up_no_retries(tiny_data):
    work(run := submit(tiny_data), is_preempted=True)
    (checkpoint,) = list_checkpoints(run_folder(run.id))
    vast = {"path": "vast", "size": 10**12, "sha256": "0" * 64}
    with (checkpoint.folder / "vast").path.open("wb") as sparse:
        sparse.truncate(vast["size"])
    edit((checkpoint.folder / RECORD_FILE).path, lambda record: record | {"files": [vast]})
    with pytest.raises(NotYet, match="1,000,000 MB to be free"):
        resubmit_when_due(run)
    (checkpoint.folder / "vast").delete()
    assert row_of(run).attempt == 1


def test_a_stand_in_without_the_webhooks_address_leaves_the_notices(tiny_data):
    work(submit(tiny_data))
    supervisor.Supervisor(is_stand_in=True).run(threading.Event())
    assert [notice.event for notice in notices.pending(environment.EMBEDDED)] == ["finished"]


@pytest.mark.parametrize(
    ("name", "head", "is_adopted"),
    [("auto", "10.0.0.1", True), ("10.0.0.1:6379", None, True), ("head:6379", "10.0.0.2", False)],
)
def test_a_supervisor_adopts_its_clusters_runs_by_any_name(tiny_data, monkeypatch, name, head, is_adopted):
    run_table().note(first_read := row_of(run := submit(tiny_data)), cluster=name, head=head)
    monkeypatch.setenv("CONVOY_CLUSTER", "ours")
    monkeypatch.setattr(supervisor, "head_ip", lambda address: "10.0.0.1")
    supervisor.Supervisor(is_stand_in=False)._adopt("unused", [row_of(run)])
    notices.post(first_read, "stalled", "")
    assert (row_of(run).cluster, len(notices.pending("ours"))) == (("ours", 1) if is_adopted else (name, 0))
