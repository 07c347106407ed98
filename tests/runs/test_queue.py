import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from convoy_platform.cluster.capacity import Capacity, NodeGroup, declared_groups, place
from convoy_platform.runs.queue import PLACE_HELD_SECONDS, NoRoom, start_running, wait_for_front
from convoy_platform.runs.states import Status
from convoy_platform.runs.table import Row, run_table
from convoy_platform.specs import ClusterJob
from convoy_workers.errors import ConvoyError
from tests.command import wait_until
from tests.services import free_port


@pytest.fixture(params=["sqlite", "postgres"])
def table(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("DATABASE_URL", request.getfixturevalue("postgres_url"))
    return run_table()


def enqueue(table, cluster, heartbeat=None):
    now = time.time()
    row = Row(f"vgg-a-{uuid.uuid4().hex[:8]}", "train", now, Status.QUEUED, 1, None, cluster, 0, now, heartbeat or now)
    assert table.add(row) and not table.add(row)
    return row


def wait_for_turn(row, share):
    def claim(free_share):
        if share > free_share:
            raise NoRoom

    wait_for_front(row, claim)
    start_running(row, share)


def test_only_the_current_attempt_moves_a_run_and_only_along_the_state_machine(table):
    row = enqueue(table, "one")
    assert not table.move(row.id, 1, Status.FINISHED)
    assert not table.requeue(row) and not table.remove(row.id)
    assert table.move(row.id, 1, Status.RUNNING) and table.move(row.id, 1, Status.LOST, "gone")
    assert not table.renew(row.id, 1) and not table.move(row.id, 1, Status.RUNNING)
    assert table.requeue(lost := table.get(row.id)) and not table.requeue(lost)
    assert not table.renew(row.id, 1) and not table.move(row.id, 1, Status.RUNNING)
    assert table.renew(row.id, 2)
    assert (table.get(row.id).status, table.get(row.id).reason) == (Status.QUEUED, None)


def test_runs_start_in_order_and_never_exceed_the_cluster(table):
    rows, started, in_use = [enqueue(table, "busy") for _ in range(6)], [], []

    def take_a_turn(row):
        wait_for_turn(row, 0.5)
        started.append(row.id)
        in_use.append(sum(other.share for other in table.unsettled("busy")))
        time.sleep(0.7)
        table.move(row.id, 1, Status.FINISHED)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(take_a_turn, reversed(rows)))
    assert max(in_use) == 1 and set(started[:2]) == {row.id for row in rows[:2]}


def test_a_lost_run_holds_its_place_for_a_while_and_no_longer(table):
    dead, waiting = enqueue(table, "dead", heartbeat=1), enqueue(table, "dead")
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(wait_for_turn, waiting, 1)
        wait_until(lambda: table.get(waiting.id).reason == f"Waiting behind {dead.id}.")
        lost = table.get(dead.id)
        table.note(lost, ended_at=lost.ended_at - PLACE_HELD_SECONDS)
        turn.result()
    assert (lost.status, table.get(waiting.id).status) == (Status.LOST, Status.RUNNING)


def test_a_waiting_run_says_why(table):
    running, large, small = (enqueue(table, "full") for _ in range(3))
    wait_for_turn(running, 0.75)
    with ThreadPoolExecutor() as pool:
        turns = pool.map(wait_for_turn, (large, small), (0.5, 0.25))
        wait_until(lambda: table.get(large.id).reason and table.get(small.id).reason)
        reasons = [table.get(row.id).reason for row in (large, small)]
        table.move(running.id, 1, Status.FINISHED)
        list(turns)
    assert reasons == [f"Waiting for the cluster, in use by {running.id}.", f"Waiting behind {large.id}."]


@pytest.mark.parametrize(
    "url", ["postgresql://me:secret@127.0.0.1:{port}/db", "mysql://me:secret@127.0.0.1/db", "what"]
)
def test_an_unusable_database_is_named_without_its_password(monkeypatch, url):
    monkeypatch.setenv("DATABASE_URL", url.format(port=free_port()))
    with pytest.raises(ConvoyError, match=r"DATABASE_URL|Cannot open the database") as refused:
        run_table()
    assert "secret" not in str(refused.value)


GPU_CLUSTER = Capacity([NodeGroup(4, 0), NodeGroup(64, 8, count=2)])
LAPTOP = Capacity([NodeGroup(2, 0)], workers_in_memory=10)


@pytest.mark.parametrize(
    ("capacity", "job", "expected"),
    [
        (GPU_CLUSTER, {"workers": 4}, (True, 8, 0.25)),
        (GPU_CLUSTER, {"workers": 8, "resources": {"cpus_per_worker": 16}}, (True, 16, 1)),
        (GPU_CLUSTER, {"workers": 4, "resources": {"device": "cpu"}}, (False, 32, 128 / 132)),
        (LAPTOP, {}, (False, 2, 1)),
        (LAPTOP, {"workers": 3}, (False, 0.666, 1)),
        (LAPTOP, {"resources": {"cpus_per_worker": 1}}, (False, 1, 0.5)),
    ],
)
def test_placement(capacity, job, expected):
    placement = place(ClusterJob(**job), capacity)
    assert (placement.use_gpu, placement.cpus_per_worker, placement.share) == expected


@pytest.mark.parametrize(
    ("capacity", "job", "most"),
    [
        (GPU_CLUSTER, {"workers": 17}, 16),
        (LAPTOP, {"workers": 11}, 10),
        (LAPTOP, {"resources": {"device": "gpu"}}, 0),
        (Capacity([NodeGroup(2, 0)]), {"workers": 3}, 2),
    ],
)
def test_a_job_that_can_never_fit_is_refused(capacity, job, most):
    with pytest.raises(ConvoyError, match=f"never hold more than {most}:"):
        place(ClusterJob(**job), capacity)


def test_an_autoscaled_cluster_is_judged_by_its_declared_groups(monkeypatch):
    monkeypatch.setenv("CONVOY_NODE_GROUPS", "4x96CPU + 8GPUs, 2x16cpu,")
    assert declared_groups() == [NodeGroup(96, 8, 4), NodeGroup(16, 0, 2)]
    monkeypatch.setenv("CONVOY_NODE_GROUPS", "4 nodes")
    with pytest.raises(ConvoyError, match="as in 4x96cpu"):
        declared_groups()
